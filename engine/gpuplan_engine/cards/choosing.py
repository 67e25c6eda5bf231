"""Which of a machine's GPUs, or MIG instances, a target means."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..core.errors import GpuplanError, InputError, MissingError
from ..core.units import GIB, format_size
from ..schema.cards import CardGpu
from ..schema.common import Notice
from ..schema.devices import Instance
from .naming import Wanted
from .scanning import ELSEWHERE

_STATES = {
    "lost": ("gpu-lost", "is lost: it has fallen off the bus, or needs a reset"),
    "forbidden": ("gpu-forbidden", "may not be used by this user"),
    "not-responding": ("gpu-not-responding", "is not responding"),
    "failed": ("gpu-failed", "cannot be read"),
}


@dataclass(frozen=True)
class Unit:
    """What one process can run on: a GPU, or one of its MIG instances."""

    gpu: CardGpu
    instance: Instance | None = None

    @property
    def own(self) -> CardGpu | Instance:
        return self.instance or self.gpu

    @property
    def number(self) -> str:
        return f"{self.gpu.index}.{self.instance.index}" if self.instance else str(self.gpu.index)


def units_of(gpus: Sequence[CardGpu]) -> list[Unit]:
    return [Unit(gpu, instance) for gpu in gpus for instance in gpu.instances or (None,)]


def lacking(wanted: Wanted, code: str, message: str, hint: str) -> GpuplanError:
    """What this machine lacks is, in a card, bad input."""
    if wanted.path is None:
        return MissingError(code, message, hint)
    return InputError(code, f"In the card {wanted.source[:200]}: {message}", hint)


def _choices(wanted: Wanted, units: list[Unit]) -> str:
    listed = [
        f"{wanted.source[:200]}:{unit.number} ({format_size(unit.own.memory_free_bytes)} free)"
        for unit in units
        if unit.gpu.state == "ok"
    ]
    return f"Use one of: {', '.join(listed[:8])}." if listed else ELSEWHERE


def _visible(units: list[Unit], entries: list[str]) -> list[Unit]:
    """CUDA stops at the first entry that names nothing."""
    found: list[Unit] = []
    for entry in entries:
        named = [
            unit
            for unit in units
            if entry == str(unit.gpu.index)
            or (entry[4:] and any((of.uuid or "").startswith(entry) for of in (unit.gpu, unit.own)))
        ]
        if not named:
            break
        found += [unit for unit in named if unit not in found]
    return found


def _usable(wanted: Wanted, unit: Unit, units: list[Unit]) -> Unit:
    if unit.gpu.state != "ok":
        code, words = _STATES[unit.gpu.state]
        raise lacking(wanted, code, f"GPU {unit.gpu.index} {words}.", _choices(wanted, units))
    if unit.gpu.mig and not unit.instance:
        message = f"GPU {unit.number} has MIG on and shows no instance, so nothing can run on it."
        raise lacking(wanted, "no-mig-instance", message, "Create one with `nvidia-smi mig`.")
    if not unit.own.memory_total_bytes:
        message = f"The memory of GPU {unit.number} is not known."
        raise lacking(wanted, "gpu-memory-unknown", message, ELSEWHERE)
    return unit


def _first(wanted: Wanted, units: list[Unit], in_view: list[Unit]) -> Unit:
    index = in_view[0].gpu.index if wanted.index is None else wanted.index
    named = [
        unit
        for unit in (in_view if wanted.index is None else units)
        if unit.gpu.index == index
        if wanted.instance is None or (unit.instance and unit.instance.index == wanted.instance)
    ]
    if not named:
        number = f"{index}" if wanted.instance is None else f"{index}.{wanted.instance}"
        raise lacking(wanted, "no-such-gpu", f"There is no GPU {number}.", _choices(wanted, units))
    if named[1:] and named[0].gpu.state == "ok":
        message = f"GPU {index} is cut into {len(named)} MIG instances, and a job runs on one."
        raise InputError("which-instance", message, _choices(wanted, named))
    return named[0]


def chosen(
    wanted: Wanted, units: list[Unit], count: int, visible: list[str] | None
) -> tuple[list[Unit], list[Notice]]:
    """The GPU that is named, else the first that CUDA sees; then those after it, up to `count`."""
    if not units:
        raise lacking(wanted, "no-gpu", "There is no GPU.", "Name another card, such as t4.")
    restricted = visible is not None and wanted.index is None
    in_view = _visible(units, visible or []) if restricted else units
    if not in_view:
        message = "CUDA_VISIBLE_DEVICES hides every GPU from a job started here."
        raise MissingError("no-gpu", message, f"Unset it. {_choices(wanted, units)}")
    first = _usable(wanted, _first(wanted, units, in_view), units)
    if count > 1 and first.instance:
        message = "A job cannot be spread over MIG instances."
        raise InputError("unsupported-setting", message, "Leave out --gpus.")
    place = in_view.index(first)
    others = [unit for unit in in_view[place + 1 :] + in_view[:place] if not unit.gpu.mig]
    if count > 1 + len(others):
        among = " that CUDA_VISIBLE_DEVICES shows" * restricted
        raise lacking(
            wanted,
            "too-few-gpus",
            f"--gpus {count} is more than the {1 + len(others)}{among} in that machine.",
            "To try GPUs that you do not have, give --gpu a name from `gpuplan list-gpus`.",
        )
    taken = [first, *(_usable(wanted, unit, units) for unit in others[: count - 1])]
    notices = []
    if wanted.index is None and len(units) > count:
        why = "the first in CUDA_VISIBLE_DEVICES" if restricted else "the first"
        message = f"GPU {first.number} is used, as {why}; {wanted.source[:200]}:N names another."
        roomiest = max(units, key=lambda unit: unit.own.memory_free_bytes or 0)
        free, own = roomiest.own.memory_free_bytes, first.own.memory_free_bytes
        if free and own is not None and free - own >= GIB:
            message += f" GPU {roomiest.number} has the most free, {format_size(free)}."
        mixed = wanted.path is None and len({unit.gpu.name for unit in units} - {None}) > 1
        message += (
            " CUDA numbers unlike cards otherwise, unless CUDA_DEVICE_ORDER=PCI_BUS_ID." * mixed
        )
        notices.append(
            Notice(code="first-gpu", severity="warning" if mixed else "note", message=message)
        )
    return taken, notices
