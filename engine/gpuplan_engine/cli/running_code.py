"""What the commands that run a user's script share."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from ..core.errors import GpuplanError
from ..core.text import clean
from ..dry_run.printed import script_output

LOADER_BATCHES = "End each loader after N batches, so that validation is reached."


class WithScriptArguments(click.Command):
    """Says where a flag goes that is the script's and not ours."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        names_script = any(arg.lower().rstrip("\"'").endswith(".py") for arg in args)
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if not names_script:
                raise
            words = f"{error.format_message().rstrip('.')}. The script's own flags go after `--`."
            raise click.UsageError(words.replace("?.", "?"), ctx) from error


@contextmanager
def running_code(script: str) -> Iterator[None]:
    """Says so on stderr, where the end of the script's output also goes if it fails."""
    click.echo(f"Running your code: {clean(script)}. A dry run is no sandbox.", err=True)
    try:
        yield
    except GpuplanError as error:
        if lines := script_output(error):
            click.echo("\nThe script's last output:", err=True)
            click.echo("".join(f"  {line}\n" for line in lines), err=True)
        raise
