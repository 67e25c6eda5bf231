"""The `agent` commands: prepare a patch, approve it, apply it, and take it back."""

import contextlib
import sys
from typing import Any

import click
import msgspec

from ..api import agent as api
from ..core.errors import InputError
from ..schema.agent import (
    ApplyRequest,
    OnOutput,
    PrepareRequest,
    RunReport,
    TrialRequest,
)
from ..schema.common import Progress
from .agent_measuring import benchmark_options, measuring, policy_options, saved
from .agent_spellings import UNATTENDED, refused
from .agent_stopping import saying_where_it_stopped, stopping_on_hangup
from .agent_testing import TakesText, testing_options
from .output import Command, Output, format_options
from .paths import PATH

_project_option = click.option("--repo-root", "project", type=PATH, metavar="DIR", hidden=True)


def _on_a_run(command: Command) -> Command:
    return click.argument("run_id", metavar="RUN")(_project_option(format_options(command)))


def _echo(line: str) -> None:
    with contextlib.suppress(OSError):  # a closed stderr must not stop a validation
        click.echo(line, err=True)


def _watching(output: Output, test: str | None) -> dict[str, Any]:
    """A person sees the test's lines on stderr, where a status line would garble them."""

    def progress(step: Progress) -> None:
        output.progress(Progress(stage="") if test and step.stage.startswith("Running") else step)

    lines: OnOutput | None = _echo if output.front_end else None
    return {"progress": progress, "output": lines}


def _trial_status(report: RunReport) -> int:
    return 0 if report.trial and report.trial.passed else 1


@click.group("agent", no_args_is_help=False)
@format_options
def agent() -> None:
    """Patch one file with the fixes that you approve, and take them back.

    RUN is the id that `optimize --prepare` prints, and that `list` shows.

    \b
    Example:
      gpuplan agent optimize train.py --prepare
      gpuplan agent trial RUN --test "python train.py" --compare
      gpuplan agent approve RUN --confirm "PHRASE"
      gpuplan agent apply RUN --test "pytest -q"
      gpuplan agent apply RUN --min-speedup-percent 10 --benchmark "python train.py"
      gpuplan agent rollback RUN
    """


@agent.command("optimize")
@click.argument("path", type=PATH, metavar="SCRIPT")
@click.option("--prepare", is_flag=True, help="Store the plan as a run. Without it, only show it.")
@click.option("--rule", "rules", multiple=True, metavar="ID", help="Take this rule's fixes.")
@click.option(
    "--finding", "--action", "finding_ids", multiple=True, metavar="ID", help="Take this one fix."
)
@click.option(
    "--skip",
    "--exclude-action",
    "skip",
    multiple=True,
    metavar="ID",
    help="Leave a finding or rule.",
)
@policy_options
@click.option("--trial", is_flag=True, help="Prepare, then run `trial`.")
@testing_options()
@benchmark_options
@click.option("--quick", is_flag=True, hidden=True, expose_value=False)
@refused(*UNATTENDED, "--backup-dir", "--interactive-apply", "--validation-command", "--dry-run")
@refused("--model", "--model-artifact", "--history-db-path")
@_project_option
@format_options
@click.pass_context
def optimize(ctx: click.Context, /, prepare: bool, trial: bool, save: bool, **settings: Any) -> int:
    """Plan a file's edits, without changing it.

    It takes the exact fixes, unless --rule or --finding choose others. Both can be repeated.

    \b
    Examples:
      gpuplan agent optimize train.py
      gpuplan agent optimize train.py --prepare --rule zero-grad-not-none
    """
    from ..agent import preparing

    output: Output = ctx.obj
    tests = {key: settings.pop(key) for key in ("test", "folder", "timeout_seconds", "keep_output")}
    tests |= measuring(settings)
    given = {"--test": tests["test"] is not None, "--benchmark": tests["benchmark"], "--save": save}
    if not trial and (flag := next((flag for flag, value in given.items() if value), None)):
        ctx.fail(f"{flag} goes with --trial here, or with `agent trial` and `agent apply`.")
    request = PrepareRequest(**settings)
    plan = preparing.prepare(request) if prepare or trial else api.preview_run(request)
    if not (trial and isinstance(plan, RunReport)):
        output.answer(plan)
        return 0
    asked = TrialRequest(run_id=plan.run_id, project=plan.project, **tests)
    with stopping_on_hangup():
        tried = api.trial_run(asked, **_watching(output, asked.test))
    tried = saved(tried) if save else tried
    notices = tuple(dict.fromkeys((*plan.notices, *tried.notices)))
    shown = {"diff": plan.diff, "findings": plan.findings, "notices": notices}
    output.answer(msgspec.structs.replace(tried, **shown))
    return _trial_status(tried)


@agent.command("show-plan")
@_on_a_run
@click.pass_obj
def show_plan(output: Output, run_id: str, project: str | None) -> None:
    """Show a run's edits, its diff and the phrase that approves it.

    \b
    Example:
      gpuplan agent show-plan run-1a2b3c4d
    """
    output.answer(api.show_run(run_id, project=project))


@agent.command("trial", cls=TakesText)
@testing_options()
@click.option("--compare", is_flag=True, help="Also run it without the edits, and compare stdout.")
@benchmark_options
@_on_a_run
@click.pass_obj
def trial(output: Output, /, save: bool, **settings: Any) -> int:
    """Test the edits on a temporary copy of the project. Exits with 1 unless it passes.

    \b
    Example:
      gpuplan agent trial run-1a2b3c4d --test "python train.py" --compare
    """
    benchmark = measuring(settings)
    request = TrialRequest(**settings, **benchmark)
    with stopping_on_hangup():
        report = api.trial_run(request, **_watching(output, request.test))
    output.answer(saved(report) if save else report)
    return _trial_status(report)


@agent.command("approve", cls=TakesText)
@click.option("--confirm", metavar="PHRASE", help="The plan's phrase. A terminal asks for it.")
@click.option("--approved-by", "by", metavar="NAME", help="A name for the audit record.")
@refused(*UNATTENDED, "--action")
@_on_a_run
@click.pass_obj
def approve(
    output: Output, run_id: str, confirm: str | None, by: str | None, project: str | None
) -> None:
    """Approve a run by its phrase. That binds these edits to this very content.

    \b
    Examples:
      gpuplan agent approve run-1a2b3c4d
      gpuplan agent approve run-1a2b3c4d --confirm "APPLY 9f8e7d6c"
    """
    if confirm is None:
        if not (output.front_end and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            raise InputError(
                "wrong-phrase",
                "An approval needs the plan's phrase.",
                "Add --confirm PHRASE. `gpuplan agent show-plan RUN` shows it, with the edits.",
            )
        plan = api.show_run(run_id, project=project)
        confirm = ""  # where no phrase would do, the refusal says why
        if "approve" in plan.next_steps or "apply" in plan.next_steps:
            output.answer(plan)
            confirm = click.prompt(
                f"\nType {plan.confirm_phrase} to approve", "", show_default=False
            )
    output.answer(api.approve_run(run_id, confirm or "", by=by, project=project))


@agent.command("reject")
@click.option("--reason", metavar="TEXT", help="For the audit record.")
@_on_a_run
@click.pass_obj
def reject(output: Output, run_id: str, reason: str | None, project: str | None) -> None:
    """Close a run that is not applied, for good."""
    output.answer(api.reject_run(run_id, reason, project=project))


@agent.command("apply", cls=TakesText)
@testing_options("--validation-command")
@policy_options
@benchmark_options
@click.option("--dry-run", is_flag=True, help="Only say whether it would be refused.")
@refused(*UNATTENDED, "--backup-dir", "--history-db-path")
@_on_a_run
@click.pass_obj
def apply(output: Output, /, save: bool, **settings: Any) -> int:
    """Write an approved run and validate it. A failure rolls it back, and exits with 1.

    \b
    Examples:
      gpuplan agent apply run-1a2b3c4d --test "pytest -q"
      gpuplan agent apply run-1a2b3c4d --policy no-regression --benchmark "python a.py"
    """
    benchmark = measuring(settings)
    request = ApplyRequest(**settings, **benchmark)
    with saying_where_it_stopped():
        report = api.apply_run(request, **_watching(output, request.test))
    output.answer(saved(report) if save and not request.dry_run else report)
    undecided = report.state == "awaiting-review" and report.policy != "manual-review"
    return 0 if (report.validated and not undecided) or request.dry_run else 1


@agent.command("accept")
@_on_a_run
@click.pass_obj
def accept(output: Output, run_id: str, project: str | None) -> None:
    """Keep a change that is awaiting review."""
    output.answer(api.accept_run(run_id, project=project))


@agent.command("rollback")
@click.option("--force", is_flag=True, help="Even if the file was edited since. A copy is saved.")
@_on_a_run
@click.pass_obj
def rollback(output: Output, run_id: str, force: bool, project: str | None) -> None:
    """Put the file back as it was before the run.

    \b
    Example:
      gpuplan agent rollback run-1a2b3c4d
    """
    with saying_where_it_stopped():
        report = api.rollback_run(run_id, force=force, project=project)
    output.answer(report)


@agent.command("save")
@_on_a_run
@click.pass_obj
def save_run(output: Output, run_id: str, project: str | None) -> None:
    """Keep the outcome of a run's last trial or apply in the history."""
    output.answer(api.save_run(run_id, project=project))


@agent.command("status")
@_on_a_run
@click.pass_obj
def status(output: Output, run_id: str, project: str | None) -> None:
    """Show where a run stands, and its history.

    \b
    Example:
      gpuplan agent status run-1a2b3c4d
    """
    output.answer(api.show_run(run_id, diff=False, project=project), details=True)


@agent.command("list")
@click.argument("path", type=PATH, required=False)
@click.option("--all", "everywhere", is_flag=True, help="In every project that you have used.")
@format_options
@click.pass_obj
def list_runs(output: Output, path: str | None, everywhere: bool) -> None:
    """List the runs of a file or a project. Default: those around and below this folder.

    \b
    Examples:
      gpuplan agent list train.py
      gpuplan agent list --all
    """
    output.answer(api.list_runs(path, everywhere=everywhere))


@agent.command("export")
@click.option("--include-source", is_flag=True, help="Add the diff and the findings.")
@click.option("--include-output", is_flag=True, help="Add test commands and their stored output.")
@_on_a_run
@click.pass_obj
def export(
    output: Output, run_id: str, include_source: bool, include_output: bool, project: str | None
) -> None:
    """Print a run's record as JSON to share. It holds no source text or absolute path."""
    report = api.export_run(run_id, source=include_source, output=include_output, project=project)
    Output(None, output.command).answer(report)


def command(name: str) -> click.Command:
    return agent
