"""A run in words: where it stands, what it holds, what was checked, and what to press next."""

from collections.abc import Sequence

from rich.text import Text

from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import format_duration
from gpuplan_engine.schema.agent import Check, Measured, RunReport
from gpuplan_engine.schema.common import Notice

from ....present.agent import CHECK_NAMES, local_time, measurement
from ....present.look import BAD, DOUBTFUL, GOOD, Look
from .fitting import paragraphs, prose, rows_of
from .marks import BLUE, GREY, class_words, classes_of
from .rows import place_of
from .turn import Turn
from .words import notice_lines

STATE_COLOURS = {
    "prepared": BLUE,
    "approved": BLUE,
    "applied": GOOD,
    "rejected": GREY,
    "rolled-back": DOUBTFUL,
    "unreadable": BAD,
}
_ON_THE_REST = ("not-taken", "advice-only")
_MOST_EDITS = 100
_SINCE = {"original": "is as it was before", "edited": "has changed since", "missing": "is missing"}
_DONE, _FAILED, _NOW, _TO_COME = (
    ("✓", "+", GOOD),
    ("✗", "X", BAD),
    ("●", ">", f"bold {BLUE}"),
    ("○", "o", "dim"),
)


def state_words(state: str) -> tuple[str, str]:
    return state.replace("-", " "), STATE_COLOURS.get(state, DOUBTFUL)


def failed(run: RunReport) -> bool:
    return any(check.passed is False for check in run.checks)


def measured(run: RunReport) -> Measured | None:
    """The later of the trial's and the apply's."""
    found = filter(None, (run.measurement, run.trial.measurement if run.trial else None))
    return max(found, key=lambda each: each.at, default=None)


def stepper(turn: Turn, doing: str | None, look: Look) -> Text:
    run = turn.run
    state = run.state if run else "prepared"
    written = state not in ("prepared", "approved", "rejected")
    marks = dict.fromkeys(("Diff", "Trial", "Approve", "Apply", "Validate"), _TO_COME)
    marks["Diff"] = _DONE if turn.diff or written else _TO_COME
    if run and run.trial:
        marks["Trial"] = _DONE if run.trial.passed else _FAILED
    if state != "prepared":
        marks["Approve"] = _FAILED if state == "rejected" else _DONE
    if written or doing == "Validate":
        marks["Apply"] = _DONE
    if run and written and run.checks:
        marks["Validate"] = _FAILED if failed(run) else _DONE
    if state == "rolled-back":
        marks["Rolled back"] = ("↶", "<", DOUBTFUL)
    if doing in marks:
        marks[doing] = _NOW
    return Text(f" {look.sign('──', '--')} ", "dim").join(
        Text(f"{look.sign(fancy, plain)} {name}", f"not dim {style}")
        for name, (fancy, plain, style) in marks.items()
    )


def _checks(title: str, checks: Sequence[Check], width: int, look: Look) -> list[Text]:
    lines = [Text(title, "bold")] if checks else []
    for check in checks:
        fancy, plain, style = {True: _DONE, False: _FAILED, None: ("?", "?", DOUBTFUL)}[
            check.passed
        ]
        said = Text.assemble(f"{CHECK_NAMES.get(check.name, check.name)}: ", clean(check.detail))
        if check.seconds is not None:
            said.append(f" {format_duration(check.seconds)}", "dim")
        lines += prose(said, width, Text.assemble((look.sign(fancy, plain), style), " "))
        if check.command:
            lines += prose(Text(clean(check.command), "dim"), width, Text("  $ ", "dim"))
    return lines


def _edits(turn: Turn, width: int) -> list[Text]:
    lines = [Text("Edits", "bold")]
    for finding in turn.findings[:_MOST_EDITS]:
        title = clean(finding.fix.title) if finding.fix else finding.rule
        said = Text.assemble(class_words(classes_of(finding)), " ", title)
        label = Text.assemble((f"{place_of(finding):>3} ", "dim"))
        lines += prose(said, width, label)
        if classes_of(finding) != ("exact",):
            lines += prose(Text(clean(finding.backfires), "dim"), width, Text(" " * len(label)))
    edits = turn.run.edits if turn.run and not turn.findings else ()
    for edit in edits[:_MOST_EDITS]:
        said = Text.assemble(class_words(edit.classes), " ", clean(edit.rule))
        lines += prose(said, width, Text.assemble((f"{edit.line:>3} ", "dim")))
    more = len(turn.findings or edits) - _MOST_EDITS
    return lines + [Text(f"and {more:,} more, all in the diff", "dim")] * (more > 0)


def _record(run: RunReport, width: int) -> list[Text]:
    lines = [Text("Record", "bold")]
    for event in run.events:
        label = Text.assemble((local_time(event.at, "%m-%d %H:%M "), "dim"))
        lines += prose(clean(event.message), width, label)
    if run.backup:
        lines += prose(clean(run.backup), width, Text.assemble(("Backup      ", "dim")))
    return lines


def notices(turn: Turn) -> list[Notice]:
    """Without those on findings that were left, which the list shows."""
    every = dict.fromkeys((*(turn.run.notices if turn.run else ()), *turn.notices))
    return [notice for notice in every if notice.code not in _ON_THE_REST]


def details(turn: Turn, width: int, look: Look) -> list[Text]:
    """The latest news first."""
    if (run := turn.run) is None:
        return paragraphs([notice_lines(turn.notices, width), _edits(turn, width)])
    found = measured(run)
    drawn, earlier = measurement(found, width, look), run.checks and found is not run.measurement
    return paragraphs(
        [
            [Text("In the trial", "bold")] * bool(earlier) + rows_of(drawn, width) if drawn else [],
            notice_lines(notices(turn), width),
            _checks("Validation", run.checks, width, look),
            _checks("Trial, on a copy", run.trial.checks if run.trial else (), width, look),
            _edits(turn, width),
            _record(run, width),
        ]
    )


def standing(turn: Turn, *, tested: bool, timed: bool) -> Text:
    """What is true of the file now, in a sentence."""
    run = turn.run
    if turn.stale:
        return Text("The file has changed since this diff was made, so it cannot be applied.", BAD)
    if run is None:
        return Text("Nothing has been stored or changed.")
    if run.state == "prepared" and run.trial:
        if run.trial.measurement and run.trial.measurement.verdict == "regressed":
            return Text("The trial measured a regression. Your file is unchanged.", DOUBTFUL)
        if run.trial.passed:
            return Text("The trial passed, on a copy. Your file is unchanged.", GOOD)
        for check in run.trial.checks:
            if check.name.endswith("-before") and not check.passed:
                said = f"The {check.name.removesuffix('-before')} fails without the edits too."
                return Text(f"{said} Your file is unchanged.", DOUBTFUL)
        return Text("The trial did not pass, on a copy. Your file is unchanged.", BAD)
    if run.state == "approved":
        how = "then runs the test" if tested else "and with no test checks only that it compiles"
        if timed:
            how = "runs the test, then measures" if tested else "then measures"
        return Text(f"Approved. Apply writes the file, {how}.")
    if run.state in ("applied", "awaiting-review") and run.file != "patched":
        return Text(f"It was applied, but the file {_SINCE[run.file]}.", DOUBTFUL)
    if run.state == "prepared":
        return Text("Stored as a run, here and for `gpuplan agent`. Your file is unchanged.")
    if run.state == "rolled-back" and failed(run):
        if (last := run.checks[-1]).name == "policy":
            return Text(f"{clean(last.detail)} The original was put back.", BAD)
        return Text("Validation failed, so the original was put back.", BAD)
    if run.state in ("applied", "awaiting-review") and run.checks and not failed(run):
        return Text(f"Applied. {clean(run.checks[-1].detail)}", state_words(run.state)[1])
    said = clean(run.events[-1].message) if run.events else ""
    return Text(said, BAD if failed(run) else state_words(run.state)[1])
