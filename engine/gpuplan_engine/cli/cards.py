"""`save-card`, `validate` and `bundle`."""

from typing import Any

import click

from ..api import cards as api
from ..schema.cards import BundleRequest, SaveCardRequest, ValidateRequest
from .output import Output, format_options
from .paths import NEW_PATH, PATH

_python_option = click.option(
    "--python", type=PATH, metavar="PATH", help="The environment whose torch is described."
)


@click.command("save-card")
@click.argument("name", required=False)
@click.option(
    "-o",
    "--output",
    type=NEW_PATH,
    metavar="FILE",
    help="Write this file, in place of a saved name.",
)
@click.option("--force", is_flag=True, help="Replace a card that is there.")
@_python_option
@format_options
@click.pass_obj
def save_card(out: Output, /, **given: Any) -> None:
    """Save this machine's GPUs and software as a card.

    The card is then a target: --gpu NAME. The default NAME is system.

    \b
    Examples:
      gpuplan save-card desk
      gpuplan save-card -o desk.card.json
    """
    out.answer(api.save_card(SaveCardRequest(**given), progress=out.progress))


@click.command()
@click.argument("card", type=PATH)
@format_options
@click.pass_context
def validate(ctx: click.Context, card: str) -> None:
    """Check a card or a .vramcard. Exits 1 if it is invalid.

    CARD is a file, or a saved card's name.

    \b
    Examples:
      gpuplan validate desk
      gpuplan validate desk.card.json
    """
    report = api.validate(ValidateRequest(card=card))
    ctx.obj.answer(report)
    ctx.exit(0 if report.valid else 1)


@click.command()
@click.option(
    "-o", "--output", type=NEW_PATH, metavar="FILE", help="Default: gpuplan-bundle-DATE.zip."
)
@click.option(
    "--card", type=PATH, metavar="CARD", help="This card, in place of a new one of this machine."
)
@click.option(
    "--profiles-dir", type=PATH, metavar="DIR", help="Workflow profiles. Default: ./profiles."
)
@_python_option
@format_options
@click.pass_obj
def bundle(out: Output, /, **given: Any) -> None:
    """Zip a card to share, with names and addresses masked.

    The zip also holds the card's validation, workflow profiles and a manifest. Nothing is sent.

    \b
    Examples:
      gpuplan bundle
      gpuplan bundle --card desk -o desk.zip
    """
    out.answer(api.bundle(BundleRequest(**given), progress=out.progress))


def command(name: str) -> click.Command:
    made: dict[str, click.Command] = {
        "save-card": save_card,
        "validate": validate,
        "bundle": bundle,
    }
    return made[name]
