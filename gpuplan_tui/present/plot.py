"""The step's timeline as a stacked area plot, with the peak and the card's limit marked."""

import math
from itertools import groupby, pairwise
from operator import attrgetter

from rich.text import Text

from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.estimate import EstimateReport, TimelinePoint

from .bars import Cell, Layers, joined
from .look import BAD, CONTEXT, FRAGMENTATION, TENSORS, Look

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_AXIS = 10
_SHORT = {"forward": "fwd", "backward": "bwd"}  # any other is its first three letters
_SIZES = attrgetter(*(f"{part.key}_bytes" for part in TENSORS))
# A card far larger than the job would flatten the plot.
_MOST_EMPTY_SPACE = 1.6


def _columns(points: tuple[TimelinePoint, ...], width: int) -> list[TimelinePoint]:
    """Each column shows the fullest point that it covers, so the peak is never lost."""
    edges = [len(points) * column // width for column in range(width + 1)]
    return [
        max(points[start : max(end, start + 1)], key=lambda point: point.allocated_bytes)
        for start, end in pairwise(edges)
    ]


def _cell(layers: Layers, floor: float, step: float, look: Look) -> Cell | None:
    eighths = round(min((layers.top - floor) / step, 1) * 8)
    if eighths <= (0 if look.blocks else 3):
        return None
    if eighths == 8 and look.blocks:
        middle = floor + step / 2
        lower, upper = layers.commonest(floor, middle), layers.commonest(middle, floor + step)
        return "█" if lower is upper else "▄", f"{lower.colour} on {upper.colour}"
    part = layers.commonest(floor, floor + step)
    return (_EIGHTHS[eighths], part.colour) if look.blocks else look.fill(part)


def _peak_line(report: EstimateReport, column: int, width: int, look: Look) -> Text:
    mark, words = look.sign("▼", "v"), f"peak in {report.peak.phase}"
    if report.peak.module:
        words += f", {report.peak.module}"
    after = width - column - 2
    room = max(after, column - 1)
    if len(words) > room:
        words = words[: room - 1] + look.sign("…", "~")
    line = (
        " " * column + f"{mark} {words}"
        if len(words) <= after
        else f"{words} {mark}".rjust(column + 1)
    )
    return Text(" " * _AXIS + line, "bold")


def _phase_line(columns: list[TimelinePoint], look: Look) -> Text:
    """A name is whole, abbreviated or left out, and never cut."""
    line = ""
    for phase, run in groupby(point.phase for point in columns):
        width = len(list(run))
        names = (phase, _SHORT.get(phase, phase[:3]), "")
        name = next(name for name in names if len(name) < width)
        line += (look.sign("└", "|") + name).ljust(width, look.sign("─", "-"))
    return Text(" " * _AXIS + line, "dim")


def timeline_plot(report: EstimateReport, width: int, height: int, look: Look) -> Text:
    """`height` includes the lines for the peak and the phases. Levels include the context."""
    width, rows = max(width - _AXIS, 8), max(height - 2, 2)
    columns, context = _columns(report.timeline, width), report.breakdown.context_bytes
    top, capacity = report.total_bytes, report.capacity_bytes
    if capacity and capacity <= top * _MOST_EMPTY_SPACE:
        top = max(top, capacity)
    step = top / rows
    limit_row = min(int(capacity / step), rows - 1) if capacity and capacity <= top else None
    reserved_row = math.ceil(report.total_bytes / step - 0.5) - 1
    peak = max(range(width), key=lambda column: columns[column].allocated_bytes)
    lines = [_peak_line(report, peak, width, look)]
    stacks = [Layers((CONTEXT, *TENSORS), (context, *_SIZES(point))) for point in columns]
    limit, cached = (look.sign("╌", "-"), BAD), (look.sign("·", "."), FRAGMENTATION.colour)
    for row in reversed(range(rows)):
        label = format_size(top) if row == rows - 1 else "0" if row == 0 else ""
        if row == reserved_row and not label:
            label = "reserved"
        is_limit = row == limit_row
        if is_limit and top != capacity:
            label = "card full"
        cells = [(label.rjust(_AXIS - 1) + look.sign("│", "|"), BAD if is_limit else "dim")]
        for point, layers in zip(columns, stacks, strict=True):
            is_cached = point.reserved_bytes + context > (row + 0.5) * step
            behind = limit if is_limit else cached if is_cached else (" ", "")
            cells.append(_cell(layers, row * step, step, look) or behind)
        lines.append(joined(cells))
    return Text("\n").join([*lines, _phase_line(columns, look)])
