"""The one dialog that saves, and a report as the text or the JSON of its command."""

import contextlib
import io
import itertools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text
from textual.app import App
from textual.widgets import Input

from gpuplan_engine.core.errors import GpuplanError, InputError
from gpuplan_engine.core.files import write_new
from gpuplan_engine.core.paths import typed_path
from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.envelopes import UNKNOWN_OF_STAGES, answer_line
from gpuplan_engine.schema.stages import StagesReport

from ...present.look import BAD, Look
from ...present.terminal import WIDEST, drawer
from .. import paths
from ..screens.prompt import Prompt
from ..widgets.background import Background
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
        parts = [drawer(each.report)(each.report, WIDEST, look, details=False)]
        for part in [*parts, each.more(WIDEST, look)] if each.more else parts:
            drawn = console.render_lines(part, pad=False)
            lines += ["".join(segment.text for segment in row).rstrip() for row in drawn] + [""]
    return "\n".join(lines)


def _free(name: str) -> str:
    stem, suffix = os.path.splitext(name)
    names = itertools.chain([name], (f"{stem}-{count}{suffix}" for count in itertools.count(2)))
    return next(name for name in names if not os.path.lexists(name))


class _Saving(Prompt):
    """Writes off the app's thread, as a slow disk must not freeze the app."""

    def __init__(self, title: str, words: str, name: str, write: Callable[[str], Path]) -> None:
        super().__init__(title, words, name, self._start)
        self._write = write

    def on_input_submitted(self, message: Input.Submitted) -> None:
        message.stop().prevent_default()
        self._start(message.value.strip().strip("\"'"))

    def _start(self, typed: str) -> None:
        app = self.app

        def done(outcome: Path | GpuplanError) -> None:
            """Esc may have closed the dialog meanwhile."""
            failed, is_open = isinstance(outcome, GpuplanError), app.screen is self
            self._field.disabled = False
            if failed and is_open:
                self._problem.update(Text(str(outcome), BAD))
                self._field.focus()
            elif failed:
                app.notify(clean(f"Not saved: {outcome}"), severity="error", markup=False)
            else:
                app.notify(clean(f"Saved {outcome}"), markup=False)
                if is_open:
                    self.dismiss()

        self._field.disabled = True
        self._problem.update("Saving")
        Background(app.screen_stack[0]).start(lambda _: self._write(typed), done)


def ask(app: App[None], title: str, words: str, name: str, text: Callable[[Path], str]) -> None:
    """`text` gives the content for the path that was typed. `name` is offered, made unused."""

    def write(typed: str) -> Path:
        path = Path(typed_path(typed, new=True) if typed else offered)
        return write_new(path, text(path).encode(errors="backslashreplace"))

    offered, folder = _free(name), clean(paths.brief(os.curdir))
    words = f"{words}\n\nThe folder is {folder}. {_NEVER_OVER}"
    app.push_screen(_Saving(title, words, offered, write))


def save_report(app: App[None], handouts: Sequence[Handout], *, unicode: bool) -> None:
    def text(path: Path) -> str:
        is_json = path.suffix.lower() in (".json", ".jsonl")
        return as_json(handouts) if is_json else as_text(handouts, unicode=unicode)

    words = "A name that ends in .json gets what --json prints. Any other gets text."
    ask(app, "Save the report", words, f"{handouts[0].command}.txt", text)
