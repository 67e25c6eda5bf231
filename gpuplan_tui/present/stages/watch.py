"""A watch on ComfyUI, for a narrow column: its state, the running job, then the runs that ended."""

from dataclasses import dataclass

from rich.text import Text

from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.core.text import counted
from gpuplan_engine.core.units import format_duration, format_size
from gpuplan_engine.schema.profiles import Job, ProfileReport

from ..look import BAD, DOUBTFUL, GOOD, Look
from .chart import WEIGHTS
from .words import cut, plain, wrapped

_INVITATION = (
    "Run the workflow in ComfyUI while this watches, and its measured peak and time join the "
    "estimate. It only reads."
)
_STATES = {
    "waiting": ("Waiting", GOOD),
    "running": ("Running", GOOD),
    "unreachable": ("No answer", BAD),
    "done": ("Stopping", DOUBTFUL),
}


@dataclass(frozen=True)
class Watch:
    """`config_hash` is that of the workflow on screen."""

    on: bool
    seen: ProfileReport | None
    error: GpuplanError | None
    config_hash: str | None


def heading(seen: ProfileReport | None, width: int, look: Look, *, on: bool) -> Text:
    word, colour = _STATES[seen.state] if seen else ("Connecting", DOUBTFUL)
    state = Text(f"{look.sign('●', '*')} {word}", f"bold {colour}")
    left = state if on else Text(f"{look.sign('○', 'o')} Not profiling", "bold")
    key = Text.assemble(("P", "bold"), (" stops" if on else " starts", "dim"))
    return Text.assemble(left, " " * max(width - left.cell_len - key.cell_len, 1), key)


def _figures(job: Job) -> str:
    peak = format_size(job.peak_bytes) if job.peak_bytes is not None else "no peak"
    return peak + f", {format_duration(job.run_seconds)}" * (job.run_seconds is not None)


def _whose(job: Job, watch: Watch) -> str:
    other = job.config_hash and watch.config_hash and job.config_hash != watch.config_hash
    return "Another workflow, or other sizes." if other else ""


def _running(job: Job, watch: Watch, width: int, look: Look) -> list[Text]:
    assert watch.seen is not None
    meter = watch.seen.meter
    if job.peak_bytes is None:
        said = meter.description if meter.source == "none" else "No sample yet."
        return wrapped(plain(said, "dim"), width, 3, look)
    lines = [Text.assemble("Peak so far ", (format_size(job.peak_bytes), "bold"))]
    if meter.gpu_memory_bytes:
        cells = min(round(width * job.peak_bytes / meter.gpu_memory_bytes), width)
        block = "▇" if look.blocks else "#"
        rest = look.sign("·", ".") * (width - cells)
        lines.append(Text.assemble((block * cells, WEIGHTS.colour), (rest, "dim")))
    return lines + wrapped(Text(_whose(job, watch), "dim"), width, 2, look)


def _ended(job: Job, watch: Watch, width: int, look: Look, *, newest: bool) -> list[Text]:
    if job.outcome == "counted":
        line = Text.assemble((f"{look.sign('✓', '+')} Stored ", GOOD), _figures(job))
    else:
        line = Text.assemble((f"{look.sign('✗', 'x')} Not counted", DOUBTFUL), f": {job.outcome}")
    why = " ".join(filter(None, [job.reason, _whose(job, watch) * (job.outcome == "counted")]))
    notes = wrapped(plain(why, "dim"), width - 2, 4 if newest else 0, look)
    return [cut(line, width, look), *(Text("  ") + note for note in notes)]


def panel(watch: Watch, width: int, rows: int, look: Look) -> Text:
    """At most `rows` lines."""
    seen, lines = watch.seen, [heading(watch.seen, width, look, on=watch.on)]
    if watch.error:
        hint = watch.error.hint.replace("--comfy-url", "the setting above")
        said = Text.assemble((watch.error.message, f"bold {BAD}"), " ", (hint, "dim"))
        lines += wrapped(said, width, rows - 1, look)
    elif seen is None or not (watch.on or seen.runs):
        lines += wrapped(Text(_INVITATION * (not watch.on), "dim"), width, rows - 1, look)
    elif watch.on and seen.running and seen.state == "running":
        lines += _running(seen.running, watch, width, look)
    elif watch.on and (seen.state == "unreachable" or not seen.runs):
        lines += wrapped(plain(seen.summary), width, 5, look)
        lines += wrapped(plain(seen.meter.description, "dim"), width, 4 * (not seen.runs), look)
    if seen and seen.runs:
        lines.append(Text(f"{seen.counted:,} of {counted(len(seen.runs), 'run')} stored", "dim"))
        for at, job in enumerate(reversed(seen.runs[-rows:])):
            lines += _ended(job, watch, width, look, newest=not at)
    return Text("\n").join(lines[:rows])
