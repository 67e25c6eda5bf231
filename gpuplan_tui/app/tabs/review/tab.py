"""The Review tab: what its keys do, from the findings to a run for each file."""

import os
from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.widgets import Input

from gpuplan_engine.api import Cancelled

from ... import paths
from ...handing.handout import Handout, as_argument
from ...screens.dialogs import Reader
from ...screens.picker import CODE, Picker
from ...shared import shared_of
from . import words
from .analysing import Analysing
from .fitting import Fitted
from .history import History
from .rows import Group
from .style import CSS
from .turn import Turn

_ON_THE_BOARD = ("find", "diff", "notes")


class ReviewTab(Analysing):
    DEFAULT_CSS = CSS
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "enter",
            "here",
            "This folder",
            id="review-here",
            tooltip="Review the working folder, while nothing is open",
        ),
        Binding(
            "d", "diff", "Diff", id="combined-diff", tooltip="The combined diff, a file at a time"
        ),
        Binding(
            "slash",
            "find",
            "Find",
            id="find-finding",
            tooltip="Find by file, rule, severity or fix; -word leaves out",
        ),
        Binding("D", "saving(False)", "Dry-run before and after the edits", False, id="saving"),
        Binding("A", "saving(True)", "The same, with other settings", False, id="saving-with"),
        Binding("M", "read_saving", "All about that dry run", False, id="read-saving"),
        Binding(
            "escape",
            "stop_saving",
            "Stop",
            True,
            priority=True,
            id="stop-saving",
            tooltip="Stop that dry run",
        ),
        Binding("e", "edit", "Path", id="edit-path", tooltip="Type or paste a path"),
        Binding("b,ctrl+o", "browse", "Browse for a file or a folder", False, id="browse-code"),
        Binding("h", "history", "Runs", id="history", tooltip="Earlier runs"),
        Binding("r,f5", "again", "Analyse again", False, id="analyse-again"),
        Binding("a", "notes", "Show notices, and what was left out", False, id="review-notes"),
        Binding(
            "escape",
            "back",
            "Back",
            id="back-review",
            tooltip="Leave the field, cancel the analysis, or show every finding",
        ),
    ]

    async def action_saving(self, ask: bool) -> None:
        from .saving import Saving

        if self._saving is None:
            self._saving = Saving(self._choice_in_view)
            await self.mount(self._saving, before=self._status)
        self._saving.start(ask=ask)

    def action_read_saving(self) -> None:
        if self._saving:
            self._saving.read()

    def action_stop_saving(self) -> None:
        if self._saving:
            self._saving.stop()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        if message.input is self._path:
            self.open(paths.named(message.value) or (os.curdir,))
        self.enter()

    def on_input_changed(self, message: Input.Changed) -> None:
        if message.input is self._find:
            self.board.findings.find(message.value)

    def on_paste(self, event: events.Paste) -> None:
        """A paste outside a field is a path, or a file that was dropped."""
        if self._view is self.run or isinstance(self.screen.focused, Input):
            return
        if found := paths.existing(event.text):
            self.open(found)
        else:
            self.notify("What was pasted is not the path of a file or a folder.")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "stop_saving":
            return self._dry_running and not isinstance(self.screen.focused, Input)
        if action in ("saving", "read_saving"):
            free = self._view in (self.board, self.run) and not self.busy
            return free and (action == "saving" or self._saving is not None)
        if self._view is self.run:
            return False
        if action in _ON_THE_BOARD:
            return self._view is self.board and not (action == "diff" and self._changed)
        if action == "here":
            return self._view is self._page and not self._work.busy
        if action == "back":
            elsewhere = self.screen.focused not in (self._page, self.board.findings)
            return elsewhere or bool(self._find.value) or (self._work.busy and not self.report)
        return action != "again" or bool(self._paths or self._last) or self._view is self.history

    def handouts(self) -> list[Handout]:
        if self._view is self.run:
            return [self.run.handout()]
        if self._view is self.history:
            return [self.history.handout()]
        words = ["gpuplan", "analyze", *map(as_argument, self._paths)]
        return [Handout(words, None if self._changed else self.report)] if self._paths else []

    def action_here(self) -> None:
        self.open((os.curdir,))

    def action_again(self) -> None:
        if self._view is self.history:
            self.action_history()
        else:
            self.open(self._paths or self._last)

    def action_edit(self) -> None:
        self.screen.set_focus(self._path)

    def action_find(self) -> None:
        self.screen.set_focus(self._find)

    def action_browse(self) -> None:
        start = self._paths[0] if self._paths else os.curdir
        picker = Picker("Review a file or a folder", start, lambda _: True, wanted=CODE)
        self.app.push_screen(picker, lambda path: self.open((path,)) if path else None)

    def action_notes(self) -> None:
        if report := self.report:
            page = Fitted(lambda width: words.notes(report, width))
            self.app.push_screen(Reader("Notices", page))

    def action_back(self) -> None:
        if self._find.has_focus or (self.board.findings.has_focus and self._find.value):
            self._find.value = ""
        elif self.history.has_focus:
            self._show(self._home)
        elif self._page.has_focus and self._work.busy:
            self._work.stop()
            self._finish(
                Cancelled(message="The analysis was cancelled.", hint="r starts it again.")
            )
        self.enter()

    def action_diff(self) -> None:
        """From the file under the cursor. A run that is under way is taken up where it was left."""
        taken, row = self.choices.taken(), self.board.findings.selected
        if not taken:
            self.notify("No edit is taken. Space takes the one under the cursor.")
            return
        here = row.key if isinstance(row, Group) else row and row.path
        first = next((at for at, choice in enumerate(taken) if choice.path == here), 0)
        self._turns = {c: turn for c, turn in self._turns.items() if turn.unwritten}
        order = taken[first:] + taken[:first]
        self._go_through([self._turns.setdefault(choice, Turn(choice)) for choice in order])

    def _go_through(self, turns: Sequence[Turn]) -> None:
        self._under_run, self._news = self._view, ""
        self.run.show(turns)
        self._show(self.run)

    def on_run_view_closed(self) -> None:
        self._status.redraw()
        if self._under_run is self.history:
            self.action_history()
        else:
            self._show(self._home)

    def action_history(self) -> None:
        warned = self._last if self._warned else ()
        first = next((path for path in self._paths or warned if os.path.exists(path)), os.curdir)
        self.history.load(first if os.path.isdir(first) else os.path.dirname(first) or None)
        self._show(self.history)
        if not (self._paths or shared_of(self).readonly):
            self._welcome()  # the list recovers the run, or else says why not

    def on_history_opened(self, message: History.Opened) -> None:
        self._go_through([Turn(message.run, recover=not shared_of(self).readonly)])
