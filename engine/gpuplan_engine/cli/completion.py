"""The `completion` command, and what a shell is offered for each flag's value."""

import re
from collections.abc import Callable

import click
from click.shell_completion import CompletionItem, get_completion_class

from ..core.errors import MissingError
from ..schema.common import Verbatim
from .output import Output, format_options
from .table import COMPLETE_VARIABLE

SHELLS = ("bash", "zsh", "fish", "powershell")
_CHOICES = re.compile(r"\[?([\w.-]+(?:\|[\w.-]+)+)\]?")


def _gpu_names() -> list[str]:
    """Only words that need no quoting."""
    from ..cards.naming import saved_names
    from ..catalog.gpus import all_gpus

    known = (name for gpu in all_gpus() for name in (gpu.name, *gpu.aliases))
    names = ["local", *saved_names(), *(name.lower().replace(" ", "-") for name in known)]
    return [name for name in dict.fromkeys(names) if re.fullmatch(r"[\w.-]+", name)]


def _words(param: click.Parameter) -> Callable[[], list[str]] | None:
    from ..schema.estimate import OPTIMIZERS, TASKS

    if listed := _CHOICES.fullmatch(param.metavar or ""):
        return lambda: [word for word in listed[1].split("|") if not word.isupper()]
    if (param.name, param.metavar) == ("gpu", "NAME"):
        return _gpu_names
    named = {"optimizer": OPTIMIZERS, "task": TASKS}.get(param.name or "")
    return (lambda: [*named]) if named else None


def _offer(param: click.Parameter) -> None:
    own, words = param.shell_complete, _words(param)
    is_path = isinstance(param, click.Argument) or re.search("FILE|PATH", param.metavar or "")

    def complete(ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        if words and not re.search(r"[/\\~]", incomplete):
            return [CompletionItem(word) for word in words() if word.startswith(incomplete.lower())]
        if param.metavar == "DIR":
            return [CompletionItem(incomplete, type="dir")]
        if found := own(ctx, incomplete):
            return found
        return [CompletionItem(incomplete, type="file")] if is_path or words else []

    param.shell_complete = complete  # type: ignore[method-assign]


def completing(command: click.Command) -> click.Command:
    """Most flags are checked by the engine, not by a click type, so click knows no values."""
    for param in command.params:
        _offer(param)
    for inner in command.commands.values() if isinstance(command, click.Group) else ():
        completing(inner)
    return command


@click.command("completion")
@click.argument("shell", type=click.Choice(SHELLS, case_sensitive=False))
@format_options
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that gives a shell tab completion. No file is changed.

    \b
    Add the line for your shell to its start-up file:
      eval "$(gpuplan completion bash)"
      eval "$(gpuplan completion zsh)"
      gpuplan completion fish | source
      gpuplan completion powershell | Out-String | Invoke-Expression
    """
    writer = get_completion_class(shell)
    if writer is None:
        message = f"The installed click cannot complete for {shell}."
        raise MissingError("old-click", message, "Upgrade it: pip install 'click>=8.5'.")
    script = writer(ctx.find_root().command, {}, "gpuplan", COMPLETE_VARIABLE).source()
    output: Output = ctx.obj
    output.answer(Verbatim(text=script.strip() + "\n"))


def command(name: str) -> click.Command:
    return completion
