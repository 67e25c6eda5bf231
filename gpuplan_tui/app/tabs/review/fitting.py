"""Fits text to a width. Prose breaks between words; code breaks anywhere and loses nothing."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.text import Text

from ....present.look import Look

_MEASURER = Console(color_system=None)
_NARROWEST = 8
_MARKS_A_CELL = 4  # characters, since combining ones take no room
_BETWEEN_TOKENS = re.compile(r".*(?:[(\[.]|\S(?= ))")


@dataclass(frozen=True)
class Fitted:
    """Lines that are made for the width at which Rich draws them."""

    lines: Callable[[int], Sequence[Text]]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield Text("\n", no_wrap=True).join(self.lines(options.max_width))


def cut(line: Text, width: int, look: Look) -> Text:
    """Exactly `width` cells."""
    line = line.copy()
    if line.cell_len > width:
        line.truncate(max(width - 1, 0), overflow="crop")
        line.append(look.sign("…", "~"))
    line.pad_right(width - line.cell_len)
    return line


def ending(name: str, width: int, look: Look) -> str:
    """A path without its start, since the file's own name is at the end."""
    if cell_len(name) <= width:
        return name
    return look.sign("…", "~") + set_cell_size(name[::-1], max(width - 1, 0))[::-1]


def spread(left: Text, right: Text, width: int, look: Look) -> Text:
    """One at each end of a line. The left one gives way."""
    return Text.assemble(cut(left, max(width - right.cell_len - 1, 0), look), " ", right)


def prose(words: Text | str, width: int, label: Text | None = None) -> list[Text]:
    """Wrapped, and hanging from its `label`."""
    label = label or Text()
    room = max(width - label.cell_len, _NARROWEST)
    lines = Text.assemble(words).wrap(_MEASURER, room, overflow="fold")
    return [
        Text.assemble(" " * label.cell_len if at else label, line) for at, line in enumerate(lines)
    ]


def rows_of(renderable: RenderableType, width: int) -> list[Text]:
    rows = _MEASURER.render_lines(renderable, _MEASURER.options.update_width(width), pad=False)
    return [Text.assemble(*((part.text, part.style or "") for part in row)) for row in rows]


def _breaks(code: str, room: int) -> Iterator[int]:
    """Between tokens where one is near. A space goes to the next row, where it can be seen."""
    if not code:
        return
    at = 0
    while at + len(row := chop_cells(code[at : at + _MARKS_A_CELL * room], room)[0]) < len(code):
        near = _BETWEEN_TOKENS.match(row)
        at += near.end() if near and near.end() > len(row) * 2 // 3 else len(row)
        yield at


def folded(code: Text, width: int, look: Look, gutter: Text | None = None) -> list[Text]:
    """The rows of one line. Those after the first have a mark in place of the `gutter`."""
    gutter = gutter or Text()
    if gutter.cell_len + code.cell_len <= width:
        return [Text.assemble(gutter, code)]
    mark = Text(f"{look.sign('↪', '>')} ".rjust(gutter.cell_len), "dim")
    rows = code.divide(_breaks(code.plain, max(width - mark.cell_len, _NARROWEST)))
    return [Text.assemble(mark if at else gutter, row) for at, row in enumerate(rows)]


def paragraphs(blocks: Iterable[list[Text]], *, gaps: bool = True) -> list[Text]:
    lines = [line for block in blocks if block for line in (*[Text()] * gaps, *block)]
    return lines[gaps:]


def keys(*pairs: tuple[str, str]) -> Text:
    return Text("   ").join(Text.assemble((key, "bold"), " ", words) for key, words in pairs)
