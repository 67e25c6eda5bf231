"""Choosing what to review: completion of a typed path, and the page that stands in for findings."""

import os
import re
from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text
from textual.widgets import Input
from textual_autocomplete import DropdownItem, TargetState

from gpuplan_engine.api import Cancelled, GpuplanError
from gpuplan_engine.core.text import clean

from ....present.blocks import pairs, spaced
from ....present.look import BAD, DOUBTFUL, Look
from ... import paths
from ...widgets.drawing import Drawing
from ...widgets.fields import Completion
from .marks import BLUE, FIXES, badge

_COUNT = re.compile(r"([\d,]+) of ([\d,]+)$")
_BAR_CELLS = 60


class Page(Drawing, can_focus=True):
    """Holds the focus while there are no findings to hold it."""


def _nearby(typed: str) -> list[str]:
    return paths.nearby(typed, folders=True) + paths.nearby(typed, kind=paths.code_kind_of)


class PathCompletion(Completion):
    """What is typed comes first if it exists, so that Enter takes a folder, not a file in it."""

    def __init__(self, target: Input) -> None:
        super().__init__(target, _nearby)

    def get_matches(
        self, target_state: TargetState, candidates: list[DropdownItem], search_string: str
    ) -> list[DropdownItem]:
        typed = target_state.text
        names = [*[typed] * bool(paths.existing(typed)), *_nearby(typed)]
        return [DropdownItem(clean(name)) for name in dict.fromkeys(names)]


def _ways(last: Sequence[str] = ()) -> RenderableType:
    here = Text.assemble("Review the working folder, ", (clean(paths.brief(os.curdir)), "bold"))
    ways: list[tuple[str, Text | str]] = [
        ("Enter", here),
        ("e", "Type or paste a path. Dropping a file on the terminal works too"),
        ("b", "Browse for a script, a notebook or a folder"),
        ("h", "Earlier runs, with those prepared by `gpuplan agent`"),
    ]
    if last:
        ways.insert(0, ("r", Text.assemble("Review again: ", (clean(paths.listed(last)), "bold"))))
    return pairs((Text(key.ljust(7), f"bold {BLUE}"), words) for key, words in ways)


def welcome(look: Look, last: Sequence[str] = (), warning: str = "") -> RenderableType:
    if warning:
        return spaced([Text(clean(warning), f"bold {DOUBTFUL}"), _ways(last)])
    return spaced(
        [
            Text("Find what wastes GPU time and memory in PyTorch code", "bold"),
            _ways(last),
            Text("Each finding says why it matters, and what its fix would do:"),
            pairs(
                (badge(m.word.upper().ljust(7), m.colour, look), m.meaning) for m in FIXES.values()
            ),
            Text(
                "The code is read, never imported or run. No file changes until you have seen "
                "its diff and typed a phrase, and every change can be rolled back.",
                "dim",
            ),
        ]
    )


def working(stage: str, width: int, look: Look) -> RenderableType:
    said = Text.assemble(badge("ANALYSING", BLUE, look), " ", (clean(stage), "bold"))
    bar = None
    if count := _COUNT.search(stage):
        done, total = (int(number.replace(",", "")) for number in count.groups())
        cells = min(width, _BAR_CELLS)
        full = cells * (done - 1) // total
        rest = (look.sign("·", ".") * (cells - full), "dim")
        bar = Text.assemble((("▆" if look.blocks else "#") * full, BLUE), rest)
    return spaced([said, bar, Text.assemble(("Esc", "bold"), " cancels")])


def failure(error: GpuplanError, look: Look) -> RenderableType:
    colour = DOUBTFUL if isinstance(error, Cancelled) else BAD
    said = Text.assemble(badge("NOT REVIEWED", colour, look), " ", (error.message, "bold"))
    return spaced([said, Text(error.hint), _ways()])
