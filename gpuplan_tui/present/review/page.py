"""The text of `analyze`: a verdict, each finding with its line, then each rule's reasons once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.review import (
    AnalyzeReport,
    DiffReport,
    Finding,
    Fix,
    Gate,
    RuleInfo,
    RulesReport,
    Severity,
)

from ..blocks import notice_label, pairs, spaced
from ..doctor.findings import SIGNS, sign
from ..look import BAD, DOUBTFUL, GOOD, Look
from .code import code_line, diff_lines
from .past import past_runs

_SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_SHOWN_ELSEWHERE = ("unread", "partly-read", "fix-withheld")
_MOST_FINDINGS, _MOST_EXPLAINED, _MOST_NAMES, _FEWEST_FOR_BARS = 40, 5, 4, 3


def _worst(findings: Iterable[Finding]) -> str:
    return min((finding.severity for finding in findings), key=_SEVERITIES.index)


def _verdict(report: AnalyzeReport, look: Look) -> Text:
    unread = sum(file.state != "read" for file in report.files)
    files = counted(len(report.files), "file")
    if found := report.findings:
        level, word = _worst(found), counted(len(found), "finding").upper()
        counts = Counter(finding.severity for finding in found)
        said = ", ".join(counted(counts[name], name) for name in _SEVERITIES if counts[name])
        holding = len({finding.path for finding in found})
        said += f" in {holding:,} of {files}" * (len(report.files) > 1)
        said += f"; {unread:,} not wholly read" * bool(unread)
    elif unread:
        level, word = "error", "NOT READ" if unread == len(report.files) else "INCOMPLETE"
        if any(file.state == "partly-read" for file in report.files):
            word = "INCOMPLETE"
        said = f"{unread:,} of {files} not wholly read"
        said += "; no findings in the rest" * (word == "INCOMPLETE")
    else:
        level, word, said = "ok", "NO FINDINGS", f"{files}, {counted(len(report.rules), 'rule')}"
    fancy, _, colour = SIGNS[level]
    badge = f" {fancy} {word} " if look.unicode else f" {word} "
    style = f"bold #ffffff on {colour}" if look.colour else "bold reverse"
    return Text.assemble((badge, style), (f" {said}", "bold"))


def _bars(findings: Sequence[Finding], width: int, look: Look) -> RenderableType | None:
    counts = Counter(finding.rule for finding in findings)
    if len(counts) < 2 or max(counts.values()) < _FEWEST_FOR_BARS:
        return None
    most, label = max(counts.values()), max(map(len, counts))
    cells = min(max(width - label - len(str(most)) - 5, 1), 2 * most, 30)
    rows = []
    for rule, count in counts.most_common():
        level = _worst(finding for finding in findings if finding.rule == rule)
        bar = ("▇" if look.blocks else "#") * max(round(cells * count / most), 1)
        words = f" {rule.ljust(label)} ", (bar, SIGNS[level][2]), f" {count:,}"
        rows.append(Text.assemble(sign(level, look), *words))
    return Group(*rows)


def _fix(fix: Fix) -> Text:
    colour = GOOD if fix.classes == ("exact",) else BAD if "risky" in fix.classes else DOUBTFUL
    classes = ", ".join(fix.classes)
    return Text.assemble((f"Fix ({classes}): ", colour), clean(fix.title))


def _finding(finding: Finding, width: int, look: Look) -> RenderableType:
    place = f"cell {finding.cell}, line {finding.line}" if finding.cell else f"line {finding.line}"
    head = Text.assemble((finding.rule, "bold"), (f"  {place}", "dim"))
    body: list[RenderableType] = [Text(finding.message)]
    if finding.source_line is not None:
        code = code_line(finding.source_line.lstrip(" \t"), look)
        gutter, room = Text(look.sign("│ ", "| "), "dim"), max(width - 4, 8)
        body += [gutter + row for row in _folded(code, room)]
    if finding.fix:
        body.append(_fix(finding.fix))
    elif finding.fix_withheld:
        body.append(Text(f"No fix is offered, because {finding.fix_withheld}.", DOUBTFUL))
    else:
        body.append(Text("No automatic fix", "dim"))
    title = Text.assemble(sign(finding.severity, look), " ", head)
    return Group(title, Padding(Group(*body), (0, 0, 0, 2)))


def _folded(line: Text, room: int) -> list[Text]:
    """Cut by cells, so that no space is lost or moved as it would be in wrapping prose."""
    cuts, used = [], 0
    for at, char in enumerate(line.plain if line.cell_len > room else ""):
        if (used := used + cell_len(char)) > room:
            cuts.append(at)
            used = cell_len(char)
    return list(line.divide(cuts))


def _shown(findings: Sequence[Finding], details: bool) -> list[Finding]:
    """The most severe, in the order of the files."""
    ranked = sorted(enumerate(findings), key=lambda pair: _SEVERITIES.index(pair[1].severity))
    return [
        findings[at] for at in sorted(at for at, _ in ranked[: None if details else _MOST_FINDINGS])
    ]


def _by_file(findings: Sequence[Finding], width: int, look: Look) -> list[RenderableType]:
    return [
        Group(
            Text(clean(path), "bold underline", overflow="fold"),
            *[_finding(finding, width, look) for finding in of_file],
        )
        for path, of_file in groupby(findings, key=lambda finding: finding.path)
    ]


def _reasons(name: str, rule: Finding | RuleInfo) -> RenderableType:
    rows = ("Why", rule.why), ("Do", rule.advice), ("Backfires", rule.backfires)
    return Group(Text(name, "bold"), Padding(pairs(rows), (0, 0, 0, 2)))


def _unread(report: AnalyzeReport, look: Look) -> RenderableType | None:
    rows = []
    for file in report.files:
        if file.state != "read":
            state = " was not read. " if file.state == "unread" else " was only partly read. "
            words = Text.assemble((clean(file.path), "bold"), (state, BAD), file.problem or "")
            rows.append((sign("error", look), words))
    return pairs(rows) if rows else None


def _gate(gate: Gate) -> tuple[Text, str]:
    level = {"note": "", "warning": " of warning or worse", "error": " that is an error"}
    if gate.passed:
        return Text("Gate passed:", f"bold {GOOD}"), f"no finding{level[gate.fail_on]}."
    causes = [f"{counted(gate.findings, 'finding')} at {gate.fail_on} or above"] * bool(
        gate.findings
    )
    causes += [f"{counted(gate.files, 'file')} not wholly read"] * bool(gate.files)
    return Text("Gate failed:", f"bold {BAD}"), " and ".join(causes) + "."


def _notices(notices: Iterable[Notice]) -> list[tuple[Text | str, Text | str]]:
    return [(notice_label(notice), notice.message) for notice in notices]


def _footer(report: AnalyzeReport, hidden: str, details: bool) -> RenderableType | None:
    rows = _notices(n for n in report.notices if n.code not in _SHOWN_ELSEWHERE)
    if left := report.left_out:
        names = [f"{clean(each.path)} ({each.reason})" for each in left]
        more = 0 if details else max(len(names) - _MOST_NAMES, 0)
        listed = ", ".join(names[: len(names) - more]) + f" and {more:,} more" * bool(more)
        rows.append(("Left out:", f"{listed}."))
    if ignored := sum(file.ignored for file in report.files):
        rows.append(("Ignored:", f"{counted(ignored, 'finding')}, by comments."))
    if hidden:
        rows.append(("More:", f"--details shows {hidden}."))
    if exact := [f for f in report.findings if f.fix and f.fix.classes == ("exact",)]:
        words = f"--patch prints {counted(len(exact), 'exact fix')} as a diff."
        rows.append(("Next:", words))
    elif fixable := next((f for f in report.findings if f.fix), None):
        rows.append(("Next:", f"--patch --rule {fixable.rule} prints that rule's fix as a diff."))
    if report.gate:
        rows.append(_gate(report.gate))
    return Group(*[pairs([row]) for row in rows]) if rows else None


def _analysis(report: AnalyzeReport, width: int, look: Look, details: bool) -> RenderableType:
    shown = _shown(report.findings, details)
    rules = {finding.rule: finding for finding in shown}
    explained = details or len(report.files) == 1 or len(rules) <= _MOST_EXPLAINED
    hidden = [f"the other {len(report.findings) - len(shown):,}"] * (
        len(shown) < len(report.findings)
    )
    hidden += ["why each rule matters and when its fix backfires"] * (not explained)
    return spaced(
        [
            _verdict(report, look),
            _bars(report.findings, width, look),
            _unread(report, look),
            *_by_file(shown, width, look),
            past_runs(report, width, look, details),
            *[_reasons(name, finding) for name, finding in rules.items() if explained],
            _footer(report, ", and ".join(hidden), details),
        ]
    )


def _rules(report: RulesReport, look: Look, details: bool) -> RenderableType:
    if details:
        return spaced(_reasons(f"{r.id} ({r.severity}): {r.title}", r) for r in report.rules)
    rows = [
        (Text.assemble(sign(rule.severity, look), " ", (rule.id, "bold")), rule.title)
        for rule in report.rules
    ]
    key = Text("  ").join(
        sign(name, look) + Text(f" {name}", "not bold dim") for name in _SEVERITIES
    )
    return spaced([pairs(rows), key])


def whole(
    report: AnalyzeReport | RulesReport | DiffReport, width: int, look: Look, *, details: bool
) -> RenderableType:
    if isinstance(report, RulesReport):
        return _rules(report, look, details)
    if isinstance(report, DiffReport):
        rows, more = [], Text(look.sign("↪", ">"), "dim")
        for line in diff_lines(report.diff, look):
            first, *rest = _folded(line, max(width - 1, 8))
            rows += [first, *[Text.assemble(more, row) for row in rest]]
        said = pairs(_notices(report.notices)) if report.notices else None
        return spaced([Group(*rows) if rows else None, said])
    return _analysis(report, width, look, details)
