"""A staged estimate in words: the verdict, how sure it is, and what offloading costs."""

import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, RenderableType
from rich.text import Text

from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.core.units import format_bandwidth, format_duration, format_size
from gpuplan_engine.schema.profiles import Measured
from gpuplan_engine.schema.stages import StagesReport, WorkflowRequest, slower_words

from ..blocks import VERDICTS, notice_label, pairs, spaced
from ..look import BAD, DOUBTFUL, GOOD, Look

BADGES = VERDICTS | {"offloads": ("▲", "OFFLOADS", DOUBTFUL)}
_CONFIDENCE = {"high": (3, GOOD), "medium": (2, DOUBTFUL), "low": (1, BAD)}
_MOST_NAMES = 3
_CONSOLE = Console(width=80)  # only to wrap text

Row = tuple[Text | str, Text | str]


def plain(text: str, style: str = "") -> Text:
    return Text(clean(text), style)


def size(size_bytes: int | None) -> str:
    return "unknown" if size_bytes is None else format_size(size_bytes)


def file_name(path: str) -> str:
    return clean(re.split(r"[\\/]", path.rstrip("\\/"))[-1] or path)


def cut(text: Text, width: int, look: Look) -> Text:
    if text.cell_len <= width:
        return text
    text = text.copy()
    text.truncate(max(width - 1, 0))
    text.rstrip()
    return text.append(look.sign("…", "~"), "dim")


def wrapped(text: Text, width: int, most: int, look: Look) -> list[Text]:
    """At most `most` lines. The last says so, if there is more."""
    width = max(width, 8)
    lines = list(text.wrap(_CONSOLE, width, overflow="fold")) if text and most > 0 else []
    if len(lines) > most > 0:
        del lines[most:]
        last = lines[-1]
        last.rstrip()
        if last.cell_len >= width:
            last = last[: max(last.plain.rfind(" "), len(last) * 2 // 3)]
        lines[-1] = last.append(look.sign("…", "~"), "dim")
    return lines


def shortened(name: str, width: int, look: Look) -> str:
    """Without its middle, since files of one family differ at the end."""
    if cell_len(name) <= width:
        return name
    tail = set_cell_size(name[::-1], max(width - 1, 0) // 2)[::-1]
    return set_cell_size(name, max(width - 1 - cell_len(tail), 0)) + look.sign("…", "~") + tail


def sizes_line(report: StagesReport) -> str:
    request, parts = report.request, []
    if report.width and report.height:
        parts.append(f"{report.width} x {report.height}")
    if report.frames and report.frames > 1:
        parts.append(counted(report.frames, "frame"))
    if not isinstance(request, WorkflowRequest) and report.kv_cache_bytes is not None:
        parts += [counted(length, "token")] if (length := report.seq_len) else []
        parts += [f"{clean(request.kv_dtype)} cache"] if request.kv_dtype else []
    if report.batch_size and report.batch_size > 1:
        parts.append(f"batch {report.batch_size:,}")
    if report.steps:
        parts.append(counted(report.steps, "step"))
    return ", ".join(parts)


def title(report: StagesReport) -> str:
    request = report.request
    paths = (request.workflow,) if isinstance(request, WorkflowRequest) else request.files
    more = f" and {len(paths) - _MOST_NAMES} more" * (len(paths) > _MOST_NAMES)
    return ", ".join(map(file_name, paths[:_MOST_NAMES])) + more


def job_line(report: StagesReport) -> Text:
    return Text("; ".join(filter(None, [title(report), sizes_line(report)])))


def _badge(report: StagesReport, look: Look) -> Text:
    if report.verdict is None:
        return Text(" CANNOT TELL " if report.gpu else " NO GPU CHOSEN ", "bold reverse")
    sign, word, colour = BADGES[report.verdict]
    style = f"bold #ffffff on {colour}" if look.colour else "bold reverse"
    return Text(f" {sign} {word} " if look.unicode else f" {word} ", style)


def verdict_mark(verdict: str | None, look: Look, *, wide: bool) -> Text:
    """To follow a figure: the word, or its sign."""
    if verdict is None:
        return Text()
    sign, _, colour = BADGES[verdict]
    brief = look.sign(sign, {"fits": "+", "no": "x"}.get(verdict, "~"))
    return Text(f" {verdict if wide else brief}", colour)


def missing(report: StagesReport) -> int:
    return len({model.name for model in report.models if model.found == "missing"})


def headline(report: StagesReport, look: Look) -> Text:
    line, total = Text.assemble(_badge(report, look)), report.total_bytes
    if total is None:
        files = missing(report)
        reason = f"{counted(files, 'file')} not found" if files else "a size is unknown"
        return line.append(f" {reason if report.stages else 'no stage loads a model'}", "bold")
    least, gpu = report.least_bytes, report.gpu
    if report.verdict == "no" and least and gpu and least > gpu.usable_bytes:
        # ComfyUI can offload every weight, so the total is not what a larger card must have.
        return line.append(f" needs {format_size(least)} even offloaded", "bold")
    over = report.verdict in ("no", "offloads")
    line.append(f" {'needs' if over else 'takes'} {format_size(total)}", "bold")
    if report.verdict == "offloads" and report.offloaded_bytes:
        line.append(f", {format_size(report.offloaded_bytes)} in RAM")
    elif report.offloaded_bytes:  # files that do not fit whole
        line.append(f"; runs with {format_size(report.offloaded_bytes)} in RAM")
    elif report.gpu and report.verdict:
        room = report.gpu.usable_bytes - total
        if (room < 0) == over:
            line.append(f", {format_size(abs(room))} {'over' if over else 'spare'}")
    return line


def confidence_mark(report: StagesReport, look: Look) -> Text:
    filled, colour = _CONFIDENCE[report.confidence]
    dots = look.sign("●", "#") * filled + look.sign("○", "-") * (3 - filled)
    return Text.assemble((dots, colour), (f" {report.confidence.title()} confidence", "bold"))


def confidence(report: StagesReport, look: Look) -> RenderableType:
    mark, reasons = confidence_mark(report, look), report.confidence_reasons
    if len(reasons) < 2:
        return Text(": ").join([mark, *map(plain, reasons)])
    return Group(mark, pairs(("  -", clean(reason)) for reason in reasons))


def offload_cost(of: StagesReport) -> Text | None:
    """What crossing the bus adds. The time is unknown where the link's rate is."""
    if not of.offloaded_bytes:
        return None
    if of.offload_seconds is None and of.offload_step_seconds is None:
        return Text("an unknown time")
    if of.offload_seconds is None or not of.offload_step_seconds:
        step = " for each 512 tokens of a prompt, and slows new tokens" if of.layers else " a step"
        unit = step if of.offload_seconds is None else " a run"
        return Text(format_duration(of.offload_seconds or of.offload_step_seconds) + unit, "bold")
    each = format_duration(of.offload_step_seconds)
    return Text.assemble((format_duration(of.offload_seconds), "bold"), f" a run, {each} a step")


def _slowdown(report: StagesReport) -> str:
    if not report.slowdown:
        return ""
    return f" ({slower_words(report.slowdown)})"


def _time(report: StagesReport, *, brief: bool) -> Text | None:
    """A profile's time takes its place."""
    if not report.sampling_seconds or (report.measured and report.measured.run_seconds):
        return None
    basis = ", not measured" if brief else ", from the GPU's rated speed; not measured"
    basis += ", range unknown"
    seconds = format_duration(report.sampling_seconds), "bold"
    return Text.assemble("roughly ", seconds, " to sample", (basis, "dim"))


def finding_files(report: StagesReport) -> Text | None:
    """The flags that would size what is missing."""
    if not (isinstance(request := report.request, WorkflowRequest) and missing(report)):
        return None
    which = "the folder that has them" if request.models_dirs else "ComfyUI's folder"
    hub = ", or add --hub to size them online" * (not request.hub)
    return Text(f"Name {which} with --models-dir{hub}.", "bold")


def rate(report: StagesReport) -> str | None:
    if (link := report.link) is None:
        return None
    basis = "measured" if link.basis == "measured" else "not measured"
    return f"{format_bandwidth(link.bytes_per_second)}, {basis}"


def measured_words(measured: Measured) -> Text:
    parts = []
    if measured.peak_bytes is not None:
        whose = {"process": " in ComfyUI", "device": " on the whole GPU", None: ""}[measured.basis]
        parts.append(Text.assemble("peak ", (format_size(measured.peak_bytes), "bold"), whose))
    if measured.run_seconds is not None:
        parts.append(Text.assemble((format_duration(measured.run_seconds), "bold"), " a run"))
    where = f" on {clean(measured.gpu)}" if measured.gpu else ""
    source = " by vramsuite" * (measured.source == "vramsuite")
    day = clean(measured.measured_at[:10])
    seen = Text(f"{counted(measured.runs, 'run')}{where}{source}" + f", {day}" * bool(day))
    return Text("; ").join([*[Text(", ").join(parts)] * bool(parts), seen])


def layers_words(report: StagesReport) -> Text | None:
    layers = report.layers
    if layers is None or layers.on_gpu is None:
        return None
    return Text.assemble((f"{layers.on_gpu} of {layers.total}", "bold"), " fit on the GPU")


def launch(report: StagesReport, width: int) -> Group | None:
    """Broken where the shell allows it, so that it can be copied from the screen."""
    if not (report.layers and report.layers.flags):
        return None
    from ..serving import shell_lines

    lines = shell_lines(clean(report.layers.flags), width)
    return Group(Text("To run it", "bold"), Text("\n".join(lines)))


def facts(report: StagesReport, *, brief: bool = False) -> list[tuple[str, Text]]:
    """`brief` is for a page with no summary: the slowdown and the rate share the cost's line."""
    rows = []
    link = report.link
    reloads = [stage.reload_seconds for stage in report.stages if stage.reload_seconds]
    if cost := offload_cost(report):
        rows.append(("Offload", Text.assemble("adds ", cost, _slowdown(report) * brief)))
    if reloads:
        seconds = (format_duration(sum(reloads)), "bold")
        rows.append(("Reload", Text.assemble("adds ", seconds, " a run, between stages")))
    if rows and link and brief:
        rows[0][1].append(f" at {rate(report)}", "dim")
    elif rows and link:
        rows.append(("Rate", plain(link.description)))
    if time := _time(report, brief=brief):
        rows.insert(0, ("Time", time))
    if report.kv_cache_bytes is not None:
        length = f" at {counted(count, 'token')}" if (count := report.seq_len) else ""
        rows.append(
            ("KV cache", Text.assemble((format_size(report.kv_cache_bytes), "bold"), length))
        )
    if layers := layers_words(report):
        copies = "; y copies flags" * bool(brief and report.layers and report.layers.flags)
        rows.append(("Layers", layers.append(copies, "dim")))
    if report.measured:
        rows.append(("Measured", measured_words(report.measured)))
    return rows


def alerts(report: StagesReport) -> list[Row]:
    """Gates, warnings, risks, then notes. A risk is general, and a warning is of this machine."""
    passed, failed = Text("Passed:", f"bold {GOOD}"), Text("Failed:", f"bold {BAD}")
    warnings = [notice for notice in report.notices if notice.severity == "warning"]
    notes = [notice for notice in report.notices if notice.severity != "warning"]
    return [
        *((passed if gate.passed else failed, clean(gate.message)) for gate in report.gates),
        *((notice_label(notice), clean(notice.message)) for notice in warnings),
        *((Text("Risk:", f"bold {DOUBTFUL}"), clean(risk.message)) for risk in report.risks),
        *((notice_label(notice), clean(notice.message)) for notice in notes),
    ]


def _listed(heading: str, lines: Iterable[str]) -> Group | None:
    rows = [("-", clean(line)) for line in lines]
    return Group(Text(heading, "bold"), pairs(rows)) if rows else None


def method_lists(report: StagesReport) -> list[tuple[str, Sequence[str]]]:
    """Stages that share a method share its line."""
    labels: dict[str, dict[str, None]] = {}
    for stage in report.stages:
        labels.setdefault(stage.method, {})[stage.label] = None
    methods = [f"{', '.join(names)}: {how}" for how, names in labels.items() if how]
    return [("Method", methods), ("Assumptions", report.assumptions)]


def method(report: StagesReport) -> Group:
    return spaced([_listed(heading, lines) for heading, lines in method_lists(report)])


def explanation(report: StagesReport, look: Look) -> Group:
    """All of the report that is words."""
    rows, said = facts(report), alerts(report)
    top = Group(plain(report.summary), confidence(report, look))
    return spaced(
        [top, pairs(rows) if rows else None, pairs(said) if said else None, method(report)]
    )
