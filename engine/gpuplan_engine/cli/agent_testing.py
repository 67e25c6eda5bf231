"""The flags of a test command, and the commands that take words in quotes."""

from collections.abc import Callable

import click

from ..schema.agent import TEST_SECONDS
from .output import Command
from .paths import PATH


class TakesText(click.Command):
    """Words that are left over are nearly always those of a phrase or a command without quotes."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.allow_extra_args = True
        if (left := super().parse_args(ctx, args)) and not ctx.resilient_parsing:
            ctx.fail(
                f"Got an unexpected extra argument ({' '.join(left)}). A phrase or a command of "
                "several words needs quotes, and over ssh a second pair."
            )
        return left


def _one_command(ctx: click.Context, option: click.Parameter, given: tuple[str, ...]) -> str | None:
    if len(given) > 1:
        ctx.fail("Give one test command. Join several with &&.")
    return given[0] if given else None


def testing_options(*other_names: str) -> Callable[[Command], Command]:
    options = (
        click.option(
            "--test",
            *other_names,
            "test",
            metavar="CMD",
            multiple=True,
            callback=_one_command,
            help="A shell command that must exit with 0.",
        ),
        click.option(
            "--cwd", "folder", type=PATH, metavar="DIR", help="Where it runs. Default: here."
        ),
        click.option(
            "--timeout",
            "timeout_seconds",
            type=float,
            default=TEST_SECONDS,
            show_default=True,
            metavar="SECONDS",
            help="Then it is killed, with all that it started, and has failed.",
        ),
        click.option(
            "--keep-output",
            "--include-raw-artifacts",
            "keep_output",
            is_flag=True,
            help="Store and report its last 200 lines.",
        ),
    )

    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add
