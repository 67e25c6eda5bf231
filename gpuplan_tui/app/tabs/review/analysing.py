"""Analyses what is picked, keeps its findings current, and shows one view at a time."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.widget import Widget
from textual.widgets import Label

from gpuplan_engine.api import GpuplanError, Progress
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.review import AnalyzeReport

from ....present.look import DOUBTFUL
from ... import paths
from ...shared import shared_of
from ...widgets.background import Background, Call
from ...widgets.drawing import Drawing, look_of
from ...widgets.fields import PathField, TextField
from ..base import Tab
from . import analysis, opening, words
from .board import Board
from .choices import Choice, Choices, by_file
from .history import History
from .messages import FileChanged, FileWritten
from .rows import Group
from .run_view import RunView
from .turn import Turn

if TYPE_CHECKING:
    from .saving import Saving

_ROOMY, _TALL = (110, 32), 48


class Analysing(Tab):
    """The Review tab without its keys."""

    def __init__(self) -> None:
        super().__init__()
        self.choices, self._work, self._looking = Choices(), Background(self), Background(self)
        # The last path is only offered: analysing it may recover an apply, which writes.
        last = shared_of(self).keeper.state.review or ()
        self._paths: tuple[str, ...] = ()
        self._last = tuple(os.path.expanduser(paths.brief(p)) for p in last if "\0" not in p)
        self._changed: set[str] = set()  # files that wait to be analysed again
        self._warned = False  # of an interrupted apply, on the opening page
        self._news = ""  # stays until the next diff or path is opened
        self._turns: dict[Choice, Turn] = {}
        self.report: AnalyzeReport | None = None
        self._path = PathField("", "A script, a notebook or a folder", "path")
        self._find = TextField("", "/ rule, file, exact", "find")
        self._fields = Horizontal(
            Label("Path"), self._path, Label("Find"), self._find, classes="fields"
        )
        self._page, self._status = opening.Page("page"), Drawing("review-status")
        self.board, self.run, self.history = Board(self.choices), RunView(), History()
        self._view: Widget = self._page
        self._under_run: Widget = self.board
        self._saving: Saving | None = None  # mounted when it is first asked for

    @property
    def busy(self) -> bool:
        return self._work.busy or self.run.doing is not None or self._dry_running

    @property
    def _dry_running(self) -> bool:
        return bool(self._saving and self._saving.work.busy)

    @property
    def at_stake(self) -> str | None:
        return (
            "The file that is being patched gets its original back." if self.run.writing else None
        )

    def compose(self) -> ComposeResult:
        self.set_class(not look_of(self).unicode, "ascii")
        self.board.display = self.run.display = self.history.display = False
        self._welcome()
        self._status.show(self._draw_status)
        yield from (self._fields, self._page, self.board, self.run, self.history, self._status)
        yield opening.PathCompletion(self._path)

    def on_mount(self) -> None:
        """After a kill, the last file may still hold edits that nothing has validated."""

        def done(found: Sequence[Notice] | GpuplanError) -> None:
            if found and not isinstance(found, GpuplanError) and not self._paths:
                self._welcome(" ".join(notice.message for notice in found))

        if self._last:
            self._looking.start(lambda _: analysis.recovered(self._last, recover=False), done)

    def _welcome(self, warning: str = "") -> None:
        self._warned = bool(warning)
        if warning and not shared_of(self).readonly:
            warning += " So does r."
        self._page.show(lambda *_: opening.welcome(look_of(self), self._last, warning))

    def on_resize(self) -> None:
        width, height = self.outer_size
        self.set_class(height >= _TALL, "tall")
        self.set_class(width >= _ROOMY[0] and height >= _ROOMY[1], "roomy")

    def on_unmount(self) -> None:
        self._looking.stop()
        self._work.stop()

    def abandon(self) -> None:
        self.run.abandon()

    def enter(self) -> None:
        inner: dict[Widget, Widget] = {self.board: self.board.findings, self.run: self.run.diff}
        self.screen.set_focus(inner.get(self._view, self._view))

    @property
    def _home(self) -> Widget:
        return self.board if self.report else self._page

    def _show(self, view: Widget) -> None:
        self._view = view
        for other in (self._page, self.board, self.run, self.history):
            other.display = other is view
        self._fields.display = view is not self.run
        self._status.display = view is self.board
        self._find.disabled = view is not self.board
        if self.display and not self._path.has_focus:
            self.enter()
        self.on_moved()
        self.refresh_bindings()

    def _draw_status(self, width: int, _: int) -> RenderableType:
        if self.report is None:
            return ""
        if self._changed:
            return Text("Analysing what has changed", "bold")
        shown = self.board.findings.groups
        line = words.status(self.report, self.choices, shown, width, look_of(self))
        return Text.assemble((self._news, f"bold {DOUBTFUL}"), "\n", line) if self._news else line

    def on_findings_changed(self) -> None:
        self._status.redraw()
        self.on_moved()

    def _choice_in_view(self) -> Choice | None:
        if self._view is self.run:
            return self.run.turn.choice if self.run.turn.unwritten else None
        row = self.board.findings.selected if self._view is self.board else None
        path = row.key if isinstance(row, Group) else row and row.path
        if row and path not in self.choices.files and len(taken := self.choices.taken()) == 1:
            return taken[0]  # on the heading of a rule or a severity
        return self.choices.of(path) if path and path in self.choices.files else None

    def catch_up(self) -> None:
        self.on_moved()

    def on_moved(self) -> None:
        if self._saving:
            self._saving.follow()

    def open(self, found: Sequence[str]) -> None:
        def work(call: Call) -> AnalyzeReport:
            return analysis.analysed(found, call.relay(progress), call.cancel, recover=recover)

        def progress(step: Progress) -> None:
            self._page.show(lambda width, _: opening.working(step.stage, width, look_of(self)))

        def done(outcome: AnalyzeReport | GpuplanError) -> None:
            if isinstance(outcome, AnalyzeReport):
                told = (n.message for n in outcome.notices if n.code in analysis.ON_RECOVERY)
                self._news = " ".join(told) or self._news
            self._finish(outcome)
            self._status.redraw()

        recover = not shared_of(self).readonly
        if tuple(found) != self._paths:
            self._find.value = ""
            self.board.findings.start_again()
        self._paths, self.report, self._news = tuple(found), None, ""
        shared_of(self).keeper.keep(review=tuple(map(os.path.abspath, found)))
        self.choices.folder = found[0] if len(found) == 1 else ""
        self._changed.clear()
        self._path.put(paths.listed(found) if found != (os.curdir,) else os.curdir)
        progress(Progress(stage="Looking for files"))
        self._work.start(work, done)
        self._show(self._page)
        self.enter()

    def _finish(self, outcome: AnalyzeReport | GpuplanError) -> None:
        self._changed.clear()
        if isinstance(outcome, GpuplanError):
            self.report = None
            self._page.show(lambda *_: opening.failure(outcome, look_of(self)))
        else:
            self.report = outcome
            self.choices.update(by_file(outcome))
            self.choices.advice = outcome.advice
            self.choices.keep_only(file.path for file in outcome.files)
            self.board.show()
        if self._view in (self._page, self.board) and self._view is not self._home:
            self._show(self._home)
        self.refresh_bindings()

    def _listed_as(self, path: str) -> list[str]:
        if not self.report:
            return []
        if path in self.choices.files:
            return [path]
        real = os.path.realpath(path)
        return [name for name in self.choices.files if os.path.realpath(name) == real]

    def _renew(self, names: Sequence[str]) -> None:
        """Only the files that changed are analysed, and the rest keep their findings."""
        self._changed.update(names)
        if names and (report := self.report):
            changed = sorted(self._changed)
            self._work.start(lambda c: analysis.renewed(report, changed, c.cancel), self._finish)
            self._status.redraw()

    def on_file_written(self, message: FileWritten) -> None:
        self._renew(self._listed_as(message.path))

    def on_file_changed(self, message: FileChanged) -> None:
        if self._view is self.board and message.path in self._changed:
            return
        dropped = self._view is self.run and self.run.turn.stale
        if names := self._listed_as(message.path):
            self._renew(names)
            if dropped:
                self._show(self.board)
        else:
            self.open((message.path,))
        self._news = f"{self.choices.name(message.path)} changed on disk, and was analysed again."
        self._news += " That diff was not applied." * dropped
        self._status.redraw()
