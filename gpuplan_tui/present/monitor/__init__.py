"""Who is using the GPUs: the pieces of the live screen, and the report as text."""

from rich.console import RenderableType
from rich.text import Text

from gpuplan_engine.core.units import format_duration, format_size
from gpuplan_engine.monitor.growth import COARSE_SECONDS
from gpuplan_engine.schema.monitor import GpuProcess, ProcessesReport

from ..blocks import pairs, spaced
from ..look import Look
from . import gpus, table
from .details import noticed
from .lines import Line, as_text

_FEW_GPUS = 4  # up to this many, each has a line of exact figures


def _gpus(report: ProcessesReport, width: int, look: Look, details: bool) -> Text:
    strips = gpus.Strips(report.gpus, None, width, look)
    lines: list[Line] = [strips.header()]
    for gpu in report.gpus:
        lines += [strips.of(gpu), *strips.of_instances(gpu)]
        if gpu.state == "ok" and (details or report.samples > 1 or len(report.gpus) <= _FEW_GPUS):
            peak = f"; peak {format_size(gpu.peak_used_bytes)}" * (report.samples > 1)
            lines.append([(f"    {gpus.breakdown(gpu)}{peak}", "dim")])
    return as_text(lines)


def _next(report: ProcessesReport, *, cut: bool) -> Text | None:
    """What the table leaves open: where there is room, what is growing, and whose it is."""
    lines = []
    if free := gpus.most_free(report.gpus):
        words, count = gpus.most_free_words(free, report.gpus), free.process_count
        users = "" if count is None else f", with {count or 'no'} process{'es' * (count > 1)}"
        lines.append(Text(f"{words[0].upper()}{words[1:]}{users}.", "bold"))
        if not report.simulated:
            lines.append(
                Text(f"To try a job there: gpuplan estimate MODEL --gpu local:{free.index}")
            )
    if report.processes and not report.growth and report.watched_seconds <= COARSE_SECONDS:
        lines.append(Text("Steady growth takes over a minute to tell: --watch 90.", "dim"))
    if cut:
        lines.append(Text("--details prints the whole commands.", "dim"))
    return Text("\n").join(lines) if lines else None


def whole(report: ProcessesReport, width: int, look: Look, *, details: bool) -> RenderableType:
    watched = report.samples > 1
    rows = table.rows_of(report, table.PEAK if watched else table.VRAM)
    drawn = table.Table(report, width, look, still=not watched)
    listing = as_text([drawn.header(), *map(drawn.of, rows)])
    commands = {r.pid: r.command for r in rows if isinstance(r, GpuProcess) and r.command}
    heading = f"{report.samples:,} samples over {format_duration(report.watched_seconds)}"
    return spaced(
        [
            Text("SIMULATED", "bold") if report.simulated else None,
            Text(f"{heading}. A peak between two samples is not seen.") if watched else None,
            _gpus(report, width, look, details),
            listing if rows else Text("No process is using a GPU."),
            pairs((str(pid), words) for pid, words in commands.items()) if details else None,
            noticed(report),
            _next(report, cut=not details and any(map(drawn.cuts, rows))),
        ]
    )
