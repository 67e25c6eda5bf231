"""The `prices` command, with `list`, `refresh` and `template`."""

from typing import Any

import click

from ..api import prices as api
from ..prices import user_file
from ..schema.common import Verbatim
from ..schema.prices import PricesRequest, PriceTemplate, RefreshRequest
from .defaults import with_settings
from .output import Output, format_options
from .paths import PATH

_files_option = click.option(
    "--prices",
    "files",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="Check a CSV file of your own, and list its prices too. Can be repeated.",
)


@click.group("prices", invoke_without_command=True)
@_files_option
@format_options
@click.pass_context
def prices(ctx: click.Context, files: tuple[str, ...]) -> None:
    """List the GPU prices that plans use, refresh them, or add your own.

    \b
    Examples:
      gpuplan prices
      gpuplan prices refresh --provider runpod
      gpuplan prices template > quotes.csv
      gpuplan prices --prices quotes.csv
    """
    output: Output = ctx.obj
    if ctx.invoked_subcommand is None:
        output.answer(api.list_prices(PricesRequest(files=files)))
    elif ctx.invoked_subcommand != "list":
        output.command = f"prices-{ctx.invoked_subcommand}"
        if files:
            ctx.fail(f"--prices does not go with `{ctx.invoked_subcommand}`.")


@click.command("list")
@_files_option
@format_options
@click.pass_context
def list_prices(ctx: click.Context, files: tuple[str, ...]) -> None:
    """Show each provider's prices and their age, and each card's lowest price."""
    earlier = ctx.parent.params["files"] if ctx.parent else ()
    ctx.obj.answer(api.list_prices(PricesRequest(files=(*earlier, *files))))


prices.add_command(with_settings(list_prices, "prices"))


@prices.command("refresh")
@click.option(
    "--provider",
    "providers",
    multiple=True,
    metavar="NAME",
    help="Refresh only this provider. Can be repeated.",
)
@click.option("--gpuhunt-url", metavar="URL", help="A copy of gpuhunt's files.")
@click.option("--skypilot-url", metavar="URL", help="A copy of SkyPilot's catalogues.")
@click.option("--skypilot-mirror-url", metavar="URL", help="A second copy, tried after the first.")
@click.option(
    "--timeout",
    "timeout_seconds",
    type=float,
    default=RefreshRequest().timeout_seconds,
    show_default=True,
    metavar="SECONDS",
    help="The limit for each download.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Accept a catalogue that is much smaller, older or differently priced than the last, "
    "and replace prices stored by a newer gpuplan.",
)
@format_options
@click.pass_obj
def refresh(output: Output, /, **settings: Any) -> None:
    """Download current prices from gpuhunt's and SkyPilot's public catalogues.

    A provider whose download fails or looks wrong keeps its old prices. The addresses can also be
    set with GPUPLAN_GPUHUNT_URL, GPUPLAN_SKYPILOT_URL and GPUPLAN_SKYPILOT_MIRROR_URL. Once any is
    given, the public ones are not used.
    """
    output.answer(api.refresh_prices(RefreshRequest(**settings), progress=output.progress))


@prices.command("template")
@format_options
@click.pass_obj
def template(output: Output) -> None:
    """Print a CSV file to fill with your own prices and GPUs."""
    starter = PriceTemplate(csv=user_file.TEMPLATE, user_file=str(user_file.standing_path()))
    output.answer(Verbatim(text=starter.csv) if output.front_end else starter)


def command(name: str) -> click.Command:
    return prices
