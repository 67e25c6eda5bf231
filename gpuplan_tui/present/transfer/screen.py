"""What the Transfer tab draws, for any size of window."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from gpuplan_engine.bench.choosing import Choice
from gpuplan_engine.bench.judging import link_limit
from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.core.units import format_bandwidth, format_size
from gpuplan_engine.schema.bench import Link, Measurement, TransferProgress, TransferReport

from ..blocks import notice_label, pairs, spaced
from ..look import BAD, DOUBTFUL, Look
from . import figures, page
from .kinds import CROSSING
from .plot import plot

ROOMY_ROWS, _TALLEST_PLOT, _METER = 32, 27, 20
_INVITING_ROWS = 11
_WITHOUT_A_GPU = (
    "b opens the benchmarks, which also run on the CPU. "
    "Estimate (4) and Plan (5) need no GPU, and price offloading from each card's rated link. "
    "Doctor (1) examines this machine. `gpuplan --demo` shows this tab on simulated GPUs."
)


def _one_line(text: Text) -> Text:
    text.no_wrap, text.overflow = True, "crop"
    return text


def gpu_strip(choices: Sequence[Choice], chosen: int, about: str, width: int) -> Text:
    """Every GPU's number, and the chosen one's name."""
    line = Text()
    for place, choice in enumerate(choices):
        device = choice.device
        if place == chosen:
            name = figures.gpu_name(device.index, device.name)
            line.append(f"[{name}]" if choices[1:] else name, "bold")
        else:
            line.append(f" {device.index}{'!' if choice.obstacle else ''} ", "dim")
    if (gap := width - line.cell_len - len(about)) > 0:
        line.append(" " * gap + about, "dim")
    return _one_line(line)


def _takes(choice: Choice) -> str:
    if not choice.buffer_bytes:
        return "more memory than seems to be free"
    return f"a CUDA context, {format_size(choice.buffer_bytes)} of GPU memory and as much RAM"


def invitation(choice: Choice, width: int, height: int, look: Look) -> RenderableType:
    device = choice.device
    rows = [
        ("It times", "copies to the GPU, back and within it, pinned and pageable."),
        ("It shows", "a narrow or failing link, and what offloading a model would cost."),
        ("It takes", f"{_takes(choice)}."),
        ("It fills", "the link for some ten seconds."),
    ]
    limit = link_limit(device.link_generation_max, device.link_width_max)
    empty_plot = None
    if limit and not device.unified_memory:
        rated = Link(
            generation=device.link_generation_max,
            width=device.link_width_max,
            limit_bytes_per_second=limit,
        )
        nothing = Measurement(name=None, uuid=None, measured_at="", copies=(), link=rated)
        empty_plot = plot(nothing, width, min(height - _INVITING_ROWS, _TALLEST_PLOT), look)
        link = f"PCIe Gen{device.link_generation_max} x{device.link_width_max}"
        rows.append(("On paper", f"{link} carries {format_bandwidth(limit)} each way."))
    if device.memory_free_bytes is not None:
        busy = device.utilization_percent
        also = "" if busy is None else f", and the GPU was {busy}% busy"
        rows.append(("Just now", f"{format_size(device.memory_free_bytes)} was free{also}."))
    key = f"bold {CROSSING[0].colour}"
    return spaced(
        [
            figures.badge("NOT MEASURED YET", figures.NEUTRAL, look).append(
                " How fast can data reach this GPU?", "bold"
            ),
            pairs(rows),
            Text.assemble(("r", key), " runs the test    ", ("s", key), " runs a short one"),
            pairs((notice_label(n), n.message) for n in choice.notices)
            if choice.notices
            else empty_plot,
        ]
    )


def crowded_question(choice: Choice) -> str:
    device = choice.device
    return (
        f"GPU {device.index} has only {format_size(device.memory_free_bytes)} free. The test's "
        "CUDA context could\nleave a running job out of memory. Run it anyway?"
    )


def trouble(error: GpuplanError, look: Look, *, any_gpu: bool, older: bool) -> RenderableType:
    corrupt = error.code == "transfer-corrupt"
    word = "DATA CORRUPTED" if corrupt else "NOT MEASURED" if any_gpu else "NO GPU TO MEASURE"
    keys = "r tries again." + " Esc shows the earlier result." * older
    return spaced(
        [
            figures.badge(word, BAD if corrupt else DOUBTFUL, look),
            Group(Text(error.message, "bold"), Text(error.hint)),
            None if any_gpu else Group(Text("What still works", "bold"), Text(_WITHOUT_A_GPU)),
            Text(keys, "dim"),
        ]
    )


def meter(progress: TransferProgress, look: Look) -> Text:
    filled = _METER * progress.done // max(progress.total, 1)
    count = f" {progress.done}/{progress.total}" if progress.total else ""
    return _one_line(
        figures.badge("MEASURING", CROSSING[0].colour, look)
        .append(" " + look.sign("━", "#") * filled, CROSSING[0].colour)
        .append(look.sign("·", ".") * (_METER - filled), "dim")
        .append(f"{count} {progress.stage}")
    )


def results(
    report: TransferReport, top: Text, width: int, height: int, look: Look
) -> RenderableType:
    """The plot takes what is left. While a run has no offloading yet, it takes that room too."""
    roomy = height >= ROOMY_ROWS
    bars, costs = figures.bars(report, width, look), None
    if report.offloading and roomy:
        costs = figures.offloading_bars(report, width, look)
    elif report.offloading:
        costs = figures.offloading_row(report, width)
    used = sum(len(part.split()) + 1 for part in (bars, costs) if part) + 1 + roomy
    said = page.notices(report) if roomy else None
    if said:
        used += 1 + sum(len(n.message) // max(width - 20, 1) + 1 for n in report.notices)
    drawn = plot(report, width, min(height - used, _TALLEST_PLOT), look)
    if roomy:
        return spaced([top, said, bars, drawn, costs])
    return spaced([Group(_one_line(top), bars), drawn, costs])


def status(report: TransferReport, choice: Choice, *, roomy: bool) -> Text:
    """A warning that has no room above, or else what another run would take."""
    warnings = [notice for notice in report.notices if notice.severity == "warning"]
    count = len(report.notices)
    more = Text.assemble(("a", "bold"), (f" shows {count} note{'s' * (count != 1)}  ", "dim"))
    if roomy or not count:
        return Text(f"A run takes {_takes(choice)}.", "dim")
    first = (warnings or report.notices)[0]
    return Text.assemble(more, notice_label(first), " ", first.message)
