"""The one dialog that saves, and a report as the text or the JSON of its command."""

import contextlib
import io
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from textual.app import App

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.core.files import write_new
from gpuplan_engine.core.paths import typed_path
from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.envelopes import UNKNOWN_OF_STAGES, answer_line
from gpuplan_engine.schema.stages import StagesReport

from ...present.look import Look
from ...present.terminal import WIDEST, _drawer
from .. import paths
from ..screens.prompt import Prompt
from . import quoting
from .handout import Handout

_NEVER_OVER = "A file that is there is never replaced."


def as_json(handouts: Sequence[Handout]) -> str:
    """One document a line."""
    lines = []
    for each in handouts:
        unknown = UNKNOWN_OF_STAGES if isinstance(each.report, StagesReport) else ()
        lines.append(answer_line(each.command, each.report, **dict.fromkeys(unknown)))
    return "".join(lines)


def as_text(handouts: Sequence[Handout], *, unicode: bool = True) -> str:
    """Each report under its command, without colour."""
    console = Console(file=io.StringIO(), width=WIDEST, color_system=None, legacy_windows=False)
    look, lines = Look(colour=False, unicode=unicode), []
    for each in handouts:
        if not each.uncopied:
            with contextlib.suppress(InputError):  # the report is of use without its command
                lines += [f"$ {quoting.line([each.words], quoting.users_shell())}", ""]
        parts = [_drawer(each.report)(each.report, WIDEST, look, details=False)]
        for part in [*parts, each.more(WIDEST, look)] if each.more else parts:
            drawn = console.render_lines(part, pad=False)
            lines += ["".join(segment.text for segment in row).rstrip() for row in drawn] + [""]
    return "\n".join(lines)


def _free(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    names = itertools.chain([name], (f"{stem}-{count}{suffix}" for count in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


def ask(app: App[None], title: str, words: str, name: str, text: Callable[[Path], str]) -> None:
    """`text` gives the content for the path that was typed. `name` is offered, made unused."""

    def write(typed: str) -> None:
        path = Path(typed_path(typed, new=True) if typed else offered)
        saved = write_new(path, text(path).encode(errors="backslashreplace"))
        app.notify(clean(f"Saved {saved}"), markup=False)

    offered, folder = _free(name), clean(paths.brief(os.curdir))
    words = f"{words}\n\nThe folder is {folder}. {_NEVER_OVER}"
    app.push_screen(Prompt(title, words, offered, write))


def save_report(app: App[None], handouts: Sequence[Handout], *, unicode: bool) -> None:
    def text(path: Path) -> str:
        is_json = path.suffix.lower() in (".json", ".jsonl")
        return as_json(handouts) if is_json else as_text(handouts, unicode=unicode)

    words = "A name that ends in .json gets what --json prints. Any other gets text."
    ask(app, "Save the report", words, f"{handouts[0].command}.txt", text)
