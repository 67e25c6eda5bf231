"""What the tabs about this machine share: making its GPU the estimate's target."""

from textual.binding import Binding

from ..shared import Device, shared_of
from .base import Tab

OPEN_GPU = Binding("o", "open_gpu", "Open this GPU in the Estimate tab", False, id="open-gpu")


def open_gpu(tab: Tab, gpu: Device, name: str | None) -> None:
    """A simulated GPU cannot be `local`, so the catalogue's card of that name stands in."""
    from gpuplan_engine.catalog.gpus import named_by_driver

    shared = shared_of(tab)
    shared.set_device(gpu)
    if not shared.demo:
        if not shared.local:
            shared.set_gpu(f"local:{gpu.index}")
    elif card := named_by_driver((name or "").removeprefix("Simulated ")):
        shared.set_gpu(card.name)
        tab.notify(f"That GPU is simulated, so an empty {card.name} stands in.", markup=False)
    else:
        tab.notify("That GPU is simulated, and the catalogue has none like it.")
        return
    tab.post_message(Tab.Open("estimate", {}))
