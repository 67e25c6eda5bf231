"""Advice as rows with bars, and each option's cost and code."""

from collections.abc import Collection

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from gpuplan_engine.core.units import GIB, MIB, format_size
from gpuplan_engine.schema.estimate import EstimateReport
from gpuplan_engine.schema.what_if import Advice, Option

from .look import Look
from .outcomes import NEUTRAL, bar, limit_name, limit_of, mark

TO_FIT, ALONE = "Least invasive ways to fit", "Each change alone"
_SAVING = 11


def saving(size: int) -> str:
    return "same" if abs(size) < MIB else ("-" if size > 0 else "+") + format_size(abs(size))


def row(option: Option, report: EstimateReport, width: int, look: Look) -> Text:
    """Bars share one scale: the job as asked. A long title takes lines of its own."""
    limit = limit_of(report)
    sign, colour = mark(option, look) if limit else (" ", NEUTRAL)
    name = max(min(28, width - 25), min(width // 3, 48))
    total = format_size(option.total_bytes).rjust(10) * (width >= 70)
    cells = width - name - len(total) - _SAVING - 3
    title = Text.assemble((f"{sign} ", colour), option.title)
    title.append(
        " " * (name - len(option.title)) if len(option.title) <= name else "\n  " + " " * name
    )
    scale = max(report.total_bytes, (limit or 0) * 1.08)
    return Text.assemble(
        title,
        " ",
        bar(option.total_bytes, colour, scale, limit, max(cells, 3), look),
        total,
        (
            saving(option.saving_bytes).rjust(_SAVING),
            "bold" if option.saving_bytes >= MIB else "dim",
        ),
    )


def saves(option: Option) -> bool:
    return max(option.saving_bytes, option.tensor_saving_bytes) >= MIB


def heading(option: Option) -> Text:
    return Text.assemble((option.title, "bold"), (f"  {option.flags}", "dim"))


def details(option: Option, without: Collection[str] = ()) -> Text:
    """`without` has the costs that were told already."""
    lines = []
    for cost, code in zip(option.costs, option.code, strict=True):
        lines += [Text(cost)] * (cost not in without) + [Text(code, f"bold {NEUTRAL}")]
    return Text("\n").join(lines + [Text(note, "dim") for note in _hidden_saving(option)])


def _hidden_saving(option: Option) -> list[str]:
    """Where cached blocks make the total a poor guide to the change."""
    tensors, total = option.tensor_saving_bytes, option.saving_bytes
    if tensors < GIB / 4 or total > tensors / 2:
        return []
    return [f"Its tensors take {format_size(tensors)} less; cached blocks make up the difference."]


def nothing_fits(report: EstimateReport) -> Text:
    return Text(
        f"None of the combinations tried fits {limit_name(report)}. Try a shorter length, a "
        "larger card, or several GPUs with fsdp."
    )


def lora_saving(report: EstimateReport) -> str | None:
    if (full := report.full_fine_tuning) is None:
        return None
    share = -full.saving_bytes / full.total_bytes
    change = (
        f"saves {format_size(-full.saving_bytes)} ({share:.0%})" if share > 0 else "saves nothing"
    )
    return f"LoRA {change}: full fine-tuning takes {format_size(full.total_bytes)}."


def _indented(text: Text) -> Padding:
    return Padding(text, (0, 0, 0, 2))


def whole(advice: Advice, report: EstimateReport, width: int, look: Look) -> Group:
    parts: list[RenderableType] = []
    told: set[str] = set()
    if advice.combinations:
        parts.append(Text(TO_FIT, "bold"))
        for option in advice.combinations:
            parts += [row(option, report, width, look), _indented(Text(option.flags, "dim"))]
            parts += [_indented(details(option, without=told)), Text()]
            told.update(option.costs)
    elif advice.needed:
        parts += [nothing_fits(report), Text()]
    parts.append(Text(ALONE, "bold"))
    parts += [row(option, report, width, look) for option in advice.options]
    parts += [_indented(Text(f"{o.title}: {o.reason}", "dim")) for o in advice.unavailable]
    explained = {change for option in advice.combinations for change in option.changes}
    for option in advice.options:
        if saves(option) and option.changes[0] not in explained:
            parts += [Text(), heading(option), _indented(details(option))]
    return Group(*parts)
