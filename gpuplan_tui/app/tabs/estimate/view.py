"""What the Estimate tab knows about each thing that it can show beside the form."""

from typing import Any

from textual.containers import Vertical
from textual.message import Message

from gpuplan_engine.api import EstimateRequest

from ...handing.handout import Handout
from ...widgets.background import Background

ROOMY_ROWS = 30


class View(Vertical):
    """Mounted on its first visit. Only the view that is showing follows the form."""

    DEFAULT_CSS = "View { width: 1fr; height: 1fr; padding: 0 1; &.roomy { padding: 1 2 0 2; } }"

    class Chosen(Message):
        """Put these settings into the form."""

        def __init__(self, settings: dict[str, Any]) -> None:
            super().__init__()
            self.settings = settings

    def __init__(self) -> None:
        super().__init__()
        self.work = Background(self)

    def follow(self, request: EstimateRequest) -> None:
        """The view is shown, or the form has changed. `request` is not checked yet."""
        raise NotImplementedError

    def handouts(self) -> list[Handout]:
        """As `Tab.handouts`."""
        raise NotImplementedError

    def leave(self) -> None:
        """The view is hidden. `follow` is called before it shows again."""
        self.work.stop()

    def take_focus(self) -> None:
        self.focus()

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= ROOMY_ROWS, "roomy")

    def on_unmount(self) -> None:
        self.work.stop()
