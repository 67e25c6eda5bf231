"""Lays the live monitor out in whatever room there is."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpuplan_engine.monitor.tracking import Frame
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.monitor import ProcessesReport

from ..look import DOUBTFUL, Look
from . import gpus, table
from .lines import Line, Span, fitted

_FEWEST_ROWS_WITH_PLOTS, _TALLEST_PLOT = 11, 13
_TALL_ROOM, _TABLE_STEP, _LOWEST_OF_SEVERAL = 38, 12, 6
_SHORT_COMMANDS = 110  # under this width, the selected command gets a line of its own


@dataclass
class View:
    """What the user has chosen to see. The selection is a row's key, so it follows the process."""

    order: table.Column = table.VRAM
    reverse: bool = False
    find: str = ""
    gpu: int | None = None
    plots_only: bool = False
    paused: bool = False
    overdue: bool = False
    interval: float = 2.0
    rows: list[table.Row] = field(default_factory=list)
    at: int = 0
    first: int = 0  # the top row in view
    page: int = 1
    chosen: object = None  # the key of the row last moved to. Until then, the view stays at the top
    table_top: int = 0

    @property
    def selected(self) -> table.Row | None:
        return self.rows[self.at] if self.rows and not self.plots_only else None

    def arrange(self, report: ProcessesReport) -> None:
        key = table.key_of(self.rows[self.at]) if self.rows else None
        self.rows = table.rows_of(
            report, self.order, reverse=self.reverse, find=self.find, gpu=self.gpu
        )
        keys: list[object] = [table.key_of(row) for row in self.rows]
        self.at = next((keys.index(one) for one in (self.chosen, key) if one in keys), 0)
        if self.chosen is None and self.at >= self.page:
            self.at = 0

    def move(self, by: int) -> None:
        if self.rows:
            self.at = max(min(self.at + by, len(self.rows) - 1), 0)
            self.chosen = table.key_of(self.rows[self.at])


def _window(count: int, room: int, around: int) -> range:
    first = max(min(around - room // 2, count - room), 0)
    return range(first, min(first + room, count))


def _more(hidden: int) -> list[Line]:
    return [[(f"    {hidden} more GPUs: Left and Right go through them", "dim")]] if hidden else []


def _strips(frame: Frame, focus: int, width: int, room: int, look: Look) -> list[Line]:
    """MIG instances give way first, and then the GPUs furthest from the focus."""
    every = frame.report.gpus
    strips = gpus.Strips(every, frame.history, width, look)
    all_parts = len(every) + sum(len(gpu.instances) for gpu in every) <= room
    shown = _window(len(every), room - (len(every) > room), focus)
    lines = [strips.header()]
    for gpu in every[shown.start : shown.stop]:
        lines.append(strips.of(gpu, marked=gpu.index == focus and len(every) > 1))
        if all_parts or (gpu.index == focus and len(every) + len(gpu.instances) <= room):
            lines += strips.of_instances(gpu)
    return lines + _more(len(every) - len(shown))


def _alert(notice: Notice, width: int, look: Look) -> Line:
    if notice.severity == "warning":
        return [(fitted(f" {look.sign('▲', '!')} {notice.message}", width, look), DOUBTFUL)]
    return [(fitted(f"   {notice.message}", width, look), "dim")]


def _status(frame: Frame, view: View, unseen: int, width: int, look: Look) -> Line:
    report = frame.report
    count = len(report.processes)
    some = "at least " * any(gpu.process_count is None for gpu in report.gpus)
    said = [f"{some}{count:,} process{'es' * (count != 1)}"]
    if view.find or view.gpu is not None:
        where = "" if view.gpu is None else f" on GPU {view.gpu}"
        said[0] = f"{len(view.rows):,} shown{where}"
    said += [f"{len(report.exited)} exited"] * bool(report.exited)
    said.append(f"every {view.interval:g} s")
    said += [f"a shows {unseen} more note{'s' * (unseen > 1)}"] * bool(unseen)
    line: list[Span] = []
    if view.paused or view.overdue:
        at = time.strftime("%H:%M:%S", time.localtime(report.taken_at))
        words = f" PAUSED at {at} " if view.paused else f" STALE: no sample since {at} "
        line.append((words, f"bold reverse {DOUBTFUL}"))
    extras = [f"driver {report.driver.version}"] * bool(report.driver.version)
    if view.gpu is not None:
        extras[:0] = "Esc shows all", "o estimates on it"
    elif free := gpus.most_free(report.gpus):
        extras.insert(0, gpus.most_free_words(free, report.gpus))
    between, room = look.sign(" · ", ", "), width - 1 - sum(len(text) for text, _ in line)
    for extra in extras:
        said += [extra] * (len(between.join([*said, extra])) <= room)
    return [*line, (" " + between.join(said), "dim")]


def _all_plots(frame: Frame, focus: int, width: int, room: int, look: Look) -> list[Line]:
    every = frame.report.gpus
    height = min(max(room // len(every), 2), 2 * _TALLEST_PLOT)
    shown = _window(len(every), (room - (height * len(every) > room)) // height, focus)
    lines: list[Line] = []
    for gpu in every[shown.start : shown.stop]:
        points = frame.history.get(gpu.index, ())
        lines += gpus.plots(gpu, points, frame.report.taken_at, width, height, look)
    return lines + _more(len(every) - len(shown))


def _plots_over_table(frame: Frame, focus: int, width: int, room: int, look: Look) -> list[Line]:
    """A tall window gives them what the table can spare, in steps, so that they seldom move."""
    report = frame.report
    tall = min(room * 2 // 5, _TALLEST_PLOT)
    if room >= _TALL_ROOM:
        rows = len(table.rows_of(report, table.VRAM, reverse=False, find="", gpu=None))
        spare = room - (rows // _TABLE_STEP + 1) * _TABLE_STEP - 2
        if spare // len(report.gpus) >= _LOWEST_OF_SEVERAL:
            return _all_plots(frame, focus, width, spare, look)
        tall = max(tall, min(spare, 2 * _TALLEST_PLOT))
    gpu = next((gpu for gpu in report.gpus if gpu.index == focus), report.gpus[0])
    points = frame.history.get(gpu.index, ())
    return list(gpus.plots(gpu, points, report.taken_at, width, tall, look))


def _rows(frame: Frame, view: View, width: int, room: int, look: Look) -> list[Line]:
    drawn = table.Table(frame.report, width, look, highs=frame.highs)
    view.page = page = max(room - 1, 1)
    view.first = max(min(view.first, view.at, len(view.rows) - page), view.at - page + 1, 0)
    lines = [drawn.header(view.order, reverse=view.reverse)]
    for at, row in enumerate(view.rows[view.first : view.first + page], view.first):
        lines.append(drawn.of(row, selected=at == view.at))
    if not view.rows:
        where = "a GPU" if view.gpu is None else f"GPU {view.gpu}"
        words = "Nothing matches. Esc shows all." if view.find else f"No process is using {where}."
        lines.append([(f"  {words}", "dim")])
    return lines


def _padded(lines: Sequence[Line], height: int) -> list[Line]:
    return [*lines[: max(height, 0)], *[()] * (height - len(lines))]


def draw(frame: Frame, view: View, width: int, height: int, look: Look) -> list[Line]:
    """Also scrolls `view` so that its selection is in sight."""
    report, selected = frame.report, view.selected
    width = max(width, 40)
    focus = view.gpu if view.gpu is not None else table.gpu_of(selected) if selected else 0
    notices = [notice for notice in report.notices if notice.code != "simulated"]
    alerts = [_alert(notice, width, look) for notice in notices[: max(height // 10, 1)]]
    foot = [_status(frame, view, len(notices) - len(alerts), width, look)]
    if view.plots_only:
        room = height - len(alerts) - 1
        return [*alerts, *_padded(_all_plots(frame, focus, width, room, look), room), *foot]
    if width < _SHORT_COMMANDS:
        words = table.words_of(selected, whole=True) if selected else ""
        foot.insert(0, [(fitted(f" {words}", width, look), "")])
    gap: list[Line] = [()] * (height >= 30)
    lines = [*gap, *_strips(frame, focus, width, max(height // 2 - 1, 2), look), *gap]
    lines += [*alerts, *gap * bool(alerts)]
    room = height - len(lines) - len(foot)
    if room >= _FEWEST_ROWS_WITH_PLOTS:
        lines += [*_plots_over_table(frame, focus, width, room, look), *gap]
    view.table_top = len(lines) + 1
    lines += _rows(frame, view, width, height - len(lines) - len(foot), look)
    if view.overdue:
        lines = [[(text, "dim") for text, _ in line] for line in lines]
    return [*_padded(lines, height - len(foot)), *foot]
