"""The words and pictures around a script's source."""

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text

from gpuplan_engine.core.text import counted
from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.dry_run import DryRunReport

from .....present import dry_run, estimate, margin, verifying
from .....present.bars import capacity_bar, legend
from .....present.blocks import pairs, spaced
from .....present.look import BAD, DOUBTFUL, Look
from .....present.margin import Mark
from .....present.plot import timeline_plot
from ....scripts.consent import READONLY
from ....scripts.words import OUTDATED, flags_as_fields, printed
from ...review.fitting import cut, keys, spread

_PLOT_ROWS, _LEAST_NAME = 11, 12
_WHAT = (
    "A dry run takes the script as it is, on tensors with no data, and shows the memory that each "
    "of your lines holds. It needs no GPU."
)


def ready(*, readonly: bool) -> RenderableType:
    offers = Group(keys(("r", "runs it, which runs your code")), keys(("e", "edits its arguments")))
    model = Text("For a model that the file defines, add its name: file.py:Net", "dim")
    badge = Text.assemble((" NOT RUN YET ", "bold reverse"))
    return spaced([badge, Text(_WHAT), Text(READONLY, DOUBTFUL) if readonly else offers, model])


def running(stage: str, seconds: int) -> RenderableType:
    badge = Text.assemble((" RUNNING YOUR CODE ", "bold reverse"), (f" {seconds} s", "dim"))
    return spaced([badge, Text(stage, "bold"), keys(("Esc", "stops it"))])


def _growth(report: DryRunReport) -> Text | None:
    if growth := report.growth:
        words = f"Grows {format_size(growth.bytes_per_step)} a step"
        if not any(notice.code == "memory-grows" for notice in report.notices):
            return Text(f"{words}, too little to matter", "dim")
        if growth.fills_at_step is not None and report.verdict != "no":
            words += f": the card is full by step {growth.fills_at_step:,}"
        return Text(words, f"bold {DOUBTFUL}")
    return None if report.growth_checked else Text("Too few steps to check for growth", DOUBTFUL)


def _loop_growth(report: DryRunReport) -> Text | None:
    if not report.loop_growth:
        return None
    loop = max(report.loop_growth, key=lambda loop: loop.bytes_per_batch)
    words = f"Grows {format_size(loop.bytes_per_batch)} a batch at {dry_run.place(loop.at)}"
    if any(loop.full_batches is None for loop in report.loop_growth):
        words += ", and the rest is not counted"
    return Text(words, f"bold {DOUBTFUL}")


def job(report: DryRunReport, width: int, look: Look) -> Text:
    """The model gives way, then the arguments, so that how far the run got is always seen."""
    if (line := dry_run.job_line(report)).cell_len > width:
        line = dry_run.job_line(replace(report, parameters=0))
    called, rest = line.divide([line.spans[0].end])
    if report.ended == "time-limit":
        rest.stylize(f"bold {DOUBTFUL}")
    room = max(width - rest.cell_len, _LEAST_NAME)
    return cut(cut(called, room, look) + rest if called.cell_len > room else line, width, look)


def head(
    report: DryRunReport, outdated: str | None, width: int, look: Look, *, roomy: bool
) -> RenderableType:
    """An answer that is outdated has no verdict."""
    first = job(report, width, look)
    if outdated:
        again = Text.assemble(OUTDATED, f"{outdated}. ", keys(("r", "runs it again")))
        return Group(first, again, Text("The previous answer is below.", "dim"))
    top, spans = [first, estimate.headline(report, look)], estimate.range_line(report)
    if top[1].cell_len + spans.cell_len + 2 <= width:
        top[1] = spread(top[1], spans, width, look)
    else:
        top.append(spans)
    if at := report.out_of_memory_line:
        top.append(cut(Text(f"Runs out of memory at {dry_run.place(at)}", BAD), width, look))
    top += filter(None, [_growth(report), _loop_growth(report), verifying.calibrated_line(report)])
    top += [Text()] * roomy + [capacity_bar(report, width, look)]
    return Group(*top, *[legend(report, width, look)] * roomy)


def plots(report: DryRunReport, width: int, look: Look) -> RenderableType:
    steady = Text("No growth from step to step.", "dim") if report.growth_checked else None
    return spaced(
        [
            Group(timeline_plot(report, width, _PLOT_ROWS, look), legend(report, width, look)),
            dry_run.growth_table(report, width, look, everything=True) or steady,
            dry_run.lines_table(report, width, look, everything=True),
        ]
    )


def chosen_line(
    report: DryRunReport, mark: Mark | None, place: str, width: int, look: Look
) -> Text:
    if mark is None:
        return Text("No line of this file holds memory at the peak.", "dim")
    line = Text.assemble((f"Line {mark.at.line} ", "bold"), margin.holdings(mark, report, look))
    return spread(line, Text(place, "dim"), width, look)


def pointer(report: DryRunReport, width: int, look: Look) -> Text:
    """What `a` shows, and the first of it that is not on screen already."""
    told = [n for n in report.notices if n.code not in ("memory-grows", "memory-creeps")]
    warnings = [notice for notice in told if notice.severity == "warning"]
    counts = [counted(len(warnings), "warning")] * (len(warnings) > 1)
    counts = counts or [counted(len(told) + len(report.assumptions), "note")]
    counts += [f"{len(report.diverted):,} kept from your files"] * bool(report.diverted)
    line = Text.assemble(("a", "bold"), (f" {', '.join(counts)}  ", "dim"))
    if warnings:
        line += Text.assemble(("Warning: ", f"bold {DOUBTFUL}"), warnings[0].message)
    return cut(line, width, look)


def notes(report: DryRunReport) -> RenderableType:
    guessed = pairs((dry_run.place(at), at.text) for at in report.guessed)
    title = Text("Branches decided by a placeholder", "bold")
    return spaced(
        [
            dry_run.job_line(report),
            flags_as_fields(notice.message for notice in report.notices),
            dry_run.diverted_list(report, everything=True),
            Group(title, guessed) if report.guessed else None,
            estimate.explanation(report),
            printed(report.output),
        ]
    )
