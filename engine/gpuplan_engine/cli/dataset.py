"""The `dataset` commands."""

from typing import Any

import click

from ..api import datasets as api
from ..schema.learning import DatasetRequest
from .output import Command, Output, format_options
from .paths import NEW_PATH, PATH


def data_options(command: Command) -> Command:
    """Their names are those of `DatasetRequest`."""
    command = click.option("--demos", is_flag=True, help="Take in the history's demo runs.")(
        format_options(command)
    )
    command = click.option(
        "--history/--no-history",
        default=None,
        help="Read the history. Default: only if no FILE is named.",
    )(command)
    return click.argument("files", type=PATH, nargs=-1, metavar="[FILE]...")(command)


@click.group("dataset", invoke_without_command=True)
@format_options
@click.pass_context
def dataset(ctx: click.Context) -> None:
    """What fixes did in past runs, with no source text or paths. Alone, it sums up the history.

    FILE is a dataset, or gpuboost's pairs.json.

    \b
    Examples:
      gpuplan dataset collect pairs.json --history -o outcomes.json
      gpuplan dataset split outcomes.json -o parts
    """
    if ctx.invoked_subcommand is None:
        ctx.obj.answer(api.collect_dataset(DatasetRequest()))


@dataset.command("collect")
@click.option(
    "-o", "--output", "path", type=NEW_PATH, metavar="FILE", help="Write the rows to a new file."
)
@data_options
@click.pass_obj
def collect(output: Output, /, path: str | None, **data: Any) -> None:
    """Gather outcomes, without duplicates."""
    output.answer(api.collect_dataset(DatasetRequest(**data), path))


@dataset.command("summary")
@click.option("--details", is_flag=True, help="Show every set of rules.")
@data_options
@click.pass_obj
def summary(output: Output, /, details: bool, **data: Any) -> None:
    """Count outcomes by verdict, rule and device."""
    output.answer(api.collect_dataset(DatasetRequest(**data)), details=details)


@dataset.command("split")
@click.option(
    "-o",
    "--output",
    "path",
    type=NEW_PATH,
    metavar="DIR",
    help="Write train.json and test.json here.",
)
@click.option("--test-share", default=0.2, show_default=True, help="Of the workloads, roughly.")
@click.option("--seed", default=0, show_default=True, help="Another seed gives another split.")
@data_options
@click.pass_obj
def split(output: Output, /, path: str | None, test_share: float, seed: int, **data: Any) -> None:
    """Split by workload, so that no script is on both sides."""
    output.answer(api.split_dataset(DatasetRequest(**data), path, test_share=test_share, seed=seed))


def command(name: str) -> click.Command:
    return dataset
