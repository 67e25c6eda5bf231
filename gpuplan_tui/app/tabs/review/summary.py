"""The answer at a glance: a verdict, and bars of findings and files."""

from collections import Counter
from collections.abc import Mapping, Sequence

from rich.text import Text

from gpuplan_engine.core.text import counted
from gpuplan_engine.schema.review import FileReview

from ....present.look import BAD, DOUBTFUL, GOOD, Look
from .fitting import cut
from .marks import FILES, FIXES, SEVERITIES, Mark, badge, classes_of, gravest

_LABEL = 9
_LEGEND = 50


def shares(counts: Sequence[int], cells: int) -> list[int]:
    """They fill the bar, and nothing that was counted has none."""
    total = sum(counts)
    sizes = [max(round(count * cells / total), 1) if count else 0 for count in counts]
    while total and (over := sum(sizes) - cells) and (over < 0 or max(sizes) > 1):
        sizes[sizes.index(max(sizes))] -= 1 if over > 0 else -1
    return sizes


def _bar(
    label: str, marks: Mapping[str, Mark], counts: Counter[str], cells: int, look: Look
) -> Text:
    line = Text.assemble((label.ljust(_LABEL), "dim"))
    present = {mark: counts[name] for name, mark in marks.items() if counts[name]}
    for mark, size in zip(present, shares([*present.values()], cells), strict=True):
        line.append(("▆" if look.blocks else mark.plain) * size, mark.colour)
    for mark, count in present.items():
        word = mark.word + "s" * (marks is SEVERITIES and count != 1)
        sign = mark.sign(look) if look.blocks else Text(mark.plain, mark.colour)
        line.append_text(Text.assemble("  ", sign, " ", (f"{count:,}", "bold"), " ", word))
    return line


def verdict(files: Sequence[FileReview], look: Look) -> Text:
    """Only files that were all read in full are called clean."""
    states = Counter(file.state for file in files)
    severities = {finding.severity for file in files for finding in file.findings}
    found, read = sum(len(file.findings) for file in files), len(files) - states["unread"]
    if found:
        worst = next(mark for name, mark in SEVERITIES.items() if name in severities)
        where = f" in {sum(bool(file.findings) for file in files):,} of {counted(read, 'file')}"
        line = badge(counted(found, "finding").upper(), worst.colour, look).append(where, "bold")
    elif not read:
        line = badge("NOTHING WAS READ", BAD, look)
    elif states["read"] == len(files):
        line = badge("NO FINDINGS", GOOD, look).append(f" in {counted(read, 'file')}", "bold")
    else:
        line = badge("INCOMPLETE", DOUBTFUL, look).append(" no findings in what was read", "bold")
    for state in ("unread", "partly-read"):
        if states[state]:
            mark = FILES[state]
            words = f" {counted(states[state], 'file')} {mark.word}"
            line.append_text(Text.assemble("  ", mark.sign(look), (words, f"bold {mark.colour}")))
    return line


def summary(files: Sequence[FileReview], width: int, look: Look, *, roomy: bool) -> Text:
    findings = [finding for file in files for finding in file.findings]
    cells = max(width - _LABEL - _LEGEND - 6 * (len(findings) > 99), len(FIXES))
    lines = [verdict(files, look), *[Text()] * roomy]
    if findings:
        severities = Counter[str](finding.severity for finding in findings)
        fixes = Counter(gravest(classes_of(finding)) for finding in findings)
        lines.append(_bar("Severity", SEVERITIES, severities, cells, look))
        lines.append(_bar("Fixes", FIXES, fixes, cells, look))
    if files and (roomy or not findings):
        lines.append(_bar("Files", FILES, Counter(file.state for file in files), cells, look))
    return Text("\n").join(cut(line, width, look) for line in lines)
