"""What a test command prints: written by its thread, and read by the screen."""

from collections import deque
from collections.abc import Sequence

from rich.text import Text

from gpuplan_engine.core.text import counted

from ....present.look import Look
from .fitting import folded

_MOST_LINES = 2000
_LONGEST_LINE = 4000


class Output:
    """Keeps the last lines, and says how many went before them."""

    def __init__(self) -> None:
        self._lines: deque[tuple[int, str, str]] = deque(maxlen=_MOST_LINES)
        self._rows: dict[int, list[Text]] = {}
        self._width = 0
        self.count = 0

    def add(self, line: str, style: str = "") -> None:
        if (over := len(line) - _LONGEST_LINE) > 0:
            line = f"{line[:_LONGEST_LINE]} ({counted(over, 'more character')})"
        self._lines.append((self.count, line, style))
        self.count += 1

    def rows(self, width: int, look: Look) -> Sequence[Text]:
        lines, known = self._lines.copy(), self._rows if width == self._width else {}
        self._width, self._rows = (
            width,
            {
                at: known.get(at) or folded(Text.assemble((line, style)), width, look)
                for at, line, style in lines
            },
        )
        dropped = lines[0][0] if lines else 0
        first = [Text(f"{counted(dropped, 'earlier line')} left out", "dim")] * bool(dropped)
        return first + [row for rows in self._rows.values() for row in rows]
