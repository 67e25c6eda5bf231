"""Browses saved results: a list, the chosen entry's drawing, and two entries compared."""

from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import Container, VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Input

from gpuplan_engine.api import GpuplanError
from gpuplan_engine.api import history as api
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.history import (
    Deleted,
    HistoryComparison,
    HistoryList,
    Listed,
    ShownEntry,
)

from ...present.blocks import spaced
from ...present.history import whole
from ...present.history.listing import counted, cut, empty, notices_block, row
from ...present.look import BAD, DOUBTFUL
from ..handing.copying import Copier
from ..handing.handout import Handout
from ..handing.saving import save_report
from ..keys import key_rows
from ..widgets.background import Background
from ..widgets.drawing import Drawing, look_of
from ..widgets.fields import TextField
from ..widgets.footer import FittedFooter
from .dialogs import Confirm, Reader, key_table
from .history_controls import CSS, KEYS

_WIDE = 130  # From here the list goes beside a drawing of 80 columns, and not above it.
_STACKED_ROWS = 6


class _Rows(Drawing):
    def on_click(self, event: events.Click) -> None:
        if isinstance(self.screen, HistoryBrowser) and (at := event.get_content_offset(self)):
            self.screen.choose_line(at.y)

    def on_mouse_scroll_down(self) -> None:
        self.call_later(self.run_action, "screen.move(1)")

    def on_mouse_scroll_up(self) -> None:
        self.call_later(self.run_action, "screen.move(-1)")


class HistoryBrowser(ModalScreen[None]):
    AUTO_FOCUS = ""
    DEFAULT_CSS = CSS
    BINDINGS: ClassVar[list[BindingType]] = KEYS

    def __init__(self, *, readonly: bool) -> None:
        super().__init__()
        self._readonly = readonly
        self._listing, self._reading, self._deleting = (Background(self) for _ in range(3))
        self._all: tuple[Listed, ...] | None = None
        self._visible: list[Listed] = []
        self._cursor = self._top = 0
        self._marked: list[int] = []
        self._comparing = self._details = False
        self._said: tuple[Notice, ...] = ()
        self._shown: ShownEntry | HistoryComparison | None = None
        self._copier = Copier(self.app)
        self._head, self._notes, self._entry = Drawing("head"), Drawing("said"), Drawing("entry")
        self._rows = _Rows("rows")
        self._page = VerticalScroll(self._entry, id="page", can_focus=False)
        self._search = TextField("", "Words of a title, a kind, a device, or an id", "search")
        self._search.display = self._notes.display = False

    def compose(self) -> ComposeResult:
        yield from (self._head, self._notes, self._search)
        yield Container(self._rows, self._page, id="panes")
        yield FittedFooter()

    def on_mount(self) -> None:
        self._head.show(self._draw_head)
        self._rows.show(self._draw_rows)
        self._say(Text("Reading the history...", "dim"))
        self._arrange()
        self.action_reload()

    def on_unmount(self) -> None:
        for work in (self._listing, self._reading, self._deleting):
            work.stop()

    def on_resize(self) -> None:
        self._arrange()

    @property
    def _current(self) -> Listed | None:
        return self._visible[self._cursor] if self._visible else None

    @property
    def _lines_each(self) -> int:
        return 2 if self.has_class("wide") else 1

    def _arrange(self) -> None:
        width, height = self.app.size
        self.set_class(width >= _WIDE, "wide")
        self.set_class(not self._visible, "bare")
        stacked = min(len(self._visible), max(_STACKED_ROWS, height // 4))
        self._rows.styles.height = "1fr" if width >= _WIDE else stacked
        self._redraw()

    def _redraw(self) -> None:
        self._head.redraw()
        self._rows.redraw()
        self.refresh_bindings()

    def _draw_head(self, width: int, height: int) -> RenderableType:
        facts = []
        if self._all:
            facts.append(counted(len(self._all)))
            if len(self._visible) < len(self._all):
                facts[0] = f"{len(self._visible):,} of {facts[0]}"
        if len(self._visible) > 1:
            facts.append(f"row {self._cursor + 1:,}")
        if self._marked:
            facts.append(f"marked {' and '.join(map(str, self._marked))}")
        if self._readonly:
            facts.append("read-only")
        return Text.assemble((" History  ", "bold"), (", ".join(facts), "dim"), no_wrap=True)

    def _draw_rows(self, width: int, height: int) -> RenderableType:
        look, room = look_of(self), max(height // self._lines_each, 1)
        top = min(self._top, self._cursor, max(len(self._visible) - room, 0))
        self._top = max(top, self._cursor - room + 1)
        digits = len(str(self._all[0].id)) if self._all else 1
        lines = []
        for index, entry in enumerate(self._visible[self._top : self._top + room], self._top):
            here = index == self._cursor
            signs = look.sign("▸", ">") if here else " "
            signs += look.sign("● ", "* ") if entry.id in self._marked else "  "
            for words in row(entry, digits, width - 3, look, lines=self._lines_each):
                line = Text.assemble((signs, f"bold {DOUBTFUL}"), words)
                if here:
                    line = Text(line.plain, "reverse")
                line.truncate(width, pad=True)
                lines.append(line)
                signs = "   "
        return Text("\n").join(lines)

    def _say(self, words: RenderableType) -> None:
        self._entry.show(lambda width, height: words)

    def _fail(self, error: GpuplanError) -> None:
        self._say(Text.assemble(("Error: ", f"bold {BAD}"), error.message, "\n", error.hint))

    def _note(self, notices: tuple[Notice, ...]) -> None:
        """Word of a file that was set aside comes only once, so it stays."""
        kept = (notice for notice in self._said if notice.code == "history-set-aside")
        self._said = tuple(dict.fromkeys((*kept, *notices)))
        self._notes.display = bool(self._said)
        self._notes.show(lambda width, height: notices_block(self._said) or "")

    def action_reload(self) -> None:
        self._listing.start(lambda call: api.list_history(readonly=self._readonly), self._listed)

    def _listed(self, report: HistoryList | GpuplanError) -> None:
        failed = isinstance(report, GpuplanError)
        self._all = None if isinstance(report, GpuplanError) else report.entries
        there = {entry.id for entry in self._all or ()}
        self._marked = [number for number in self._marked if failed or number in there]
        self._filter()
        if isinstance(report, GpuplanError):
            self._fail(report)
        else:
            self._note(report.notices)

    def _filter(self) -> None:
        """The cursor stays on its entry, or goes to the next older one."""
        was = self._current
        self._visible = [one for one in self._all or () if api.matches(one, self._search.value)]
        newer = sum(one.id > was.id for one in self._visible) if was else 0
        self._cursor = max(min(newer, len(self._visible) - 1), 0)
        self._arrange()
        self._open()

    def _pair(self) -> tuple[int, int] | None:
        """The older one first."""
        ids = {*self._marked}
        if len(ids) == 1 and self._current:
            ids.add(self._current.id)
        return (min(ids), max(ids)) if len(ids) == 2 else None

    def _open(self, *, comparing: bool = False) -> None:
        pair, entry, readonly = self._pair() if comparing else None, self._current, self._readonly
        self._comparing, self._shown = pair is not None, None
        self._page.scroll_home(animate=False)
        if pair:
            self._say(Text("Comparing entries {} and {}...".format(*pair), "dim"))
            self._reading.start(lambda _: api.compare_history(*pair, readonly=readonly), self._read)
        elif entry:
            self._say(Text.assemble((f"#{entry.id} {entry.title}", "bold"), "\n", entry.summary))
            self._reading.start(lambda _: api.show_history(entry.id, readonly=readonly), self._read)
        else:
            self._reading.stop()
            if self._all:
                self._say(Text("No entry matches. Esc clears the filter."))
            elif self._all is not None:
                self._say(spaced([empty(), Text("r reads the history again.", "dim")]))
        self._redraw()

    def _read(self, report: ShownEntry | HistoryComparison | GpuplanError) -> None:
        if isinstance(report, GpuplanError):
            self._fail(report)
        else:
            look, self._shown = look_of(self), report
            self._entry.show(lambda width, _: whole(report, width, look, details=self._details))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "delete":
            return not self._readonly and bool(self._visible) and not self._comparing
        if action == "compare" and self._visible:
            return True if self._pair() else None
        if action in ("move", "mark", "compare", "details", "page", "copy", "save"):
            return bool(self._visible)
        return bool(self._all) if action == "search" else True

    def action_move(self, by: int) -> None:
        cursor = max(min(self._cursor + by, len(self._visible) - 1), 0)
        if cursor != self._cursor:
            self._cursor = cursor
            self._open()

    def choose_line(self, line: int) -> None:
        self.action_move(self._top + line // self._lines_each - self._cursor)

    def action_mark(self) -> None:
        """A third mark takes the place of the first."""
        if entry := self._current:
            others = [number for number in self._marked if number != entry.id]
            self._marked = others if entry.id in self._marked else [*others[-1:], entry.id]
            self._open(comparing=len(self._marked) == 2)

    def action_compare(self) -> None:
        self._open(comparing=True)

    def action_details(self) -> None:
        self._details = not self._details
        self._entry.redraw()

    def action_page(self, by: int) -> None:
        self._page.scroll_relative(y=by * max(self._page.size.height - 2, 1), animate=False)

    def action_search(self) -> None:
        self._search.display = True
        self.set_focus(self._search)

    def on_input_changed(self, event: Input.Changed) -> None:
        event.stop()
        if self._all:
            self._filter()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        self.set_focus(None)
        self._search.display = bool(self._search.value)

    def action_delete(self) -> None:
        if (entry := self._current) is None:
            return

        def answered(yes: bool | None) -> None:
            if yes:
                self._deleting.start(lambda call: api.delete_history([entry.id]), self._deleted)

        title = cut(entry.title, 60, look_of(self))
        self.app.push_screen(Confirm(f"Delete entry {entry.id}, for good?\n{title}"), answered)

    def _deleted(self, report: Deleted | GpuplanError) -> None:
        if isinstance(report, GpuplanError):
            self._reading.stop()
            self._fail(report)
        else:
            self._note(report.notices)
            self.action_reload()

    def _handout(self) -> Handout:
        words = ["gpuplan", "history"]
        if self._comparing and (pair := self._pair()):
            words += ["compare", *map(str, pair)]
        elif entry := self._current:
            words += ["show", str(entry.id), *["--details"] * self._details]
        return Handout(words, self._shown)

    def action_copy(self) -> None:
        self._copier.copy([self._handout()])

    def action_save(self) -> None:
        if self._shown is None:
            self.notify("There is no finished answer here to save.")
        else:
            save_report(self.app, [self._handout()], unicode=look_of(self).unicode)

    def action_help(self) -> None:
        self.app.push_screen(Reader("Keys", key_table({"History": key_rows(self.BINDINGS)})))

    def action_back(self) -> None:
        if self._comparing and not self._search.has_focus:
            self._open()
        elif self._search.display:
            self.set_focus(None)
            self._search.value, self._search.display = "", False
        else:
            self.dismiss()
