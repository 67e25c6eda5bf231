"""The last step before the screen: every widget's lines, in what the terminal can show."""

from collections.abc import Callable

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter

from ..present import palette
from ..present.plain import in_cells


class _Ascii(LineFilter):
    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [Segment(in_cells(text), style, control) for text, style, control in segments]


class _Restyle(LineFilter):
    def __init__(self, change: Callable[[Style], Style], *, words_only: bool = False) -> None:
        super().__init__()
        self._change, self._words_only = change, words_only

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text, self._change(style), control)
            if style and (not self._words_only or any(map(str.isalnum, text)))
            else Segment(text, style, control)
            for text, style, control in segments
        ]


ASCII = _Ascii()
IN_256 = _Restyle(palette.in_256)
SIXTEEN = _Restyle(palette.in_sixteen)
NO_COLOUR = _Restyle(palette.in_none)
ON_LIGHT = _Restyle(palette.on_light, words_only=True)
