"""The `analyze` command."""

import contextlib
import json
import os
import sys

import click

from ..api import reviewing as api
from ..api.advising import with_advice
from ..core.text import clean
from ..review.surveying import survey
from ..schema.common import Notice, Verbatim
from ..schema.review import AnalyzeReport, AnalyzeRequest, DiffReport, Severity
from .output import Output
from .paths import PATH


def _write(data: bytes) -> None:
    """As bytes, so that no line end or encoding is translated. The reader may leave early."""
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _asides(report: AnalyzeReport) -> tuple[Notice, ...]:
    """What goes to stderr when stdout is for another program."""
    notices = list(report.notices)
    if left := report.left_out:
        some = ", ".join(clean(each.path) for each in left[:5])
        words = f"Left out: {some}" + f" and {len(left) - 5:,} more" * (len(left) > 5) + "."
        notices.append(Notice(code="left-out", severity="note", message=words))
    if (gate := report.gate) and not gate.passed:
        words = f"The gate failed. Findings: {gate.findings}. Files not wholly read: {gate.files}."
        notices.append(Notice(code="gate", severity="warning", message=words))
    return tuple(notices)


def _answer(output: Output, request: AnalyzeRequest, sarif: bool, details: bool) -> int:
    report, patch = survey(request, output.progress, None)
    report = api.with_interrupted_runs(report)
    if sarif or (request.patch and output.front_end):
        if request.patch and sys.stdout.isatty():
            shown = patch.decode(errors="surrogateescape")
            output.answer(DiffReport(diff=shown, notices=_asides(report)))
        else:
            if output.front_end:
                output.answer(Verbatim(text="", notices=_asides(report)))
            _write(json.dumps(api.to_sarif(report), indent=1).encode() + b"\n" if sarif else patch)
    else:
        output.answer(with_advice(report, request.device, request.by_gain), details=details)
    return int(report.gate is not None and not report.gate.passed)


@click.command("analyze")
@click.argument("paths", type=PATH, nargs=-1, metavar="PATH...")
@click.option(
    "--rule",
    "--select",
    "rules",
    multiple=True,
    metavar="ID",
    help="Only this rule. May be repeated.",
)
@click.option("--ignore", multiple=True, metavar="ID", help="Not this rule. May be repeated.")
@click.option(
    "--patch",
    "--diff",
    is_flag=True,
    help="Print a diff for `git apply`: the exact fixes, or every fix of the rules named.",
)
@click.option("--ci", is_flag=True, help="Exit 1 on a finding, or a file that was not wholly read.")
@click.option(
    "--fail-on",
    type=click.Choice(["note", "warning", "error"], case_sensitive=False),
    help="As --ci, but only for findings of this severity or worse.",
)
@click.option(
    "--device", metavar="NAME", help="Show past runs on this GPU, or `cpu`. Default: this machine."
)
@click.option("--by-gain", is_flag=True, help="Order each file's findings by their past gains.")
@click.option("--list-rules", is_flag=True, help="List the rules.")
@click.option("--details", is_flag=True, help="Show every finding, and each rule's reasons.")
@click.option("--sarif", is_flag=True, help="Print a SARIF 2.1.0 log.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "sarif", "diff"], case_sensitive=False),
    hidden=True,
)
@click.pass_obj
def analyze(
    output: Output,
    paths: tuple[str, ...],
    rules: tuple[str, ...],
    ignore: tuple[str, ...],
    patch: bool,
    ci: bool,
    fail_on: Severity | None,
    device: str | None,
    by_gain: bool,
    list_rules: bool,
    details: bool,
    sarif: bool,
    as_json: bool,
    form: str | None,
) -> int:
    """Find real problems in PyTorch code. Nothing is imported, run or changed.

    PATH is a script with any extension, a notebook, or a folder.

    \b
    Examples:
      gpuplan analyze train.py
      gpuplan analyze . --ci
      gpuplan analyze src --patch | git apply
    """
    sarif, patch = sarif or form == "sarif", patch or form == "diff"
    if sarif and (patch or as_json or form == "json"):
        raise click.UsageError("--sarif goes with neither --patch nor --json.")
    if (device or by_gain) and (sarif or patch or list_rules):
        raise click.UsageError("--device and --by-gain go with a list of findings only.")
    if list_rules:
        if paths or rules or ignore or patch or sarif or ci or fail_on:
            raise click.UsageError("--list-rules goes only with --details and --json.")
        output.answer(api.list_rules(), details=details)
        return 0
    if not paths:
        raise click.UsageError("Name a script, a notebook or a folder, such as `.`.")
    request = AnalyzeRequest(
        paths=paths,
        rules=rules,
        ignore=ignore,
        patch=patch,
        source_lines=details or output.front_end is not None,
        fail_on=fail_on or ("note" if ci else None),
        device=device,
        by_gain=by_gain,
    )
    return _answer(output, request, sarif, details)


def command(name: str) -> click.Command:
    return analyze
