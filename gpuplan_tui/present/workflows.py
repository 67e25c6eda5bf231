"""What workflows would run: one in full, or a folder of them a line each."""

from collections import Counter
from collections.abc import Sequence

from rich.cells import cell_len, set_cell_size
from rich.console import Group, RenderableType
from rich.text import Text

from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.workflows import Stage, StageKind, Workflow, WorkflowsReport

from .blocks import notice_label, pairs, spaced
from .look import BAD, DOUBTFUL, GOOD, Look

_KINDS: dict[StageKind, str] = {
    "text_encode": "Text encode",
    "image_encode": "Image encode",
    "encode": "VAE encode",
    "sample": "Sample",
    "upscale": "Upscale",
    "decode": "Decode",
    "other": "Run",
}
_CONFIDENCE = {"high": GOOD, "medium": DOUBTFUL, "low": BAD}
_ADDED = {"lora": " (LoRA)", "controlnet": " (control)"}
_MOST_NOTES = 3
_MOST_STAGES = 24


def _size(sized: Workflow | Stage, times: str = " x ") -> list[str]:
    words = []
    if sized.width or sized.height:
        words.append(f"{sized.width or '?'}{times}{sized.height or '?'}")
    elif isinstance(sized, Stage) and sized.pixels:
        words.append(f"{sized.pixels / 2**20:.2g} MP")
    if (sized.frames or 1) > 1:
        words.append(f"{sized.frames} frames")
    if (sized.batch_size or 1) > 1:
        words.append(f"batch {sized.batch_size}")
    return words


def _headline(workflow: Workflow) -> Text:
    words = _size(workflow)
    samplers = [stage for stage in workflow.stages if stage.kind == "sample"]
    if not workflow.width and any("media" not in stage.settings for stage in samplers):
        words.insert(0, "size not in the file")
    if workflow.steps is not None:
        words.append(counted(workflow.steps, "step"))
    if workflow.sampler:
        words.append(clean(workflow.sampler))
    if not words:
        verb = "named" if workflow.unknown_nodes else "loaded"
        words.append("No sampler runs" if workflow.models else f"No model file is {verb}")
    line = ", ".join(words)
    return Text(line[0].upper() + line[1:], "bold")


def _stage(stage: Stage) -> Text:
    words = _size(stage)
    if media := stage.settings.get("media"):
        words.append("sound" if media == "audio" else "3D")
    if stage.kind == "sample":
        words.append("steps not known" if stage.steps is None else counted(stage.steps, "step"))
        if (stage.passes or 1) > 1:
            passes = f"{stage.passes} passes"
            words[-1] += f", {passes} a step" if stage.steps is None else f" of {passes}"
    if stage.references:
        words.append(counted(stage.references, "reference"))
    if stage.tiled:
        words.append("tiled")
    if stage.kind == "other":
        words.insert(0, clean(stage.node_type))
    lines = [Text(", ".join(words), "bold")] if words else []
    for use in stage.uses:
        lines.append(Text.assemble(clean(use.model), (_ADDED.get(use.role, ""), "dim")))
    return Text("\n").join(lines)


def _stages(workflow: Workflow, details: bool) -> RenderableType | None:
    """A run of stages that are alike is one row."""
    rows: list[tuple[str, Text, int]] = []
    for stage in workflow.stages:
        name, words = _KINDS[stage.kind], _stage(stage)
        again = rows.pop()[2] if rows and rows[-1][:2] == (name, words) else 0
        rows.append((name, words, again + 1))
    shown: list[tuple[Text | str, Text | str]] = [
        (name + (f" x{times}" if times > 1 else ""), words)
        for name, words, times in (rows if details else rows[:_MOST_STAGES])
    ]
    if len(shown) < len(rows):
        shown.append(("...", f"{len(rows) - len(shown)} more, which --details shows"))
    used = {use.model for stage in workflow.stages for use in stage.uses}
    if rest := [clean(model.name) for model in workflow.models if model.name not in used]:
        shown.append(("Also named", "\n".join(rest)))
    return pairs(shown) if shown else None


def _risks(workflow: Workflow, look: Look) -> RenderableType | None:
    rows = [
        (
            Text(look.sign("✗", "x"), BAD)
            if risk.code == "missing-model"
            else Text(look.sign("▲", "!"), DOUBTFUL),
            clean(risk.message),
        )
        for risk in workflow.risks
    ]
    return pairs(rows) if rows else None


def _notices(notices: Sequence[Notice], details: bool) -> RenderableType | None:
    skips = [n for n in notices if n.code == "skipped-file" and n.severity == "note"]
    hidden = set() if details else set(skips[_MOST_NOTES:])
    rows: list[tuple[Text | str, Text | str]] = [
        (notice_label(notice), clean(notice.message)) for notice in notices if notice not in hidden
    ]
    if hidden:
        rows.append(("Note:", f"--details lists {counted(len(hidden), 'more skipped file')}."))
    return pairs(rows) if rows else None


def one(workflow: Workflow, look: Look, *, details: bool = False) -> Group:
    form = f" ({workflow.format.upper()} format)"
    title = Text.assemble(clean(workflow.path), (form, "dim"), overflow="fold")
    confidence = Text(workflow.confidence, f"bold {_CONFIDENCE[workflow.confidence]}")
    for reason in workflow.confidence_reasons:
        confidence.append("\n" + clean(reason), "not bold default")
    facts: list[tuple[Text | str, Text | str]] = [("Confidence", confidence)]
    if details and workflow.unknown_nodes:
        facts.append(("Unknown", ", ".join(map(clean, workflow.unknown_nodes))))
    facts.append(("Hashes", f"config {workflow.config_hash}, graph {workflow.graph_hash}"))
    return spaced(
        [
            Group(title, _headline(workflow)),
            _stages(workflow, details),
            _risks(workflow, look),
            pairs(facts),
            _notices(workflow.notices, details),
        ]
    )


def _fitted(name: str, cells: int, look: Look) -> str:
    """Names that are alike differ at their ends, so the middle goes."""
    if cell_len(name) > cells:
        gap, tail = look.sign("…", "~"), name[-(cells // 2) :]
        name = set_cell_size(name, max(cells - cell_len(tail) - 1, 0)) + gap + tail
    return set_cell_size(name, cells)


def _row(workflow: Workflow, look: Look) -> list[str]:
    times = look.sign(chr(0xD7), "x")
    size = _size(workflow, times)[0] if workflow.width else "-"
    if workflow.width and (workflow.frames or 1) > 1:
        size += f"{times}{workflow.frames}"
    counts = (workflow.steps, len(workflow.models), len(workflow.risks))
    return [size, *(str(count or "-") for count in counts)]


def _table(workflows: Sequence[Workflow], width: int, look: Look) -> Text:
    """As plain lines, since a Rich table of hundreds of rows takes longer than reading them."""
    paths = [workflow.path for workflow in workflows]
    first, last = min(paths), max(paths)
    ends = (at + 1 for at, char in enumerate(first) if char in "/\\")
    start = max((end for end in ends if first[:end] == last[:end]), default=0)
    names = ["Workflow", *(clean(workflow.path[start:]) for workflow in workflows)]
    rows = [["Size", "Steps", "Models", "Risks"], *(_row(each, look) for each in workflows)]
    widths = [max(map(len, column)) + 1 for column in zip(*rows, strict=True)]
    room = max(min(width - sum(widths) - len(" Confidence"), max(map(cell_len, names))), 8)
    lines = [
        _fitted(name, room, look) + "".join(map(str.rjust, row, widths))
        for name, row in zip(names, rows, strict=True)
    ]
    table = Text(lines[0] + " Confidence", no_wrap=True, overflow="crop")
    table.stylize("dim")
    for line, workflow in zip(lines[1:], workflows, strict=True):
        table.append(f"\n{line} ").append(workflow.confidence, _CONFIDENCE[workflow.confidence])
    return table


def _tally(workflows: Sequence[Workflow]) -> RenderableType:
    models = {model.name for workflow in workflows for model in workflow.models}
    risks = Counter(code for each in workflows for code in {risk.code for risk in each.risks})
    line = f"{counted(len(workflows), 'workflow')}, which load {counted(len(models), 'model file')}"
    rows = [
        (Text(f"{count:>5}", DOUBTFUL), f"with the risk {code}")
        for code, count in sorted(risks.items(), key=lambda pair: (-pair[1], pair[0]))
    ]
    return Group(Text(line, "bold"), *([pairs(rows)] if rows else []))


def whole(report: WorkflowsReport, width: int, look: Look, *, details: bool = False) -> Group:
    workflows = report.workflows
    sections: list[RenderableType | None]
    if len(workflows) == 1 or details:
        sections = [one(workflow, look, details=details) for workflow in workflows]
    else:
        sections = [_table(workflows, width, look)]
    if len(workflows) > 1:
        sections.append(_tally(workflows))
    return spaced([*sections, _notices(report.notices, details)])
