"""A sweep as bars against the limit, and the batch-by-length map."""

from itertools import product

from rich.text import Text

from gpuplan_engine.core.units import GIB, format_size
from gpuplan_engine.schema.estimate import EstimateReport
from gpuplan_engine.schema.what_if import FitMap, Outcome, Sweep

from .look import BAD, Look
from .outcomes import bar, full_scale, limit_name, limit_of, mark

_LABEL = 6


def headline(sweep: Sweep, report: EstimateReport) -> Text:
    request = report.request
    if not sweep.largest:
        return Text(f"No {sweep.over} fits {limit_name(report)}, not even 1", "bold")
    held = f" at batch {request.batch_size:,}"
    if sweep.over == "batch":
        held = f" at {request.seq_len:,} tokens" if request.seq_len else ""
    return Text.assemble(f"Largest {sweep.over}{held}: ", (f"{sweep.largest:,}", "bold"))


def bars(sweep: Sweep, report: EstimateReport, width: int, look: Look) -> Text:
    limit = limit_of(report)
    scale = full_scale((point.total_bytes for point in sweep.points), limit)
    label = max((len(f"{point.value:,}") for point in sweep.points), default=1)
    lines = []
    for point in sweep.points:
        sign, colour = mark(point, look)
        weight = "bold" if point.value == sweep.largest else ""
        lines.append(
            Text.assemble(
                (f"{point.value:,}".rjust(label), weight),
                (f" {sign} ", colour),
                bar(point.total_bytes, colour, scale, limit, max(width - label - 14, 4), look),
                (format_size(point.total_bytes).rjust(11), weight),
            )
        )
    return Text("\n").join(lines)


def caveat(sweep: Sweep) -> str | None:
    if sweep.exhaustive:
        return None
    return (
        f"One more does not fit. Values up to {sweep.ceiling:,} were sampled, and one of those "
        "not tried might; none above can."
    )


def _short(number: int) -> str:
    if number >= 1024 and not number % 1024:
        return f"{number // 1024}k"
    return str(number) if number < 100_000 else f"{number / 1024:.0f}k"


def _cell(fit_map: FitMap, key: tuple[int, int], wide: bool, look: Look) -> tuple[str, str]:
    cell = fit_map.cells.get(key)
    if not isinstance(cell, Outcome):
        words = {None: (look.sign("·", "."), "dim"), "fails": ("fail", "dim")}
        return words.get(cell) or (look.sign("✗", "x"), BAD)
    (sign, colour), size = mark(cell, look), cell.total_bytes / GIB
    figure = (
        f"{size:.1f}"
        if size < (99.95 if wide else 9.95)
        else f"{size:.0f}"
        if size < 999
        else "1k+"
    )
    return sign + figure, f"#ffffff on {colour}" if look.colour else ""


def grid(
    fit_map: FitMap, cursor: tuple[int, int], width: int, look: Look, *, rows: int = 1
) -> Text:
    """Batches down, lengths across. `cursor` is a (batch, length), and a cell is `rows` high."""
    cell_width = max(5, min((width - _LABEL) // len(fit_map.lengths), 11 if rows == 1 else 20))
    titles = ((_short(n) if n else "GiB").center(cell_width) for n in fit_map.lengths)
    lines = [Text("batch".ljust(_LABEL) + "".join(titles), "dim")]
    for batch, row in product(fit_map.batches, range(rows)):
        written = row == (rows - 1) // 2
        line = Text.assemble(((f"{_short(batch)} " * written).rjust(_LABEL), "dim"))
        for length in fit_map.lengths:
            words, style = _cell(fit_map, (batch, length), cell_width > 6, look)
            if (batch, length) == cursor:
                style = f"{style} bold reverse"
            line.append((words * written).center(cell_width - 1), style).append(" ")
        lines.append(line)
    return Text("\n").join(lines)


def cell_words(fit_map: FitMap, cursor: tuple[int, int]) -> Text:
    batch, length = cursor
    cell = fit_map.cells.get(cursor)
    if isinstance(cell, Outcome):
        state = "fits" if cell.fits else "tight" if cell.verdict == "tight" else "does not fit"
        state += f", {format_size(cell.total_bytes)}"
    else:
        known = {"fails": "the model does not run", "too-large": "past a size that does not fit"}
        state = known.get(cell or "", "not known yet")
    return Text.assemble((f"{batch:,}" + f" x {length:,}" * bool(length), "bold"), f": {state}")
