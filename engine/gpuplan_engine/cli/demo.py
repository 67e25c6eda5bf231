"""The `demo` command."""

import click

from ..api import demos
from ..schema.demo import DemoRequest
from .agent_stopping import stopping_on_hangup
from .output import Output, format_options
from .paths import PATH


@click.command("demo")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--python", type=PATH, metavar="PATH", help="A Python that has torch, or its environment."
)
@click.option("--runs", type=int, metavar="N", help="Runs of each version.")
@click.option("--save", is_flag=True, help="Keep the results in the history, marked as demos.")
@click.option("--details", is_flag=True, help="Also show the diffs.")
@format_options
@click.pass_context
def demo(
    ctx: click.Context,
    names: tuple[str, ...],
    python: str | None,
    runs: int | None,
    save: bool,
    details: bool,
) -> int:
    """Analyse, patch and measure a bundled workload, on a temporary copy.

    With no NAME, or `list`, it lists them. `all` runs each in turn. Exits with 1 if one fails.

    \b
    Example:
      gpuplan demo transformer
    """
    output: Output = ctx.obj
    if names in ((), ("list",)):
        if save or runs is not None:
            ctx.fail("Name a demo to run, or `all`.")
        output.answer(demos.list_demos())
        return 0
    asked = names[1:] if names[0] == "run" and names[1:] else names
    request = DemoRequest(names=asked, python=python, runs=runs, save=save)
    with stopping_on_hangup():
        report = demos.run_demos(request, progress=output.progress)
    output.answer(report, details=details)
    return 0 if all(result.measurement for result in report.results) else 1


def command(name: str) -> click.Command:
    return demo
