"""A watch of ComfyUI, and the stored profiles: each peak as a bar against its card."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from gpuplan_engine.core.text import counted
from gpuplan_engine.core.units import format_duration, format_size
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.profiles import (
    Job,
    Listed,
    Measured,
    ProfileImportReport,
    ProfileReport,
    ProfilesReport,
)

from .blocks import notice_label, pairs, spaced
from .look import BAD, DOUBTFUL, GOOD, TENSORS, Look

_SHOWN_JOBS, _SHOWN_PROFILES, _SHOWN_MODELS = 12, 20, 2
_FIGURES_WIDTH, _LONGEST_BAR = 52, 32
_OUTCOME_COLOURS = {"counted": GOOD, "failed": BAD}


def _size(one: Job | Listed) -> str:
    parts = [
        f"{one.width}x{one.height}" if one.width and one.height else "",
        counted(one.frames, "frame") if one.frames and one.frames > 1 else "",
        f"batch {one.batch_size}" if one.batch_size and one.batch_size > 1 else "",
        counted(one.steps, "step") if one.steps else "",
    ]
    return ", ".join(filter(None, parts))


def _title(one: Job | Listed, details: bool) -> Text:
    names = list(one.models)
    if not details:
        short = [name.replace("\\", "/").rpartition("/")[2] for name in names[:_SHOWN_MODELS]]
        more = len(names) - len(short)
        names = [name.rpartition(".")[0] or name for name in short] + [f"{more} more"] * bool(more)
    unnamed = "no model" if one.config_hash else "an unread workflow"
    size = _size(one)
    return Text.assemble((", ".join(names) or unnamed, "bold"), f"  {size}" * bool(size))


def _figures(one: Job | Measured, total: int | None, width: int, look: Look) -> Text:
    time = Text(format_duration(one.run_seconds), "bold") if one.run_seconds is not None else Text()
    if one.peak_bytes is None:
        return Text.assemble(time, ", " * bool(time), "no peak")
    line = Text()
    if total:
        cells = max(min(width - _FIGURES_WIDTH, _LONGEST_BAR), 8)
        filled = min(max(round(cells * one.peak_bytes / total), 1), cells)
        line.append(("█" if look.blocks else "#") * filled, TENSORS[0].colour)
        line.append(look.sign("·", ".") * (cells - filled) + " ", "dim")
    line.append(format_size(one.peak_bytes), "bold").append(
        f" of {format_size(total)}" * bool(total)
    )
    return Text.assemble(line, ", " * bool(time), time)


def _notices(notices: Sequence[Notice]) -> RenderableType | None:
    ordered = sorted(notices, key=lambda notice: notice.severity != "warning")
    return pairs((notice_label(notice), notice.message) for notice in ordered) if notices else None


def _job(job: Job, total: int | None, width: int, look: Look, details: bool) -> tuple[Text, Text]:
    outcome = job.outcome or "running"
    lines = [_title(job, details)]
    if job.outcome in ("counted", None) or (details and job.peak_bytes):
        lines.append(_figures(job, total, width, look))
    lines += [Text(job.reason)] if job.reason else []
    if details:
        facts = [f"job {job.prompt_id}", f"config {job.config_hash or '-'}"]
        facts += [counted(job.samples, "sample"), counted(job.cached_nodes or 0, "cached node")]
        facts += [f"{format_size(job.start_bytes)} held before"] * (job.start_bytes is not None)
        lines += [Text(words, "dim") for words in (", ".join(facts), job.path) if words]
    label = Text(outcome.capitalize(), f"bold {_OUTCOME_COLOURS.get(outcome, DOUBTFUL)}")
    return label, Text("\n").join(lines)


def _watch(report: ProfileReport, width: int, look: Look, details: bool) -> Group:
    meter, jobs = report.meter, [*report.runs, *filter(None, [report.running])]
    shown = jobs if details else jobs[-_SHOWN_JOBS:]
    others = Counter(job.outcome for job in report.runs if job.outcome != "counted")
    heading = Text(report.summary, "bold")
    if others:
        counts = ", ".join(f"{number} {outcome}" for outcome, number in others.items())
        heading.append(f". Not counted: {counts}", "not bold")
    rows = [_job(job, meter.gpu_memory_bytes, width, look, details) for job in shown]
    if hidden := len(jobs) - len(shown):
        rows.insert(
            0, (Text(), Text(f"{counted(hidden, 'earlier job')}: --details lists them", "dim"))
        )
    version = f"{report.comfy_version} " if report.comfy_version else ""
    facts = [("ComfyUI", f"{version}at {report.comfy_url}")]
    facts += [("GPU", meter.gpu)] if meter.gpu else []
    facts += [("Memory", meter.description)] * (meter.source != "none")
    if meter.gpu and any(job.path for job in jobs):
        facts.append(("Next", "`gpuplan estimate --workflow FILE` now uses what was measured"))
    return spaced([heading, pairs(rows) if rows else None, pairs(facts), _notices(report.notices)])


def _profile(one: Listed, width: int, look: Look, details: bool) -> Group:
    lines, unnamed = [], "the CPU" if one.source == "gpuplan" else "an unknown GPU"
    for found in one.measured:
        whose = ", whole GPU" * (found.basis == "device")
        seen = f"{counted(found.runs, 'run')} on {found.gpu or unnamed}{whose}"
        seen += ", from vramsuite" * (one.source == "vramsuite")
        lines.append(_figures(found, found.gpu_memory_bytes, width, look))
        lines.append(Text(f"{seen}, {found.measured_at[:10]}", "dim"))
    lines += [Text(one.path, "dim", overflow="fold")] * details
    title = _title(one, details)
    title.overflow = "fold"
    return Group(title, Padding(Group(*lines), (0, 0, 0, 2)))


def _stored(
    report: ProfilesReport | ProfileImportReport, width: int, look: Look, details: bool
) -> Group:
    profiles = report.profiles
    if isinstance(report, ProfileImportReport):
        words = f"Imported {counted(report.imported_runs, 'run')}"
        words += f", {report.known_runs:,} stored already" * bool(report.known_runs)
        words += f", {report.skipped_runs:,} not counted" * bool(report.skipped_runs)
    elif profiles:
        words = f"{counted(len(profiles), 'profile')}: the highest peak and the median time"
    else:
        words = "No profiles yet. Start `gpuplan profile`, then run a workflow in ComfyUI."
    shown = profiles if details else profiles[:_SHOWN_PROFILES]
    hidden = len(profiles) - len(shown)
    return spaced(
        [
            Text(words, "bold"),
            *(_profile(one, width, look, details) for one in shown),
            Text(f"{hidden:,} older: --details lists them", "dim") if hidden else None,
            pairs([("Stored in", report.folder)]) if profiles else None,
            _notices(report.notices),
        ]
    )


def whole(
    report: ProfileReport | ProfilesReport | ProfileImportReport,
    width: int,
    look: Look,
    *,
    details: bool,
) -> RenderableType:
    if isinstance(report, ProfileReport):
        return _watch(report, width, look, details)
    return _stored(report, width, look, details)
