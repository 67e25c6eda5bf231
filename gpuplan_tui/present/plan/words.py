"""A plan's job, its three picks and the details of one option."""

from rich.console import Group
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import format_count, format_duration, format_size, format_usd
from gpuplan_engine.schema.plan import DEFAULT_STEPS, PlanOption, PlanReport

from .. import speed
from ..blocks import VERDICTS, pairs
from ..look import BAD, DOUBTFUL, GOOD, Look
from ..outcomes import NEUTRAL

# Each pick's name, its sign with and without Unicode, and its colour.
PICKS = {
    "best_value": ("Best value", "★", "*", GOOD),
    "cheapest": ("Cheapest/h", "$", "$", NEUTRAL),
    "fastest": ("Fastest", "»", ">", "#9b7be0"),
}


def pick_sign(report: PlanReport, option: PlanOption, look: Look) -> tuple[str, str] | None:
    picks = (pick for key, pick in PICKS.items() if getattr(report, key) == option.id)
    return next(((look.sign(fancy, plain), colour) for _, fancy, plain, colour in picks), None)


def _short(name: str) -> str:
    return clean(name).replace(" Workstation", " WS")


def cards(option: PlanOption, look: Look) -> str:
    times, name = look.sign("×", "x"), _short(option.gpu)  # noqa: RUF001
    if option.instance_gpus < 1:
        return f"1/{round(1 / option.instance_gpus)} {name}"
    if option.gpus < option.instance_gpus:
        return f"{option.gpus} of {option.instance_gpus:g} {name}"
    return f"{option.gpus}{times} {name}" if option.gpus > 1 else name


def seller(option: PlanOption) -> str:
    return clean(option.provider or ("yours" if option.kind == "own" else "no offer"))


def between(low: str, high: str) -> str:
    (number, _, unit), same = low.partition(" "), high.partition(" ")[2]
    return f"{number if unit == same else low} to {high}"


def _steps(count: int) -> str:
    return f"{count:,} step{'s' * (count != 1)}"


def job_line(report: PlanReport) -> Text:
    job, size = report.request.job, report.size
    mode = "training" if job.training else "generation" if job.new_tokens else "inference"
    mode = ("QLoRA" if job.quant else "LoRA") if job.training and job.lora_rank else mode
    length = f" x {job.seq_len:,}" if job.seq_len else ""
    amount = f"{format_count(size.samples)} samples"
    amount = f"{format_count(size.tokens)} tokens" if size.tokens else amount
    if not (report.request.tokens or report.request.samples):
        amount = f"{_steps(report.request.steps or DEFAULT_STEPS)}, {amount}"
    return Text.assemble(
        (f"{report.architecture}, {format_count(report.parameters)}", "bold"),
        "; ",
        (mode, "bold"),
        f"; batch {job.batch_size:,}{length}{f' on {job.gpus:,} GPUs' * (job.gpus > 1)}; ",
        (amount, "bold"),
        "; at spot" * report.request.spot,
    )


def _nothing_picked(report: PlanReport) -> Text:
    if own := next((n.message for n in report.notices if n.code == "fits-own-gpu"), None):
        return Text.assemble((" FITS ", f"bold reverse {GOOD}"), " ", own)
    cause = next((n.message for n in report.notices if n.code == "no-offer-fits"), "")
    count = len(report.with_one_change)
    changed = f" {count} would fit after one change." * bool(count)
    return Text.assemble(
        (
            " NO PRICE " if cause.startswith("No price") else " NO OFFER FITS ",
            f"bold reverse {BAD}",
        ),
        " ",
        cause.removeprefix("No offer fits. "),
        changed,
    )


def _cheaper_after_a_change(report: PlanReport) -> Text | None:
    best = next((o.job_usd for o in report.options if o.id == report.best_value), None)
    priced = (
        option
        for option in report.with_one_change
        if option.job_usd is not None and option.verdict == "fits"
    )
    option = min(priced, key=lambda option: option.job_usd or 0, default=None)
    if not (option and option.change) or (best is not None and (option.job_usd or 0) >= best):
        return None
    return Text.assemble(
        (" + One change ", "bold reverse"),
        f" {format_usd(option.job_usd)} on {_short(option.gpu)}, {seller(option)}: ",
        (option.change.title, "bold"),
        no_wrap=True,
        overflow="ellipsis",
    )


def top(report: PlanReport, width: int, look: Look) -> Group:
    return Group(*filter(None, [_picks(report, width, look), _cheaper_after_a_change(report)]))


def _picks(report: PlanReport, width: int, look: Look) -> Table | Text:
    chosen = {option.id: option for option in report.options}
    if report.cheapest is None:
        return _nothing_picked(report)
    rows = []
    for key, (name, fancy, plain, colour) in PICKS.items():
        if (option := chosen.get(getattr(report, key))) is None:
            continue
        style = f"bold #ffffff on {colour}" if look.colour else "bold reverse"
        costs = between(format_usd(option.job_low_usd), format_usd(option.job_high_usd))
        times = between(*map(format_duration, (option.job_low_seconds, option.job_high_seconds)))
        ranges = f"{costs}; {times}" if width >= 120 else costs
        rows.append(
            [
                Text(f" {look.sign(fancy, plain)} {name:<10} ", style),
                Text(cards(option, look), "bold"),
                Text(seller(option)),
                Text(f"{format_usd(option.usd_per_hour)}/h"),
                Text(format_duration(option.job_seconds), "bold"),
                Text(format_usd(option.job_usd), "bold"),
                Text(ranges if option.job_usd is not None else "no speed known", "dim"),
            ]
        )
    needs = [max(row[column].cell_len for row in rows) for column in range(7)]
    gap = 2 if sum(needs) + 12 <= width else 1
    needs[1] = max(min(needs[1], width - 6 * gap - sum(needs) + needs[1]), min(needs[1], 14))
    grid = Table.grid(padding=(0, gap))
    columns = 7 if sum(needs) + 6 * gap <= width else 6
    for column, need in enumerate(needs[:columns]):
        side = "right" if column in (3, 4, 5) else "left"
        grid.add_column(no_wrap=True, max_width=need, justify=side)  # type: ignore[arg-type]
    for row in rows:
        grid.add_row(*row[:columns])
    return grid


def title(option: PlanOption, look: Look) -> Text:
    sign, word, colour = VERDICTS[option.verdict]
    word += " AFTER ONE CHANGE" * bool(option.change)
    badge = f" {sign} {word} " if look.unicode else f" {word} "
    how = f", {option.strategy}" if option.strategy else ""
    where = ", ".join(clean(part) for part in (option.instance, option.region) if part)
    return Text.assemble(
        (badge, f"bold #ffffff on {colour}" if look.colour else "bold reverse"),
        (f" {cards(option, look)}{how}", "bold"),
        f"  {seller(option)}",
        (f"  {where}", "dim"),
    )


def _memory(option: PlanOption) -> str:
    words = f"{format_size(option.total_bytes)} of {format_size(option.usable_bytes)}"
    high = option.total_high_bytes
    words = f"{words}, at most {format_size(high)}" if high else f"Over {words}"
    if option.max_batch_size is not None:
        about = "about " * (option.max_batch_method == "scaled" and option.max_batch_size > 1)
        words += f"; largest batch {about}{option.max_batch_size:,}" * bool(option.max_batch_size)
    if option.max_seq_len is not None:
        words += f"; longest {option.max_seq_len:,}"
    return words + " (closed form)" * (option.method == "formula")


def _price(option: PlanOption) -> str:
    if option.price_date is None:
        return "None: " + ("this is your own." if option.kind == "own" else "no offer is known.")
    prices = (
        ("", option.on_demand_usd_per_hour, option.on_demand_usd_per_day),
        ("spot ", option.spot_usd_per_hour, option.spot_usd_per_day),
    )
    parts = [
        f"{kind}{format_usd(hour)}/h, {format_usd(day)}/day"
        for kind, hour, day in prices
        if hour is not None
    ]
    return "; ".join([*parts, f"as of {option.price_date}"])


def _job(option: PlanOption) -> str:
    times = between(*map(format_duration, (option.job_low_seconds, option.job_high_seconds)))
    words = f"{format_duration(option.job_seconds)} ({times})"
    if option.job_usd is not None:
        costs = between(format_usd(option.job_low_usd), format_usd(option.job_high_usd))
        words = f"{format_usd(option.job_usd)} ({costs}), in {words}"
    return f"{words}; {_steps(option.job_steps)}"


def facts(option: PlanOption) -> list[tuple[Text | str, Text | str]]:
    """The weightiest first, as a small pane shows only a few."""
    rows: list[tuple[Text | str, Text | str]] = []
    if option.change:
        flags = (f"  {option.change.flags}", "dim")
        rows.append((Text("Change", f"bold {DOUBTFUL}"), Text.assemble(option.change.title, flags)))
    if option.reason:
        rows.append((Text("Why", f"bold {VERDICTS[option.verdict][2]}"), clean(option.reason)))
    if option.speed:
        rows += [("Job", Text(_job(option), "bold")), ("Speed", speed.summary(option.speed))]
    if option.total_bytes:
        rows.append(("Memory", _memory(option)))
    rows.append(("Price", _price(option)))
    if option.speed:
        rows.append(("Basis", speed.basis(option.speed)))
    rows += [("Cost", option.change.cost)] if option.change else []
    return rows + [("Note", note) for note in option.notes]


def everything(option: PlanOption, look: Look) -> Group:
    rows = facts(option)
    if option.usd_per_1000_steps is not None:
        rows.append(("Steps", f"{format_usd(option.usd_per_1000_steps)} for 1,000 of them"))
    rows += [("Assumed", words) for words in (option.speed.assumptions if option.speed else ())]
    more = {
        "Code": option.change.code if option.change else None,
        "Source": option.price_source and clean(option.price_source),
        "Check": option.command and clean(option.command),
        "Id": option.id,
    }
    rows += [(label, words) for label, words in more.items() if words]
    return Group(title(option, look), Text(), pairs(rows))


def left_out(report: PlanReport) -> str:
    causes = ", ".join(f"{count} ({cause})" for cause, count in report.left_out.items())
    return f"Offers left out: {causes}." if causes else ""
