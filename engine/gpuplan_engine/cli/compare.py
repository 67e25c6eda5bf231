"""`compare`: two cards, two saved results, or two commands."""

from typing import Any

import click

from ..api import comparing as api
from ..api.cards import compare as compare_cards
from ..core.paths import typed_path
from ..schema.cards import CompareRequest
from ..schema.measuring import TOLERANCE, ResultsRequest, RunsRequest
from .agent_stopping import stopping_on_hangup
from .output import Output, format_options
from .paths import PATH

_JUDGING = ("metric", "tolerance", "gate", "strict", "save")
_ONLY_RUNS = ("higher_is_better", "runs", "warmup", "timeout_seconds", "max_seconds")
_TAKES = {
    "cards": ("python",),
    "saved results": (*_JUDGING, "drift"),
    "commands": (*_JUDGING, *_ONLY_RUNS),
}


class Percent(click.ParamType):  # type: ignore[type-arg]  # generic only in recent releases
    name = "percent"

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            return float(value.strip().removesuffix("%").replace(",", ".")) / 100
        except ValueError:
            self.fail(f"'{value}' is not a percentage, such as 5 or 2.5%.", param, ctx)


def _check_flags(ctx: click.Context, mode: str, given: dict[str, Any]) -> None:
    for option in ctx.command.params:
        if option.name in given and option.name not in _TAKES[mode]:
            flag = "/".join(option.opts[:1] + option.secondary_opts)
            more = " Add --run to time two commands." * (option.name in _ONLY_RUNS)
            ctx.fail(f"{flag} does not apply to {mode}.{more}")


@click.command()
@click.argument("left")
@click.argument("right", required=False)
@click.option("--run", is_flag=True, help="LEFT and RIGHT are shell commands: run them in turn.")
@click.option(
    "--metric",
    metavar="NAME",
    help="What the commands print, as NAME=1.2, NAME: 1.2 or JSON. Default: wall time. "
    "For results, part of the names to keep.",
)
@click.option(
    "--higher-is-better/--lower-is-better", default=None, help="Default: by the metric's name."
)
@click.option("--runs", type=int, help="Runs of each. Default: 10 to 60, until there is a verdict.")
@click.option("--warmup", type=int, help="Runs of each that do not count. Default: 1.")
@click.option(
    "--timeout", "timeout_seconds", type=float, metavar="SECONDS", help="For a run. Default: 600."
)
@click.option(
    "--max-time",
    "max_seconds",
    type=float,
    metavar="SECONDS",
    help="Stop undecided after this long, once each has run 6 times. Default: 300.",
)
@click.option("--tolerance", type=Percent(), help="A change within this is none. Default: 3.")
@click.option(
    "--drift", type=Percent(), help="How far two saved runs may differ by chance. Default: 100."
)
@click.option(
    "--ci",
    "--fail-on-regression",
    "gate",
    is_flag=True,
    default=None,
    help="Exit 1 on a regression. Cannot-tell passes.",
)
@click.option(
    "--strict", is_flag=True, default=None, help="Exit 1 unless a regression is ruled out."
)
@click.option("--save", is_flag=True, default=None, help="Keep the comparison in the history.")
@click.option(
    "--details", is_flag=True, help="Show every row of cards, and every metric's samples."
)
@click.option(
    "--python", type=PATH, metavar="PATH", help="The environment whose torch `local` describes."
)
@format_options
@click.pass_context
def compare(
    ctx: click.Context, /, left: str, right: str | None, run: bool, details: bool, **flags: Any
) -> None:
    """Compare two commands, saved results or cards.

    LEFT is before and RIGHT is after. A result is a JSON file of ours or gpuboost's, or a folder
    of repeats. A card is a file, a .vramcard, a saved name, or local, the default for RIGHT.

    \b
    Examples:
      gpuplan compare --run "python old.py" "python new.py"
      gpuplan compare before.json after.json --ci
      gpuplan compare desk
    """
    out: Output = ctx.obj
    given = {name: value for name, value in flags.items() if value is not None}
    if run and right is None:
        ctx.fail("--run takes two commands, each in quotes.")
    right = "local" if right is None else right
    if not run:
        left, right = typed_path(left), typed_path(right)
    mode = "commands" if run else "saved results" if api.are_results(left, right) else "cards"
    if mode == "cards":
        request = CompareRequest(left=left, right=right, python=given.get("python"))
        cards = compare_cards(request, progress=out.progress)  # first, as it names a bad file
        _check_flags(ctx, mode, given)
        out.answer(cards, details=details)
        return
    _check_flags(ctx, mode, given)
    gate, strict, save = (given.pop(name, False) for name in ("gate", "strict", "save"))
    if run:
        if strict:
            given["threshold"] = 1 / (1 + abs(given.get("tolerance", TOLERANCE)))
        with stopping_on_hangup():
            runs = RunsRequest(before=left, after=right, **given)
            report = api.compare_runs(runs, progress=out.progress)
    else:
        report = api.compare_results(ResultsRequest(before=left, after=right, **given))
    if gate or strict:
        report = api.gated(report, strict=strict)
    if save:
        report = api.save_comparison(report)
    out.answer(report, details=details)
    ctx.exit(1 if report.gate and not report.gate.passed else 0)


def command(name: str) -> click.Command:
    return compare
