"""The `settings` command, with `set` and `unset`."""

import contextlib
import os

import click

from ..core.errors import InputError, MissingError
from ..schema.settings import MEANINGS
from ..store import settings as stored
from .output import Output, format_options
from .paths import PATH
from .spellings import gpu_name

_key = click.argument(
    "key", shell_complete=lambda ctx, param, typed: [k for k in MEANINGS if k.startswith(typed)]
)


@click.group("settings", invoke_without_command=True)
@format_options
@click.pass_context
def settings(ctx: click.Context) -> None:
    """Show your defaults and the file that holds them. A flag always wins over them.

    \b
    Examples:
      gpuplan settings set gpu rtx-4090
      gpuplan settings set models_dirs ~/ComfyUI/models
      gpuplan settings unset gpu
    """
    if ctx.invoked_subcommand is None:
        ctx.obj.answer(stored.load())


def _refuse_absent(name: str, value: object) -> None:
    """A slip is cheaper to learn of now than in every later command."""
    if name == "gpu":
        from ..cards.naming import find_target

        with contextlib.suppress(MissingError):  # `local`, set where no GPU answers just now
            find_target(str(value))
    elif name == "python":
        from ..jobs.pythons import candidates

        candidates(str(value))
    elif isinstance(value, tuple):
        for path in value:
            if not os.path.exists(path):
                raise InputError("not-found", f"There is no {path}.", "Nothing was changed.")


def _change(output: Output, name: str, value: object | None) -> None:
    stored.change(name, value)
    try:
        output.answer(stored.load())
    except InputError as error:
        error.message = f"{name} was changed, but another setting is wrong. {error.message}"
        raise


@settings.command("set")
@_key
@click.argument("values", nargs=-1, required=True, metavar="VALUE...", type=PATH)
@format_options
@click.pass_obj
def set_(output: Output, key: str, values: tuple[str, ...]) -> None:
    """Set one default. Your comments and the other lines stay."""
    name = stored.known_name(key)
    if name == "gpu":
        values = (gpu_name(" ".join(values)),)
    value = stored.typed_value(name, values)
    _refuse_absent(name, value)
    _change(output, name, value)


@settings.command("unset")
@_key
@format_options
@click.pass_obj
def unset(output: Output, key: str) -> None:
    """Remove one default."""
    _change(output, stored.known_name(key), None)


def command(name: str) -> click.Command:
    return settings
