"""Diffs and source lines, numbered and wrapped so that every character can be seen."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rich.text import Text

from gpuplan_engine.core.text import decode
from gpuplan_engine.review import documents
from gpuplan_engine.review.patching import patched
from gpuplan_engine.review.source import Unreadable, split_lines
from gpuplan_engine.review.walking import read_bytes

from ....present.look import BAD, DOUBTFUL, GOOD, Look
from ....present.review import code_line, diff_lines
from .fitting import folded

_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+\d+(?:,\d+)? @@(.*)")
_TINTS = {"+": GOOD, "-": BAD}
_AROUND = 20  # lines of source on each side of a finding
_LONGEST_SOURCE_LINE = 4000


@dataclass(frozen=True)
class Subject:
    """The fixes of `ids` as a diff; with none, the `place`: a cell, a first and a last line."""

    path: str
    sha256: str | None
    ids: tuple[str, ...] = ()
    place: tuple[int | None, int, int] | None = None


@dataclass(frozen=True)
class _Line:
    number: int | None
    sign: Text
    code: Text

    @property
    def marked(self) -> bool:
        return self.sign.plain != " "


@dataclass(frozen=True)
class Excerpt:
    """`before` and `after` are the source around a diff, for a pane that has room for it."""

    lines: Sequence[_Line]
    before: Sequence[_Line] = ()
    after: Sequence[_Line] = ()

    def widened(self) -> "Excerpt":
        return Excerpt([*self.before, *self.lines, *self.after])

    def _rows(self, width: int, look: Look) -> list[list[Text]]:
        digits = len(str(max((line.number or 0 for line in self.lines), default=0)))

        def gutter(line: _Line) -> Text:
            return Text.assemble((f"{line.number or '':>{digits}} ", "dim"), line.sign, " ")

        every = [folded(line.code, width, look, gutter(line)) for line in self.lines]
        for line, rows in zip(self.lines, every, strict=True):
            for row in rows if line.marked else ():
                row.style = _TINTS.get(line.sign.plain, "")
        return every

    def rows(self, width: int, look: Look) -> list[Text]:
        return [row for rows in self._rows(width, look) for row in rows]

    def top(self, width: int, height: int, look: Look) -> int:
        """The first row of a view that has the marked lines in its middle, or starts on them."""
        pairs = zip(self.lines, self._rows(width, look), strict=True)
        flags = [line.marked for line, rows in pairs for _ in rows]
        marked = [at for at, flag in enumerate(flags) if flag] or [0]
        return marked[0] - max(height - (marked[-1] + 1 - marked[0]), 0) // 2


def of_diff(diff: str, look: Look) -> Excerpt:
    """Numbered as the findings are, by the file before the edits, so a new line has none."""
    lines: list[_Line] = []
    number = None
    for line in diff_lines(diff, look):
        sign = line.plain[:1]
        if hunk := _HUNK.match(line.plain):
            label = hunk[2].strip() or look.sign("⋯", "...") * (number is not None)
            number = int(hunk[1])
            lines += [_Line(None, Text(" "), Text(label, "dim"))] * bool(label)
        elif number is not None and sign in ("-", "+", " "):
            mark, code = Text.assemble(line).divide([1])
            mark.stylize("bold")
            lines.append(_Line(None if sign == "+" else number, mark, code))
            number += sign != "+"
        elif number is not None:
            lines.append(_Line(None, Text(" "), line))
    return Excerpt(lines)


def _source(path: str, data: bytes, cell: int | None) -> list[str]:
    try:
        chunks = documents.read(path, data).source.chunks
        text = next((chunk.text for chunk in chunks if chunk.cell == cell), "")
    except Unreadable:
        text = "" if cell else decode(data)
    return [line.rstrip("\r\n") for line in split_lines(text)] if text else []


def _of_source(source: Sequence[str], first: int, last: int, look: Look) -> Excerpt:
    start, lines = max(first - _AROUND, 1), []
    for number, text in enumerate(source[start - 1 : last + _AROUND], start):
        code, marked = code_line(text[:_LONGEST_SOURCE_LINE], look), first <= number <= last
        if (over := len(text) - _LONGEST_SOURCE_LINE) > 0:
            code.append(f" and {over:,} more characters ", "reverse")
        if marked:
            code.stylize("bold")
        sign = Text(look.sign("▶", ">") if marked else " ", DOUBTFUL)
        lines.append(_Line(number, sign, code))
    return Excerpt(lines)


def _in_its_source(diff: Excerpt, source: Sequence[str], look: Look) -> Excerpt:
    """Only where the diff numbers its lines as the source does, which a notebook's does not."""

    def line(number: int) -> _Line:
        return _Line(number, Text(" "), code_line(source[number - 1], look))

    known = {each.number: each.code.plain for each in diff.lines if each.number}
    if not known or any(n > len(source) or line(n).code.plain != known[n] for n in known):
        return diff
    first, last = min(known), max(known)
    sides = range(max(first - _AROUND, 1), first), range(last + 1, len(source) + 1)[:_AROUND]
    if any(len(source[n - 1]) > _LONGEST_SOURCE_LINE for side in sides for n in side):
        return diff
    return Excerpt(diff.lines, *([*map(line, side)] for side in sides))


def bytes_seen(path: str, sha256: str | None) -> bytes | None:
    """None if the file is no longer what was analysed."""
    try:
        data = read_bytes(path)
    except Unreadable:
        return None
    return data if hashlib.sha256(data).hexdigest() == sha256 else None


def excerpt(subject: Subject, look: Look) -> Excerpt | None:
    """None if the file has changed. Raises `InputError` for edits that cannot be made."""
    if (data := bytes_seen(subject.path, subject.sha256)) is None:
        return None
    if subject.ids or subject.place is None:
        diff = of_diff(patched(subject.path, data, subject.ids).diff, look)
        return _in_its_source(diff, _source(subject.path, data, None), look)
    cell, first, last = subject.place
    return _of_source(_source(subject.path, data, cell), first, last, look)
