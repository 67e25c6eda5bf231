"""The `dry-run` command."""

from typing import Any

import click

from ..api.dry_running import dry_run
from ..core.units import parse_size
from ..schema.dry_run import DryRunRequest
from .output import Output, format_options
from .paths import PATH
from .running_code import LOADER_BATCHES, WithScriptArguments, running_code

_HELP = """Run a training script without a GPU, and say what it will need.

SCRIPT runs as it is, with ARGS, on tensors that hold no data. This runs your code, and is no
sandbox: saves and trackers are switched off, and its writes are kept from your files.

\b
Examples:
  gpuplan dry-run train.py --gpu rtx-4090 -- --batch-size 64
  gpuplan dry-run train.py --gpu t4 --loader-batches 3 --ci
"""


def _options() -> list[click.Parameter]:
    def option(names: str, metavar: str, help: str, **settings: Any) -> click.Option:
        return click.Option(names.split(), metavar=metavar, help=help, **settings)

    def switch(name: str, help: str) -> click.Option:
        return click.Option([name], is_flag=True, help=help)

    return [
        click.Argument(["script"], type=PATH),
        click.Argument(["args"], nargs=-1, metavar="[-- ARGS]"),
        option("--gpu", "NAME", "Such as t4 or 'RTX 4090'; local; or a saved card."),
        option("--steps", "N", "Stop after N optimizer steps. Default: a few.", type=int),
        option("--loader-batches", "N", LOADER_BATCHES, type=int),
        option("--timeout timeout_seconds", "SECONDS", "The time limit. Default: 300.", type=float),
        option("--python", "PATH", "The Python, or environment, to run the script in.", type=PATH),
        option("--budget", "SIZE", "Exit 1 if the top of the range is over SIZE."),
        switch("--ci", "Exit 1 unless the verdict is `fits`."),
        switch("--expandable-segments", "Set the allocator's expandable_segments:True."),
        switch("--details", "Print every line and module, and the script's last output."),
    ]


def _run(output: Output, /, *, details: bool, budget: str | None, **given: Any) -> int:
    given["budget_bytes"] = None if budget is None else parse_size(budget)
    request = DryRunRequest(**{name: value for name, value in given.items() if value is not None})
    with running_code(request.script):
        report = dry_run(request, progress=output.progress)
    output.answer(report, details=details)
    return 0 if all(gate.passed for gate in report.gates) else 1


def command(name: str) -> click.Command:
    built = WithScriptArguments(name, params=_options(), callback=click.pass_obj(_run), help=_HELP)
    return format_options(built)
