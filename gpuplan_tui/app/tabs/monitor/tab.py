"""Connects the monitor's feed, the screen and the keys."""

import textwrap
from collections.abc import Sequence
from typing import ClassVar

from msgspec.structs import replace
from textual import events
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.message import Message
from textual.timer import Timer
from textual.widgets import Input

from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.monitor import signals
from gpuplan_engine.monitor.live import Feed, open_monitor
from gpuplan_engine.monitor.notices import nothing_to_show
from gpuplan_engine.monitor.tracking import Frame, Monitor
from gpuplan_engine.schema.monitor import GpuProcess, GpuUse, ProcessesReport, Signal

from ....present.monitor import details, screen, table
from ....present.monitor.lines import Line
from ...handing.handout import Handout
from ...screens.dialogs import Confirm, Reader
from ...shared import shared_of
from ...widgets.canvas import Canvas
from ...widgets.clipboard import copy
from ...widgets.drawing import look_of
from ...widgets.fields import TextField
from ..base import Tab
from ..targeting import open_gpu
from .controls import KEYS

INTERVALS = (0.25, 0.5, 1.0, 2.0, 5.0, 10.0)
_GRACE_SECONDS = 3.0  # after a sample is due, until the screen says that it is stale


def _only(report: ProcessesReport, gpu: int) -> ProcessesReport:
    lists = ("processes", "unowned", "exited", "growth")
    rows = {name: tuple(row for row in getattr(report, name) if row.gpu == gpu) for name in lists}
    return replace(report, gpus=tuple(one for one in report.gpus if one.index == gpu), **rows)


class _Board(Canvas, can_focus=True):
    """Holds the focus."""


class MonitorTab(Tab):
    DEFAULT_CSS = """
    MonitorTab {
        layout: vertical;
        _Board { height: 1fr; }
        TextField { display: none; height: 1; padding: 0 1; background: $surface; }
        TextField:focus { background: $primary 30%; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = KEYS

    class Sampled(Message, bubble=False):
        def __init__(self, outcome: Frame | GpuplanError) -> None:
            super().__init__()
            self.outcome = outcome

    def __init__(self, monitor: Monitor | None = None) -> None:
        super().__init__()
        self._shared = shared_of(self)
        self.view = screen.View()
        self.frame: Frame | None = None  # what is on the screen
        self._problem: GpuplanError | None = None
        self.feed = Feed(
            monitor or open_monitor(self._shared.demo),
            lambda outcome: self.post_message(self.Sampled(outcome)),
            self.view.interval,
        )
        self._board = _Board(self._draw)
        self._field = TextField("", "Find a command, user or pid; -word leaves out", "find-process")
        self._overdue: Timer | None = None
        self._offered: tuple[bool, ...] = ()
        self._away = False

    def compose(self) -> ComposeResult:
        yield from (self._board, self._field)

    def on_mount(self) -> None:
        self.feed.start()

    def on_unmount(self) -> None:
        self.feed.stop()

    def enter(self) -> None:
        self.screen.set_focus(self._board)
        if self._away:
            self._away = False
            self._follow()

    def catch_up(self) -> None:
        self._rearrange()

    def leave(self) -> None:
        self._away = True
        self._follow()

    def _follow(self) -> None:
        """The feed goes on recording when nobody is looking."""
        self.feed.wanted = not (self._away or self.view.paused)
        if self.feed.wanted:
            self.feed.wake()
        self._expect(0)

    def _expect(self, seconds: float) -> None:
        if self._overdue:
            self._overdue.stop()
        waiting = self.feed.wanted and self.frame
        self._overdue = self.set_timer(seconds + _GRACE_SECONDS, self._lapse) if waiting else None

    def _lapse(self) -> None:
        self.view.overdue = True
        self._board.redraw()

    def on_monitor_tab_sampled(self, message: Sampled) -> None:
        if not self.feed.wanted:
            return
        outcome = message.outcome
        if isinstance(outcome, Frame) and not outcome.report.gpus:
            outcome = nothing_to_show(outcome.report.driver)
        if isinstance(outcome, Frame):
            self.frame, self._problem, self.view.overdue = outcome, None, False
        else:
            self.frame, self._problem, self.view.rows = None, outcome, []
        self._expect(self.view.interval)
        self._rearrange()

    def _draw(self, width: int, height: int) -> Sequence[Line]:
        if self.frame:
            return screen.draw(self.frame, self.view, width, height, look_of(self))
        if not self._problem:
            return [(), [("  Asking the driver", "dim")]]
        lines: list[Line] = [(), [("  ", ""), (" NOTHING TO MONITOR ", "bold reverse")]]
        for words, style in (
            (self._problem.message, "bold"),
            (self._problem.hint, ""),
            ("Press 1 for the doctor, 4 to estimate or 5 to plan. This tab keeps trying.", "dim"),
        ):
            wrapped = textwrap.wrap(words, max(min(width - 4, 90), 10))
            lines += [(), *([(f"  {part}", style)] for part in wrapped)]
        return lines

    def _rearrange(self) -> None:
        if self.frame:
            gpus = self.frame.report.gpus
            chosen = self._shared.chosen(gpus) if len(gpus) > 1 else None
            self.view.gpu = chosen.index if chosen else None
            self.view.arrange(self.frame.report)
        self._repaint()

    def _repaint(self) -> None:
        """The footer is redrawn only if what it offers has changed."""
        self._board.redraw()
        offered = bool(self.frame), bool(self.view.selected), bool(self._target())
        if offered != self._offered:
            self._offered = offered
            self.refresh_bindings()

    def _target(self) -> GpuProcess | None:
        row = self.view.selected
        if self._shared.readonly or not isinstance(row, GpuProcess) or signals.refusal(row):
            return None
        return row

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "signal":
            possible = set(parameters) <= {*self.feed.monitor.system.signals}
            return possible and self._target() is not None
        if action == "read":
            return self.view.selected is not None
        if action == "copy_pid":
            return isinstance(self.view.selected, GpuProcess)
        return self.frame is not None or action == "show_all"

    def action_move(self, by: int) -> None:
        self.view.move(by)
        self._repaint()

    def action_page(self, by: int) -> None:
        self.action_move(by * self.view.page)

    def on_click(self, event: events.Click) -> None:
        view, row = self.view, event.y - self.view.table_top
        if event.widget is self._board and view.selected and 0 <= row < view.page:
            self.action_move(view.first + row - view.at)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)

    def action_gpu(self, by: int) -> None:
        if self.frame:
            choices: list[GpuUse | None] = [None, *self.frame.report.gpus]
            at = [gpu and gpu.index for gpu in choices].index(self.view.gpu)
            self._shared.set_device(choices[(at + by) % len(choices)])
            self._rearrange()

    def action_sort(self) -> None:
        orders, view = table.ORDERS, self.view
        view.order, view.reverse = orders[(orders.index(view.order) + 1) % len(orders)], False
        self._rearrange()

    def action_reverse(self) -> None:
        self.view.reverse = not self.view.reverse
        self._rearrange()

    def action_find(self) -> None:
        self._field.display, self.view.plots_only = True, False
        self.screen.set_focus(self._field)

    def on_input_changed(self, message: Input.Changed) -> None:
        self.view.find = message.value.strip()
        self._rearrange()

    def on_input_submitted(self) -> None:
        self.screen.set_focus(self._board)
        self._field.display = bool(self.view.find)

    def action_show_all(self) -> None:
        self._field.value, self.view.find, self.view.plots_only = "", "", False
        if self.view.gpu is not None:
            self._shared.set_device(None)
        self.on_input_submitted()
        self._rearrange()

    def action_plots(self) -> None:
        self.view.plots_only = not self.view.plots_only
        self._repaint()

    def action_pause(self) -> None:
        self.view.paused = not self.view.paused
        self._follow()
        self._repaint()

    def action_rate(self, by: int) -> None:
        place = min(max(INTERVALS.index(self.view.interval) + by, 0), len(INTERVALS) - 1)
        self.feed.interval = self.view.interval = INTERVALS[place]
        self._follow()
        self._repaint()

    def action_read(self) -> None:
        if self.frame and (row := self.view.selected):
            page = details.everything(
                self.frame, row, look_of(self), readonly=self._shared.readonly
            )
            self.app.push_screen(Reader(*page))

    def action_notices(self) -> None:
        if self.frame:
            page = details.noticed(self.frame.report) or "There is nothing to note."
            self.app.push_screen(Reader("Notices", page))

    def action_copy_pid(self) -> None:
        if isinstance(row := self.view.selected, GpuProcess):
            copy(self, str(row.pid))

    def action_open_gpu(self) -> None:
        """The one that is chosen, else that of the selected row."""
        if self.frame:
            row, gpus = self.view.selected, self.frame.report.gpus
            of_row = row.index if isinstance(row, GpuUse) else row and row.gpu
            index = of_row if self.view.gpu is None else self.view.gpu
            gpu = next((gpu for gpu in gpus if gpu.index == index), gpus[0])
            open_gpu(self, gpu, gpu.name)

    def handouts(self) -> list[Handout]:
        words = ["gpuplan", *["--demo"] * self._shared.demo, "processes", "--watch", "inf"]
        words += ["--interval", f"{self.view.interval:g}"]
        report = self.frame.report if self.frame else None
        if report and (gpu := self.view.gpu) is not None:
            words, report = [*words, "--gpu", str(gpu)], _only(report, gpu)
        return [Handout(words, report)]

    def action_signal(self, which: Signal) -> None:
        """The target is fixed here, whatever the table does while the question is open."""
        if not (target := self._target()):
            return

        def answered(agreed: bool | None) -> None:
            if not agreed:
                return
            try:
                signals.send(self.feed.monitor.system, target, which)
            except GpuplanError as error:
                self.notify(str(error), severity="error", markup=False)
            else:
                self.notify(f"The {which} signal was sent to pid {target.pid}.")
                self.feed.wake()

        self.view.move(0)
        self.app.push_screen(Confirm(details.question(target, which, look_of(self))), answered)
