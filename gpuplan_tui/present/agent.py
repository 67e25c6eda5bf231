"""A patching run: how far it has come, its edits, its checks, and what to type next."""

from collections.abc import Sequence
from datetime import datetime
from itertools import accumulate
from pathlib import Path

from rich.cells import chop_cells
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import format_duration
from gpuplan_engine.schema.agent import Check, Edit, Measured, Preview, RunList, RunReport
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.review import Finding

from .blocks import notice_label, pairs, spaced
from .look import BAD, DOUBTFUL, GOOD, TENSORS, Look

_NEUTRAL = TENSORS[0].colour
_COLOURS = {
    "applied": GOOD,
    "prepared": _NEUTRAL,
    "approved": _NEUTRAL,
    "rejected": BAD,
    "unreadable": BAD,
}
_CLASSES = {"exact": GOOD, "numeric": DOUBTFUL, "risky": BAD}
_FILES = {
    "original": "as it was",
    "patched": "holds the edits",
    "edited": "has changed since",
    "missing": "missing",
}
CHECK_NAMES = {"test-before": "test, unedited", "benchmark-before": "benchmark, unedited"}
_FLAGS = {"trial": ' --test "CMD"', "apply": ' --test "CMD"'}


def state_words(state: str) -> Text:
    return Text(state.replace("-", " "), _COLOURS.get(state, DOUBTFUL))


def local_time(at: str | None, form: str = "%Y-%m-%d %H:%M") -> str:
    try:
        return datetime.fromisoformat(at or "").astimezone().strftime(form)
    except (ValueError, OverflowError, OSError):
        return "-"


def _count(edits: int) -> str:
    return f"{edits} edit{'' if edits == 1 else 's'}"


def _badge(words: str, colour: str, look: Look) -> tuple[str, str]:
    return f" {words.upper()} ", f"bold #ffffff on {colour}" if look.colour else "bold reverse"


def _headline(report: RunReport, look: Look) -> Text:
    state = state_words(report.state)
    return Text.assemble(
        _badge(state.plain, str(state.style), look),
        (f" {_count(len(report.edits))} to {clean(report.path)}", "bold"),
        f"  {report.run_id}",
    )


def _mark(passed: bool | None, look: Look) -> Text:
    if passed is None:
        return Text(look.sign("○", "[ ]"), "dim")
    return Text(look.sign("✓", "[x]"), GOOD) if passed else Text(look.sign("✗", "[!]"), BAD)


def _track(report: RunReport, look: Look) -> Text:
    written = report.state in ("validating", "awaiting-review", "applied", "rolling-back")
    failed = any(check.passed is False for check in report.checks)
    steps = {
        "diff": True,
        "trial": report.trial.passed if report.trial else None,
        "approve": {"prepared": None, "rejected": False}.get(report.state, True),
        "apply": written or report.state == "rolled-back" or None,
        "validate": False if failed else report.validated or bool(report.checks) or None,
    }
    if report.state == "rolled-back":
        steps["rolled back"] = True
    marks = (Text.assemble(_mark(passed, look), f" {name}") for name, passed in steps.items())
    return Text("  ").join(marks)


def _place(edit: Edit | Finding) -> str:
    return f"line {edit.line}" if edit.cell is None else f"cell {edit.cell}, line {edit.line}"


def _classes(classes: Sequence[str]) -> Text:
    return Text(", ").join(Text(name, _CLASSES[name]) for name in classes)


def _findings(findings: Sequence[Finding]) -> Table:
    """A fix that is not exact comes with when it backfires."""
    rows: list[tuple[Text | str, Text | str]] = []
    for found in findings:
        if fix := found.fix:
            title = Text.assemble((clean(fix.title), "bold"), " (", _classes(fix.classes), ")")
            rows += [(_place(found), title), ("", Text(clean(found.id), "dim"))]
            if fix.classes != ("exact",):
                rows.append(("", Text.assemble(("Backfires: ", DOUBTFUL), clean(found.backfires))))
    return pairs(rows)


def _edits(edits: Sequence[Edit]) -> Table:
    return pairs(
        (_place(edit), Text.assemble(clean(edit.rule), " (", _classes(edit.classes), ")"))
        for edit in edits
    )


def _diff(diff: str | None, width: int, look: Look) -> Group | None:
    """A long line goes on after a mark, so that its rest cannot pass for a line of the diff."""
    if not diff:
        return None
    from .review import diff_lines

    mark, rows = Text(look.sign("↪", ">"), "dim"), []
    for line in diff_lines(diff, look):
        pieces = chop_cells(line.plain[1:], max(width - 1, 2))
        first, *rest = line.divide([1 + end for end in accumulate(map(len, pieces[:-1]))])
        rows += [first, *(Text.assemble(mark, piece) for piece in rest)]
    return Group(*rows)


def checks(title: str, found: Sequence[Check], look: Look) -> Group | None:
    if not found:
        return None
    rows: list[tuple[Text | str, Text | str]] = []
    for check in found:
        label = Text.assemble(
            _mark(check.passed, look), f" {CHECK_NAMES.get(check.name, check.name)}"
        )
        took = f" ({format_duration(check.seconds)})" if check.seconds else ""
        rows.append((label, Text.assemble(clean(check.detail), (took, "dim"))))
        if check.command:
            rows.append(("", Text(clean(check.command), "dim")))
    return Group(Text(title, "bold"), pairs(rows))


def measurement(found: Measured | None, width: int, look: Look) -> Group | None:
    if found is None:
        return None
    from .measuring import compact

    said = f"The interval has {found.confidence:.0%} confidence." if found.confidence else ""
    said += f" On {clean(found.device)}." if found.device else ""
    return Group(compact(found, width, look), Text(said.strip(), "dim"))


def policy_words(name: str, percent: float | None) -> str:
    return clean(name) + (f" ({percent:g}%)" if percent is not None else "")


def _facts(report: RunReport) -> Table:
    root = Path(report.project or "")
    rows = [("File", f"{root / report.path}: {_FILES[report.file]}")]
    if report.policy:
        rows.append(("Policy", policy_words(report.policy, report.policy_percent)))
    if report.backup:
        rows.append(("Backup", report.backup))
    return pairs((label, clean(words)) for label, words in rows)


def _history(report: RunReport) -> Group:
    rows = ((local_time(event.at), clean(event.message)) for event in report.events)
    return Group(Text("History", "bold"), pairs(rows))


def _notices(notices: Sequence[Notice]) -> Table | None:
    return pairs((notice_label(n), clean(n.message)) for n in notices) if notices else None


def _next(report: RunReport) -> Group | None:
    """The phrase is shown only beside the diff that it approves."""
    lines = []
    for step in report.next_steps:
        line = f"{step} {report.run_id}{_FLAGS.get(step, '')}"
        if step == "apply" and report.policy in ("no-regression", "minimum-speedup"):
            line += ' --benchmark "CMD"'
        elif step == "approve":
            shown = f'{line} --confirm "{report.confirm_phrase}"'
            line = shown if report.diff else f"show-plan {report.run_id}"
        elif step == "rollback" and report.file in ("edited", "missing"):
            line += " --force"
        lines.append(Text(f"  gpuplan agent {line}"))
    title = "Next, one of" if len(lines) > 1 else "Next"
    if report.next_steps == ("rollback",):
        title = "To undo it"
    return Group(Text(title, "bold"), *lines) if lines else None


def _run(report: RunReport, width: int, look: Look, details: bool) -> Group:
    latest = not report.checks or any(e.message.startswith("The trial") for e in report.events[-1:])
    tried = report.trial.checks if report.trial and (details or latest) else ()
    return spaced(
        [
            Group(_headline(report, look), _track(report, look)),
            _findings(report.findings) if report.findings else _edits(report.edits),
            _diff(report.diff, width, look),
            checks("Trial, on a copy", tried, look),
            measurement(report.trial.measurement if report.trial and tried else None, width, look),
            checks("Validation", report.checks, look),
            measurement(report.measurement, width, look),
            _facts(report),
            _history(report) if details else None,
            _notices(report.notices),
            _next(report),
        ]
    )


def _preview(report: Preview, width: int, look: Look) -> Group:
    path = clean(report.path)
    if not report.findings:
        headline = Text.assemble(_badge("no edits", _NEUTRAL, look), f" No fix to take in {path}.")
        return spaced([headline, _notices(report.notices)])
    title = (f" {_count(len(report.findings))} to {path}", "bold")
    return spaced(
        [
            Text.assemble(_badge("preview", _NEUTRAL, look), title),
            _findings(report.findings),
            _diff(report.diff, width, look),
            _notices(report.notices),
            Text("Nothing was stored. Add --prepare to make this a run that you can approve."),
        ]
    )


def _list(report: RunList) -> Group:
    if not report.runs:
        empty = Text("No runs here. Start one: gpuplan agent optimize SCRIPT --prepare")
        return spaced([empty, _notices(report.notices)])
    sections: list[RenderableType | None] = []
    for project in dict.fromkeys(run.project for run in report.runs):
        runs = [run for run in report.runs if run.project == project]
        grid = Table(box=None, pad_edge=False, header_style="dim")
        for title in ("Run", "State", "Prepared"):
            grid.add_column(title, no_wrap=True)
        grid.add_column("File", overflow="fold")
        for run in runs:
            when, path = local_time(run.created_at), clean(run.path or "-")
            grid.add_row(run.run_id, state_words(run.state), when, Text(path))
        problems = [(run.run_id, clean(run.problem)) for run in runs if run.problem]
        sections.append(Group(Text(clean(project), "bold"), grid))
        sections.append(pairs(problems) if problems else None)
    return spaced([*sections, _notices(report.notices)])


def whole(report: RunReport | Preview | RunList, width: int, look: Look, *, details: bool) -> Group:
    if isinstance(report, RunList):
        return _list(report)
    if isinstance(report, Preview):
        return _preview(report, width, look)
    return _run(report, width, look, details)
