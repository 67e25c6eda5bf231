"""A patch's effect on memory, in words and bars."""

import shlex

from rich.console import Group, RenderableType
from rich.text import Text

from gpuplan_engine.core.text import counted
from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.dry_run import DryRunReport, PatchEffect

from ....present import dry_run, estimate
from ....present.bars import stack
from ....present.blocks import notice_label, pairs, spaced
from ....present.look import BAD, DOUBTFUL, GOOD, TENSORS, Look
from .fitting import keys, spread
from .marks import GREY, badge

_FIGURES = 44  # the cells of a row that are not bars


def _rate(report: DryRunReport) -> int:
    return report.growth.bytes_per_step if report.growth else 0


def _headline(effect: PatchEffect, look: Look) -> Text:
    peak, growth = effect.peak_saved_bytes, effect.growth_saved_bytes_per_step
    share = abs(peak) / max(effect.before.peak_allocated_bytes, 1)
    change = f"{format_size(abs(peak))} {'less' if peak > 0 else 'more'} at the peak"
    change += f" ({share:.0%})" if share >= 0.005 else " (under 1%)"
    said = [change if peak else "the same peak"]
    if growth:
        gone = "no more growth" if not _rate(effect.after) else "slower growth"
        said.append(gone if growth > 0 else "more growth")
    better, worse = max(peak, growth or 0) > 0, min(peak, growth or 0) < 0
    word, colour = {
        (True, False): ("SAVES", GOOD),
        (True, True): ("MIXED", DOUBTFUL),
        (False, True): ("COSTS", BAD),
        (False, False): ("NO SAVING", GREY),
    }[better, worse]
    if any(notice.code == "runs-differ" for notice in effect.notices):
        word, colour = "RUNS DIFFER", DOUBTFUL
    return Text.assemble(badge(word, colour, look), (f" {', '.join(said)}", "bold"))


def _bars(effect: PatchEffect, width: int, look: Look) -> list[Text]:
    sides = {"Before": effect.before, "After": effect.after}
    top = max(side.peak_allocated_bytes for side in sides.values()) or 1
    fastest = max(map(_rate, sides.values())) or 1
    room = max(width - _FIGURES, 9)
    cells, growth_cells = room - room // 3, room // 3

    def row(name: str, report: DryRunReport) -> Text:
        peak, rate = stack(report.breakdown, TENSORS, top / cells, look), _rate(report)
        rise = ("█" if look.blocks else "+") * -(-rate * growth_cells // fastest)
        grows = f" {format_size(rate)} a step" if rate else "none"
        return Text.assemble(
            (name.ljust(7), "dim"),
            peak,
            (f" {format_size(report.peak_allocated_bytes)}".ljust(cells - len(peak) + 11), "bold"),
            ("growth ", "dim"),
            (rise, DOUBTFUL),
            grows if report.growth_checked else "- too few steps to tell",
        )

    return [row(name, report) for name, report in sides.items()]


def _scope(effect: PatchEffect, notices: set[Notice], width: int, look: Look) -> Text:
    """An edit in code that was not reached saves nothing here, whatever it saves in a real run."""
    before = effect.before
    card = f" on {before.gpu.name}" if before.gpu else ""
    said = Text(
        f"{counted(before.steps, 'step')}{' and validation' * before.validated}{card}", "dim"
    )
    if any(notice.code == "validation-not-reached" for notice in notices):
        said = Text("No validation ran, so edits there do not show: set Cut loaders.", DOUBTFUL)
    elif before.args:
        said.append(f", with {shlex.join(before.args)}")
    return spread(said, keys(("A", "settings")), width, look)


def glance(effect: PatchEffect, width: int, look: Look) -> list[Text]:
    notices = {*effect.notices, *effect.before.notices, *effect.after.notices}
    count = len({n.code for n in notices if n.severity == "warning"} - {"memory-grows"})
    more = keys(("M", counted(count, "warning") if count else "more"))
    top = spread(_headline(effect, look), more, width, look)
    return [top, *_bars(effect, width, look), _scope(effect, notices, width, look)]


def whole(effect: PatchEffect, width: int, look: Look) -> RenderableType:
    def side(name: str, report: DryRunReport) -> RenderableType:
        card = f", on {report.gpu.name}" if report.gpu else ""
        top = Group(
            Text(name + card, "bold underline"),
            dry_run.job_line(report),
            estimate.headline(report, look),
            estimate.range_line(report),
        )
        growth = dry_run.growth_table(report, width, look, everything=True)
        alerts = estimate.alerts(report)
        return spaced([top, growth, pairs(alerts) if alerts else None])

    method = Text("The peak is memory allocated. A gain in speed does not show here.", "dim")
    said = pairs((notice_label(n), n.message) for n in effect.notices) if effect.notices else None
    top = Group(_headline(effect, look), *_bars(effect, width, look), method)
    return spaced([top, said, side("Before", effect.before), side("After", effect.after)])
