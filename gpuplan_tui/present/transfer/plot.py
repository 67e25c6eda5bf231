"""Rate against the size of a copy, on a logarithmic axis, under the link's limit."""

import math
from itertools import pairwise

from rich.text import Text

from gpuplan_engine.bench.choosing import QUICK_SIZES, SIZES
from gpuplan_engine.core.units import format_bandwidth
from gpuplan_engine.schema.bench import Measurement

from ..bars import Cell, joined
from ..look import BAD, Look
from .kinds import CROSSING, Kind, limit_of, link_name, short_size

_AXIS = 10
_BRAILLE = 0x2800
_DOTS = ((0x01, 0x08), (0x02, 0x10), (0x04, 0x20), (0x40, 0x80))  # by row, then by column

Place = tuple[float, float]  # in cells, from the top left


class _Canvas:
    def __init__(self, width: int, rows: int, look: Look) -> None:
        self.cells: list[list[Cell]] = [[(" ", "")] * width for _ in range(rows)]
        self._look = look
        self._dots: dict[tuple[int, int], int] = {}
        self._marked: dict[tuple[int, int], Kind] = {}

    def line(self, start: Place, end: Place, colour: str) -> None:
        steps = math.ceil(max(abs(end[0] - start[0]) * 2, abs(end[1] - start[1]) * 4, 1))
        for step in range(steps + 1):
            x, y = (a + (b - a) * step / steps for a, b in zip(start, end, strict=True))
            at = int(y), int(x)
            self._dots[at] = self._dots.get(at, 0) | _DOTS[int(y % 1 * 4)][int(x % 1 * 2)]
            self.cells[at[0]][at[1]] = self._look.sign(chr(_BRAILLE + self._dots[at]), "."), colour

    def mark(self, place: Place, kind: Kind) -> None:
        """Beside a mark of another kind that is there already, so that neither is hidden."""
        row, column = int(place[1]), int(place[0])
        free = (
            column + shift
            for shift in (0, 1, -1, 2, -2, 3, -3)
            if 0 <= column + shift < len(self.cells[row])
            and self._marked.get((row, column + shift), kind) is kind
        )
        column = next(free, column)
        self._marked[row, column] = kind
        self.cells[row][column] = self._look.sign(*kind.marks), f"bold {kind.colour}"


def _size_labels(columns: dict[int, int], width: int) -> str:
    """From the right, as the largest size matters most."""
    line, edge = [" "] * width, width
    for size, column in sorted(columns.items(), reverse=True):
        label = short_size(size)
        start = max(min(column - len(label) // 2, width - len(label)), 0)
        if start + len(label) <= edge:
            line[start : start + len(label)], edge = label, start - 1
    return "".join(line)


def plot(report: Measurement, width: int, height: int, look: Look) -> Text:
    """`height` includes two lines of axis. The axis is whole from the start of a run."""
    width, rows = max(width - _AXIS, 20), max(height - 2, 3)
    series = [(kind, copy.sizes) for kind in CROSSING if (copy := kind.of(report))]
    points = [point for _, sizes in series for point in sizes]
    ticks, limit = QUICK_SIZES if report.quick else SIZES, limit_of(report)
    spanned = [*ticks, *(point.size_bytes for point in points)]
    low, high = math.log2(min(spanned)), math.log2(max(spanned))
    top = max([limit or 1e8, *(point.bytes_per_second for point in points)])

    def place(size: int, rate: float) -> Place:
        x = 1.5 + (math.log2(size) - low) / (high - low) * (width - 5)
        return x, 0.5 + (1 - rate / top) * (rows - 1)

    canvas = _Canvas(width, rows, look)
    limit_row = int(place(ticks[0], limit)[1]) if limit else None
    if limit_row is not None:
        dash = look.sign("╌", "-")
        words = f"{dash} limit of {link_name(report)} "[:width].ljust(width, dash)
        canvas.cells[limit_row] = [(char, BAD) for char in words]
    placed = [
        (kind, [place(point.size_bytes, point.bytes_per_second) for point in sizes])
        for kind, sizes in series
    ]
    for kind, places in reversed(placed):
        for start, end in pairwise(places):
            canvas.line(start, end, kind.colour)
    for kind, places in placed:
        for one in places:
            canvas.mark(one, kind)
    lines = []
    for row, cells in enumerate(canvas.cells):
        rate = limit if row == limit_row else top * (1 - row / (rows - 1))
        labelled = row == limit_row or (row % (2 if rows < 12 else 3) == 0 and (points or limit))
        label = "0" if row == rows - 1 else format_bandwidth(rate) if labelled else ""
        axis = label.rjust(_AXIS - 1) + look.sign("│", "|"), BAD if row == limit_row else "dim"
        lines.append(joined([axis, *cells]))
    columns = {size: int(place(size, 0)[0]) for size in ticks}
    rule = "".join(
        look.sign("┬", "+") if column in columns.values() else look.sign("─", "-")
        for column in range(width)
    )
    lines.append(Text(look.sign("└", "+").rjust(_AXIS) + rule, "dim"))
    lines.append(Text("copy size".ljust(_AXIS) + _size_labels(columns, width), "dim"))
    return Text("\n", no_wrap=True, overflow="crop").join(lines)
