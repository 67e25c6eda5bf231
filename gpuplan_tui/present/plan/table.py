"""Options as rows of one line each. Columns come in by rank as the width allows."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import format_duration, format_size, format_usd
from gpuplan_engine.schema.plan import PlanOption, PlanReport

from ..look import BAD, DOUBTFUL, GOOD, Look
from ..outcomes import NEUTRAL
from ..speed import rate
from .words import cards, pick_sign, seller

_GAP = 2
_BAR, _COST_BAR = 6, 12
_COLOURS = {"fits": GOOD, "tight": DOUBTFUL, "no": BAD}
_BASES = {"measured-card": "measured", "related-card": "related", "assumed": "assumed"}


@dataclass(frozen=True)
class _Column:
    """Rank 0 is always shown."""

    title: str
    rank: int
    cell: Callable[[PlanOption], str]
    left: bool = False
    widest: int = 28
    style: Callable[[PlanOption], str] = lambda option: ""


def _bar(share: float | None, cells: int, look: Look) -> str:
    if share is None:
        return " " * cells
    filled = min(max(round(share * cells), 1), cells)
    return look.sign("━", "=") * filled + " " * (cells - filled)


def _sharding(option: PlanOption) -> str:
    return "" if option.strategy in (None, "ddp") else f" {option.strategy}"


def _step(option: PlanOption) -> str:
    return format_duration(option.step_seconds)


def _throughput(option: PlanOption) -> str:
    value = option.tokens_per_second or option.samples_per_second
    return "-" if value is None else rate(value)


def _columns(options: Sequence[PlanOption], look: Look) -> Iterator[_Column]:
    def has(field: str) -> bool:
        return any(getattr(option, field) is not None for option in options)

    def memory(o: PlanOption) -> str:
        return "-" if o.memory_share is None else f"{o.memory_share:.0%}"

    def batch(o: PlanOption) -> str:
        if o.max_batch_size == 0 and o.verdict == "tight":
            return "tight"
        about = "~" * (o.max_batch_method == "scaled" and (o.max_batch_size or 0) > 1)
        return "-" if o.max_batch_size is None else f"{about}{o.max_batch_size:,}"

    def colour(o: PlanOption) -> str:
        return _COLOURS[o.verdict]

    def dim(o: PlanOption) -> str:
        return "dim"

    costs = sorted(option.job_usd for option in options if option.job_usd)
    full = costs[min(len(costs), 40) - 1] if costs else 1

    def cost_bar(o: PlanOption) -> str:
        bar = _bar(o.job_usd and o.job_usd / full, _COST_BAR, look)
        return bar[:-1] + look.sign("▶", ">") if (o.job_usd or 0) > full else bar

    timed, changed = has("speed"), has("change")
    yield _Column("GPU", 0, lambda o: cards(o, look) + _sharding(o), True, 24)
    yield _Column("Provider", 0, seller, True, 10)
    if changed:
        yield _Column("Change", 0, lambda o: o.change.title if o.change else "", True, 24)
    yield _Column("Instance", 9, lambda o: clean(o.instance or ""), True, 24, dim)
    yield _Column("Region", 13, lambda o: clean(o.region or ""), True, 16, dim)
    yield _Column("$/hour", 0, lambda o: format_usd(o.usd_per_hour))
    if any(o.spot_usd_per_hour not in (None, o.usd_per_hour) for o in options):
        yield _Column("Spot", 10, lambda o: format_usd(o.spot_usd_per_hour), style=dim)
    yield _Column("$/day", 11, lambda o: format_usd(o.usd_per_day), style=dim)
    yield _Column("Usable", 12 if timed else 1, lambda o: format_size(o.usable_bytes))
    if not timed:
        yield _Column("Needs", 1, lambda o: format_size(o.total_bytes))
    yield _Column("Mem", 1, memory, style=colour)
    yield _Column("", 7, lambda o: _bar(o.memory_share, _BAR, look), True, style=colour)
    yield _Column("Batch", 2, batch)
    if timed:
        unit = "Tokens/s" if has("tokens_per_second") else "Samples/s"
        yield _Column("Step", 6, _step)
        yield _Column(unit, 4, _throughput)
        yield _Column("$/1K steps", 11, lambda o: format_usd(o.usd_per_1000_steps), style=dim)
        yield _Column("Time", 0, lambda o: format_duration(o.job_seconds))
        yield _Column("Cost", 0, lambda o: format_usd(o.job_usd), style=lambda o: "bold")
        yield _Column("", 5, cost_bar, True, style=lambda o: GOOD if o.frontier else NEUTRAL)
        yield _Column(
            "Basis", 3, lambda o: _BASES[o.speed.basis] if o.speed else "", True, style=dim
        )
    elif has("reason"):
        yield _Column("Why", 3, lambda o: clean(o.reason or ""), True, 60, dim)


def sign(report: PlanReport, option: PlanOption, look: Look) -> tuple[str, str]:
    if picked := pick_sign(report, option, look):
        return picked
    if option.frontier:
        return look.sign("◆", "o"), GOOD
    signs = {"fits": " ", "tight": look.sign("▲", "~"), "no": look.sign("✗", "x")}
    return signs[option.verdict], _COLOURS[option.verdict]


class Rows:
    """The widths suit all of `options`, so that columns stand still as the rows scroll."""

    def __init__(
        self,
        report: PlanReport,
        options: Sequence[PlanOption],
        width: int,
        look: Look,
    ) -> None:
        self._report, self._look = report, look
        columns = list(_columns(options, look))
        needs = [
            min(max(map(cell_len, [c.title, *map(c.cell, options)])), c.widest) for c in columns
        ]
        ranked = sorted(range(len(columns)), key=lambda place: columns[place].rank)
        room, shown = width - 1, set()
        for place in ranked:
            if not columns[place].rank or needs[place] + _GAP <= room:
                shown.add(place)
                room -= needs[place] + _GAP
        while room < 0:  # names give way before figures do
            widest = max((place for place in shown if columns[place].left), key=needs.__getitem__)
            if needs[widest] <= 6:
                break
            needs[widest], room = needs[widest] - 1, room + 1
        self._shown = [(columns[place], needs[place]) for place in sorted(shown)]

    def _fitted(self, words: str, column: _Column, width: int) -> str:
        if cell_len(words) > width:
            return set_cell_size(words, width - 1) + self._look.sign("…", "~")
        return set_cell_size(words, width) if column.left else words.rjust(width)

    def header(self, sorted_by: str = "", arrow: str = "") -> Text:
        line = Text(" ", "dim")
        for column, width in self._shown:
            chosen = column.title == sorted_by != ""
            line.append(" " + self._fitted(column.title, column, width), "not dim bold" * chosen)
            line.append(arrow if chosen else " ", "not dim bold")
        return line

    def row(self, option: PlanOption, *, selected: bool = False) -> Text:
        line = Text.assemble(sign(self._report, option, self._look))
        for column, width in self._shown:
            style = column.style(option)
            if selected and column.title:
                style = "bold reverse" if column.title in ("GPU", "Provider") else "bold"
            line.append(f" {self._fitted(column.cell(option), column, width)} ", style)
        line.rstrip()
        return line


# Each order's column, and what it sorts on. Unknown comes last either way.
ORDERS: dict[str, Callable[[PlanOption], float | None]] = {
    "Cost": lambda option: option.job_usd,
    "$/hour": lambda option: option.usd_per_hour,
    "Time": lambda option: option.job_seconds,
    "Mem": lambda option: option.memory_share,
    "Batch": lambda option: option.max_batch_size,
}


def in_order(options: Sequence[PlanOption], by: str, *, reverse: bool = False) -> list[PlanOption]:
    def key(option: PlanOption) -> float:
        value = ORDERS[by](option)
        return math.inf if value is None else -value if reverse else value

    return sorted(options, key=key)


def matches(option: PlanOption, typed: str) -> bool:
    """Every word is in the row, or with a leading minus is not."""
    fields = (option.gpu, seller(option), option.instance, option.region, option.strategy)
    more = (
        f"{option.gpus}x",
        option.verdict,
        option.change.title if option.change else None,
        *option.notes,
    )
    text = " ".join(filter(None, (*fields, *more))).lower()
    return all(
        word[1:] not in text if word[0] == "-" and word[1:] else word in text
        for word in typed.lower().split()
    )
