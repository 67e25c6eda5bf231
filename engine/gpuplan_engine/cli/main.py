"""The command group, and the one place where errors become output and exit codes."""

import difflib
from collections.abc import Callable

import click

from .. import __version__
from ..core.errors import Cancelled, GpuplanError, InputError
from ..store.crash_log import internal_error
from .output import FrontEnd, Output, format_options, wants_json
from .process import prepare_process

# Each command, and the schema that it answers in.
SCHEMAS = {
    "estimate": "estimate",
    "predict": "estimate",
    "lora": "estimate",
    "dry-run": "dry-run",
    "plan": "plan",
    "kv-cache": "kv-cache",
    "explain-oom": "explain-oom",
    "list-gpus": "list-gpus",
    "prices": "prices",
    "doctor": "doctor",
    "info": "doctor",
    "processes": "processes",
    "transfer": "transfer",
    "inspect": "inspect",
    "analyze-workflow": "analyze-workflow",
    "profile": "profile",
    "analyze": "analyze",
    "agent": "agent",
    "save-card": "save-card",
    "validate": "validate",
    "compare": "compare",
    "bundle": "bundle",
    "benchmark": "benchmark",
    "history": "history",
    "dataset": "dataset",
    "model": "model",
    "demo": "demo",
}
_SIMULATED = ("doctor", "processes", "transfer")


def _maker(name: str) -> Callable[[str], click.Command]:
    """With plain imports, which a frozen build can find."""
    match SCHEMAS[name]:
        case "estimate":
            from . import estimate

            return estimate.command
        case "dry-run":
            from . import dry_run

            return dry_run.command
        case "plan":
            from . import plan

            return plan.command
        case "kv-cache":
            from . import serving

            return serving.command
        case "explain-oom":
            from . import oom

            return oom.command
        case "list-gpus":
            from . import gpus

            return gpus.command
        case "prices":
            from . import prices

            return prices.command
        case "doctor":
            from . import doctor

            return doctor.command
        case "processes":
            from . import processes

            return processes.command
        case "transfer":
            from . import transfer

            return transfer.command
        case "inspect":
            from . import weights

            return weights.command
        case "analyze-workflow":
            from . import workflows

            return workflows.command
        case "profile":
            from . import profiles

            return profiles.command
        case "analyze":
            from . import review

            return review.command
        case "benchmark":
            from . import benchmark

            return benchmark.command
        case "agent":
            from . import agent

            return agent.command
        case "demo":
            from . import demo

            return demo.command
        case "compare":
            from . import compare

            return compare.command
        case "history":
            from . import history

            return history.command
        case "dataset":
            from . import dataset

            return dataset.command
        case "model":
            from . import model

            return model.command
        case _:
            from . import cards

            return cards.command


class _Commands(click.Group):
    """Imports a command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SCHEMAS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in SCHEMAS:
            return _maker(cmd_name)(cmd_name)
        near = difflib.get_close_matches(cmd_name, SCHEMAS, 1)
        if ctx.resilient_parsing:
            return None
        ctx.fail(
            f"There is no command '{cmd_name}'." + (f" Did you mean {near[0]}?" if near else "")
        )


@click.group(
    cls=_Commands,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option("--tab", metavar="NAME", help="Open the app on this tab.")
@click.option("--ascii", "ascii_only", is_flag=True, help="Draw the app's bars and plots in ASCII.")
@click.option("--demo", is_flag=True, help="Show simulated GPUs in place of this machine's.")
@click.option("--readonly", is_flag=True, help="In the app, never signal a process or edit a file.")
@format_options
@click.version_option(__version__, message="gpuplan %(version)s")
@click.pass_context
def group(
    ctx: click.Context, tab: str | None, ascii_only: bool, demo: bool, readonly: bool
) -> None:
    """Will this model fit on that GPU? With no command, gpuplan opens the app.

    \b
    Example:
      gpuplan estimate openai-community/gpt2 --training --batch-size 32 --gpu t4
    """
    output: Output = ctx.obj
    output.demo = demo
    if ctx.invoked_subcommand is not None:
        if tab or ascii_only or readonly:
            ctx.fail("--tab, --ascii and --readonly are for the app, and go with no command.")
        if demo and SCHEMAS[ctx.invoked_subcommand] not in _SIMULATED:
            ctx.fail(f"--demo is for the app, and for {', '.join(_SIMULATED)}.")
    elif output.front_end is None:
        ctx.fail(f"Name a command: {', '.join(SCHEMAS)}.")
    else:
        output.front_end.open_app(tab, ascii_only=ascii_only, demo=demo, readonly=readonly)


def run(args: list[str], program: str, front_end: FrontEnd | None = None) -> int:
    """Run one command line and return its exit code."""
    command = next((SCHEMAS[arg] for arg in args if arg in SCHEMAS), "gpuplan")
    output = Output(None if wants_json(args) else front_end, command)
    prepare_process()
    error: GpuplanError
    try:
        status = group.main(
            args, program, standalone_mode=False, obj=output, windows_expand_args=False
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
        error = internal_error(unexpected)
    output.fail(error)
    return error.exit_code
