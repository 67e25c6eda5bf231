"""The command group, and the one place where errors become output and exit codes."""

import importlib
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import click

from .. import __version__
from ..core.errors import Cancelled, GpuplanError, InputError
from .output import FrontEnd, Output, format_options, wants_json
from .process import prepare_process
from .table import COMMANDS, COMPLETE_VARIABLE, SCHEMAS, TASKS

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

_SIMULATED = ("doctor", "processes", "transfer")


def _maker(name: str) -> Callable[[str], click.Command]:
    module = importlib.import_module(f".{COMMANDS[name].module}", __package__)
    make: Callable[[str], click.Command] = module.command
    return make


class _Commands(click.Group):
    """Imports a command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            command = _maker(cmd_name)(cmd_name)
            if ctx.resilient_parsing:
                from .completion import completing

                return completing(command)
            from .defaults import with_settings

            return with_settings(command, SCHEMAS[cmd_name])
        if ctx.resilient_parsing:
            return None
        import difflib

        near = difflib.get_close_matches(cmd_name, COMMANDS, 1)
        hint = f" Did you mean {near[0]}?" if near else ""
        if not near and ("/" in cmd_name or os.path.isfile(cmd_name)):
            verb = "dry-run or analyze" if cmd_name.lower().endswith(".py") else "estimate"
            hint = f" Put a command before it, such as {verb}."
        ctx.fail(f"There is no command '{cmd_name}'.{hint}")

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        from .spellings import INSTEAD, ours

        if args[0] in INSTEAD and not ctx.resilient_parsing:
            ctx.fail(f"There is no command '{args[0]}'. {INSTEAD[args[0]]}")
        name, command, rest = super().resolve_command(ctx, args)
        if name and command and not ctx.resilient_parsing:
            rest = ours(name, command, rest)
        return name, command, rest

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task in TASKS:
            formatter.write(f"\n{task.title}\n")
            for entry in task.commands:
                formatter.write(f"  {entry.name:{width}}  {entry.summary}\n")
            for example in task.examples:
                formatter.write(f"  $ gpuplan {example}\n")
        click.Command.format_options(self, ctx, formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        named = [entry for name, entry in COMMANDS.items() if name.startswith(incomplete)]
        items = [CompletionItem(entry.name, help=entry.summary) for entry in named]
        return items + click.Command.shell_complete(self, ctx, incomplete)


def _tabs(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    from ..schema.settings import TAB_NAMES

    return [tab for tab in TAB_NAMES if tab.startswith(incomplete)]


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="`gpuplan COMMAND --help` gives a command's flags. Exit codes: 0 answered, 1 a gate "
    "failed, 2 bad input, 3 this machine lacks something.",
)
@click.option("--tab", metavar="NAME", help="Open the app on this tab.", shell_complete=_tabs)
@click.option("--ascii", "ascii_only", is_flag=True, help="Draw with ASCII characters only.")
@click.option("--demo", is_flag=True, help="Show simulated GPUs in place of this machine's.")
@click.option("--readonly", is_flag=True, help="In the app, never signal a process or edit a file.")
@click.option("--no-settings", is_flag=True, help="Ignore the settings file and the last job.")
@format_options
@click.version_option(__version__, message="gpuplan %(version)s")
@click.pass_context
def group(
    ctx: click.Context,
    tab: str | None,
    ascii_only: bool,
    demo: bool,
    readonly: bool,
    no_settings: bool,
) -> None:
    """What your GPU is and who uses it, whether a job will fit, where it runs cheapest, and which
    edits to approve. With no command, gpuplan opens the app."""
    output: Output = ctx.obj
    output.demo, output.use_settings = demo, not no_settings
    if output.front_end:
        output.front_end.set_up(ascii_only=ascii_only, use_settings=not no_settings)
    if ctx.invoked_subcommand is not None:
        if tab or readonly:
            ctx.fail("--tab and --readonly are for the app, and go with no command.")
        if demo and SCHEMAS[ctx.invoked_subcommand] not in _SIMULATED:
            ctx.fail(f"--demo is for the app, and for {', '.join(_SIMULATED)}.")
    elif output.front_end is None:
        ctx.fail(f"Name a command: {', '.join(COMMANDS)}.")
    else:
        output.front_end.open_app(tab, demo=demo, readonly=readonly)


def run(args: list[str], program: str, front_end: FrontEnd | None = None) -> int:
    """Run one command line and return its exit code."""
    command = next((SCHEMAS[arg] for arg in args if arg in SCHEMAS), "gpuplan")
    output = Output(None if wants_json(args) else front_end, command)
    prepare_process()
    error: GpuplanError
    try:
        status = group.main(
            args,
            program,
            complete_var=COMPLETE_VARIABLE,
            standalone_mode=False,
            obj=output,
            windows_expand_args=False,
        )
        return status if isinstance(status, int) else 0
    except click.UsageError as usage:
        path = usage.ctx.command_path if usage.ctx else program
        error = InputError("usage", usage.format_message(), f"See `{path} --help`.")
    except (click.Abort, KeyboardInterrupt):
        error = Cancelled()
    except GpuplanError as ours:
        error = ours
    except Exception as unexpected:  # the command entry
        from ..store.crash_log import internal_error

        error = internal_error(unexpected)
    output.fail(error)
    return error.exit_code
