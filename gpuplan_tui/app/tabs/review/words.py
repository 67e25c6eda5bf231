"""What is said beside the list: about a finding, a group, or a file that was not read."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.text import Text

from gpuplan_engine.api import GpuplanError
from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.review import Advice, AnalyzeReport, FileReview, Finding

from ....present.blocks import notice_label
from ....present.look import BAD, DOUBTFUL, Look
from .choices import EXACT, Choices
from .fitting import ending, keys, paragraphs, prose, spread
from .marks import FILES, FIXES, SEVERITIES, badge, classes_of
from .rows import Group, Row, name_of

_LABEL = 11
_BESIDE = 64  # columns from which a label has a column of its own
_MOST_TALLIED, _MOST_NOTES = 24, 200


def notice_lines(notices: Iterable[Notice], width: int) -> list[Text]:
    said = (Text.assemble(notice_label(n), " ", clean(n.message)) for n in notices)
    return [line for words in said for line in prose(words, width)]


def error_lines(error: GpuplanError, width: int) -> list[Text]:
    return prose(Text.assemble((error.message, f"bold {BAD}"), " ", error.hint), width)


def _section(label: str, words: Text | str, width: int) -> list[Text]:
    said = Text(clean(words)) if isinstance(words, str) else words
    if width < _BESIDE:
        return prose(Text.assemble((f"{label}: ", "bold"), said), width)
    return prose(said, width, Text.assemble((label.ljust(_LABEL), "dim")))


def _past(finding: Finding, advice: Sequence[Advice], width: int) -> list[Text]:
    lines = []
    for each in advice:
        if each.path == finding.path and finding.rule in each.rules:
            said = Text.assemble((clean(each.summary), "bold"))
            if others := [rule for rule in each.rules if rule != finding.rule]:
                said.append(f", together with {clean(', '.join(others))}")
            said.append(f". {clean(each.method)}", "dim")
            lines += _section("Predicted" if each.basis == "model" else "Past runs", said, width)
    return lines


def _finding(
    finding: Finding, advice: Sequence[Advice], width: int, look: Look
) -> list[list[Text]]:
    marks = [FIXES[name] for name in classes_of(finding)]
    badges = Text(" ").join(badge(mark.word.upper(), mark.colour, look) for mark in marks)
    kind = prose(Text(" ").join([badges, *(Text(mark.meaning) for mark in marks)]), width)
    severity = SEVERITIES[finding.severity]
    what = Text.assemble((f"{severity.word.title()}: ", f"bold {severity.colour}"), finding.message)
    withheld = finding.fix_withheld
    return [
        kind,
        prose(what, width),
        _past(finding, advice, width),
        _section("Why", finding.why, width),
        _section("Backfires", finding.backfires, width),
        _section("Edit", finding.fix.title, width)
        if finding.fix
        else _section("By hand", finding.advice, width),
        _section("Withheld", f"No edit is offered, because {withheld}.", width) if withheld else [],
    ]


def _unread(file: FileReview, width: int, look: Look) -> list[list[Text]]:
    mark = FILES[file.state]
    rest = "Nothing in it" if file.state == "unread" else "Not all of it"
    said = Text.assemble(badge(mark.word.upper(), mark.colour, look), f" {rest} was checked.")
    return [
        prose(said, width),
        prose(clean(file.problem or ""), width),
        prose(Text("Mend it, then press r.", "dim"), width),
    ]


def _tally(names: Iterable[str], width: int, look: Look) -> list[Text]:
    counts = Counter(names)
    cells, most = width // 4, max(counts.values())
    lines = []
    for name, count in counts.most_common(_MOST_TALLIED):
        bar = ("▆" if look.blocks else "#") * max(count * cells // max(most, cells // 2), 1)
        right = Text.assemble(f"{count:,} ", (bar.ljust(cells), FIXES["advice"].colour))
        lines.append(
            spread(Text(ending(name, width - right.cell_len - 1, look)), right, width, look)
        )
    more = len(counts) - len(lines)
    return lines + [Text(f"and {more:,} more", "dim")] * bool(more)


def _group(group: Group, choices: Choices, by: str, width: int, look: Look) -> list[list[Text]]:
    if group.files:
        said = f"{counted(len(group.files), 'file')} could not be checked in full."
        return [prose(f"{said} Move down for each one's cause.", width)]
    edits, taken = (sum(map(test, group.findings)) for test in (_has_fix, choices.has))
    said = counted(len(group.findings), "finding")
    if edits:
        verb = "leaves" if taken else "takes"
        said += f"; {taken:,} of {counted(edits, 'edit')} taken. Space {verb} them all."
    else:
        said += ", with no automatic edit."
    names = (choices.name(f.path) if by == "rule" else f.rule for f in group.findings)
    return [prose(said, width), _tally(names, width, look)]


def _has_fix(finding: Finding) -> bool:
    return finding.fix is not None


def explanation(
    row: Row, choices: Choices, by: str, width: int, look: Look, *, gaps: bool
) -> list[Text]:
    if isinstance(row, Group):
        return paragraphs(_group(row, choices, by, width, look), gaps=gaps)
    if isinstance(row, Finding):
        return paragraphs(_finding(row, choices.advice, width, look), gaps=gaps)
    return paragraphs(_unread(row, width, look), gaps=gaps)


def _notices(report: AnalyzeReport) -> list[Notice]:
    """Without those that the list shows."""
    return [notice for notice in report.notices if notice.code not in FILES]


def status(
    report: AnalyzeReport, choices: Choices, shown: Sequence[Group], width: int, look: Look
) -> Text:
    taken = choices.taken()
    edits = [finding for choice in taken for finding in choice.findings]
    left = Text("No edit is taken." * any(map(_has_fix, report.findings)), "dim")
    if edits:
        left = Text.assemble(
            (f"{counted(len(edits), 'edit')} taken", "bold"), f" in {counted(len(taken), 'file')}"
        )
        if inexact := sum(classes_of(finding) != EXACT for finding in edits):
            left.append(f", {inexact:,} not exact", DOUBTFUL)
        if hidden := len(edits) - sum(choices.has(f) for group in shown for f in group.findings):
            left.append(f", {hidden:,} hidden by Find", DOUBTFUL)
        left.append("   ").append_text(keys(("d", "shows the diff"), ("D", "dry run")))
    count = len(_notices(report)) + bool(report.left_out) + any(f.ignored for f in report.files)
    return spread(left, keys(("a", counted(count, "note"))) if count else Text(), width, look)


def notes(report: AnalyzeReport, width: int) -> list[Text]:
    notices, ignored = _notices(report), sum(file.ignored for file in report.files)
    ran = f"{counted(len(report.rules), 'rule')} ran on {counted(len(report.files), 'file')}."
    ran += f" Comments silence {counted(ignored, 'finding')}." * bool(ignored)
    left_out = [f"Left out: {name_of(each.path)} ({each.reason})" for each in report.left_out]
    more = sum(max(len(said) - _MOST_NOTES, 0) for said in (notices, left_out))
    return paragraphs(
        [
            prose(ran, width),
            notice_lines(notices[:_MOST_NOTES], width),
            [line for said in left_out[:_MOST_NOTES] for line in prose(said, width)],
            prose(f"`gpuplan analyze --details` shows {more:,} more.", width) * bool(more),
        ]
    )
