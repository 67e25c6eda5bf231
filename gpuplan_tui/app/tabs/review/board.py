"""The findings beside the code and the explanation of the one under the cursor."""

import threading
import time
from collections.abc import Sequence
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from gpuplan_engine.api import GpuplanError
from gpuplan_engine.schema.review import FileReview, Finding

from ...screens.dialogs import Reader
from ...widgets.background import Background, Call
from ...widgets.drawing import Drawing, look_of
from . import code, words
from .choices import Choices
from .findings import Findings
from .fitting import Fitted, paragraphs, prose
from .messages import FileChanged, Moved
from .pane import Pane
from .rows import Group, Row, title_of
from .summary import summary

_HELD_KEY_SECONDS = 0.12


class Board(Vertical):
    BINDING_GROUP_TITLE = "Findings"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "read", "All about this row, on a page", False, id="read-finding"),
        Binding("tab", "app.focus_next", "Next pane, to scroll it", False, id="next-review-pane"),
    ]

    def __init__(self, choices: Choices) -> None:
        super().__init__()
        self._choices, self._work = choices, Background(self)
        self._summary, self.findings = Drawing("glance"), Findings(choices, self._follow)
        self._code, self._why = Pane("code"), Pane("why")
        self._one_at_a_time, self._loaded_at = threading.Lock(), 0.0
        self._subject: code.Subject | None = None
        self._excerpt: code.Excerpt | GpuplanError | None = None

    @property
    def loading_code(self) -> bool:
        return self._work.busy

    @property
    def _roomy(self) -> bool:
        return bool(self.parent and self.parent.has_class("roomy"))

    def compose(self) -> ComposeResult:
        yield self._summary
        yield Horizontal(self.findings, Vertical(self._code, self._why, id="beside"), id="panes")

    def on_unmount(self) -> None:
        self._work.stop()

    def show(self) -> None:
        self._summary.show(self._draw_summary)
        self._subject = None
        self.findings.fill()

    def _draw_summary(self, width: int, _: int) -> RenderableType:
        return summary([*self._choices.files.values()], width, look_of(self), roomy=self._roomy)

    def _explain(self, row: Row, width: int, *, gaps: bool) -> list[Text]:
        by, look = self.findings.by, look_of(self)
        return words.explanation(row, self._choices, by, width, look, gaps=gaps)

    def _follow(self) -> None:
        self.post_message(Moved())
        row = self.findings.selected
        subject = None if row is None else self._subject_of(row)
        self._why.display, self._code.display = row is not None, subject is not None
        if row is not None:
            title = row.rule if isinstance(row, Finding) else self._title(row)
            self._why.show(title, lambda width: self._explain(row, width, gaps=self._roomy))
        if subject != self._subject:
            self._subject = subject
            self._work.stop()
            if row is not None and subject:
                self._load(subject, self._title(row))

    def _title(self, row: Row) -> str:
        if isinstance(row, Group):
            return title_of(row, self.findings.by, self._choices)
        name, cell = self._choices.name(row.path), f", cell {row.cell}" * bool(row.cell)
        return name + cell + f", line {row.line}" * bool(row.line)

    def _subject_of(self, row: Row) -> code.Subject | None:
        """A file's heading shows the edits that are taken in it."""
        if isinstance(row, FileReview):
            place = row.line and row.sha256 and (row.cell, row.line, row.line)
            return code.Subject(row.path, row.sha256, place=place) if place else None
        if isinstance(row, Finding):
            place, ids = (row.cell, row.line, row.end_line), (row.id,) if row.fix else ()
            return code.Subject(row.path, self._choices.files[row.path].sha256, ids, place)
        if self.findings.by == "file" and row.key and (taken := self._choices.of(row.key)).ids:
            return code.Subject(taken.path, taken.sha256, taken.ids)
        return None

    def _load(self, subject: code.Subject, title: str) -> None:
        def done(outcome: code.Excerpt | GpuplanError | None) -> None:
            self._excerpt = outcome
            if outcome is None:
                self.post_message(FileChanged(subject.path))
            else:
                self._code.show(title, lambda w: self._code_lines(w, wide=self._roomy), self._top)

        def work(call: Call) -> code.Excerpt | None:
            time.sleep(_HELD_KEY_SECONDS * hurried)  # or each row passed would slow the next key
            with self._one_at_a_time:
                call.cancel.check()
                return code.excerpt(subject, look)

        hurried = time.monotonic() - self._loaded_at < _HELD_KEY_SECONDS
        look, self._excerpt, self._loaded_at = look_of(self), None, time.monotonic()
        self._code.wait(title, "Working out the diff" if subject.ids else "Reading the file")
        self._work.start(work, done)

    def _top(self, _: Sequence[Text]) -> int:
        if isinstance(self._excerpt, code.Excerpt):
            shown = self._excerpt.widened() if self._roomy else self._excerpt
            return shown.top(*self._code.size, look_of(self))
        return 0

    def _code_lines(self, width: int, *, wide: bool = False) -> list[Text]:
        if isinstance(self._excerpt, GpuplanError):
            return words.error_lines(self._excerpt, width)
        if self._excerpt is None:
            return []
        return (self._excerpt.widened() if wide else self._excerpt).rows(width, look_of(self))

    def action_read(self) -> None:
        if (row := self.findings.selected) is None:
            return

        def page(width: int) -> list[Text]:
            title = prose(Text(self._title(row), "bold"), width)
            shown = self._code_lines(width) if self._subject else []
            return paragraphs([title, shown, self._explain(row, width, gaps=True)])

        self.app.push_screen(
            Reader(row.rule if isinstance(row, Finding) else "Review", Fitted(page))
        )
