"""One file's rows: the margin, the number and the code, with what is said of a line beneath it."""

from collections.abc import Sequence

from rich.text import Text

from gpuplan_engine.core.text import counted

from .....present import margin
from .....present.look import DOUBTFUL, Look
from .....present.margin import Mark
from .....present.review import code_line
from ...review.fitting import folded

_LONGEST_WHOLE, _AROUND = 3000, 30  # lines: a longer file is shown only around its marks
_LONGEST_LINE = 4000
_WIDE = 90


class Listing:
    """Without the file's `lines`, each marked line stands alone, as the report has it."""

    def __init__(
        self, lines: Sequence[str], marks: Sequence[Mark], most: int, width: int, look: Look
    ) -> None:
        self._most, self._look, self.width = most, look, width
        self._marks = {mark.at.line: mark for mark in marks}
        self._code = {number: mark.at.text for number, mark in self._marks.items()}
        near = {n + by for n in (1, *self._marks) for by in range(-_AROUND, _AROUND + 1)}
        self._code |= {
            number: text
            for number, text in enumerate(lines, 1)
            if len(lines) <= _LONGEST_WHOLE or number in near
        }
        self._last = max(len(lines), *self._code, 0)
        self._rows = {number: self._drawn(number) for number in sorted(self._code)}

    def _drawn(self, number: int, *, chosen: bool = False) -> list[Text]:
        mark, text, look = self._marks.get(number), self._code[number], self._look
        code = code_line(text[:_LONGEST_LINE], look)
        if (over := len(text) - _LONGEST_LINE) > 0:
            code.append(f" and {counted(over, 'more character')} ", "reverse")
        cells = 14 if self.width >= _WIDE else 6
        gutter = Text.assemble(
            margin.margin(mark.held if mark else None, self._most, cells, look),
            (str(number).rjust(len(str(self._last))), "bold" if mark else "dim"),
            (look.sign("▶", ">"), f"bold {DOUBTFUL}") if chosen else (look.sign("│", "|"), "dim"),
            " ",
        )
        rows = folded(code, self.width, look, gutter)
        arrow = Text(f"{look.sign('↑', '^')} ".rjust(gutter.cell_len + 2))
        rows += [arrow + words for words in (mark.words if mark else ())]
        for row in rows if chosen else ():
            row.style = DOUBTFUL  # the pane's tint
        return rows

    def rows(self, chosen: int | None) -> tuple[list[Text], int]:
        """And the place of the chosen line among them."""
        rows: list[Text] = []
        place = before = 0
        for number in (*self._rows, self._last + 1):
            if skipped := number - before - 1:
                gap = f"{self._look.sign('⋯', '...')} {counted(skipped, 'line')} not shown"
                rows.append(Text.assemble((gap, "dim")))
            before, place = number, len(rows) if number == chosen else place
            is_chosen = number == chosen
            rows += self._drawn(number, chosen=True) if is_chosen else self._rows.get(number, ())
        return rows, place
