"""The answer for a script. Only a key runs its code; a change just marks the answer outdated."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from msgspec.structs import replace
from rich.console import RenderableType
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.widget import Widget

from gpuplan_engine.api import GpuplanError, Progress, dry_running
from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.dry_run import DryRunReport, DryRunRequest

from .....present import margin
from .....present.plot import timeline_plot
from .....present.terminal import progress_words
from ....handing.handout import Handout, of_line
from ....screens.dialogs import Reader
from ....scripts import words
from ....scripts.consent import with_consent
from ....scripts.settings import called, command, refusal
from ....scripts.sources import Shown, Sources
from ....shared import shared_of
from ....widgets.background import Background, Call
from ....widgets.clipboard import copy
from ....widgets.drawing import Drawing, look_of
from ...review.fitting import rows_of
from ...review.pane import Pane
from ..view import ROOMY_ROWS
from . import pages
from .source import SourcePane

_TICK_SECONDS = 1


@dataclass(frozen=True)
class _Answer:
    request: DryRunRequest
    run: dry_running.Run
    report: DryRunReport
    sources: Sources
    files: dict[str, Shown]


def _answered(
    request: DryRunRequest, run: dry_running.Run, report: DryRunReport, sources: Sources
) -> _Answer:
    files = sources.shown(mark.at.path for mark in margin.marks(report))
    return _Answer(request, run, report, sources, files)


def key_holders() -> list[Widget]:
    """For the help, which lists their keys before any is mounted."""
    return [ScriptAnswer(lambda: None), SourcePane(lambda: None)]


class ScriptAnswer(Vertical):
    """`changed` is called when `wants_room` may have."""

    BINDING_GROUP_TITLE = SourcePane.BINDING_GROUP_TITLE
    DEFAULT_CSS = """
    ScriptAnswer {
        width: 1fr; height: 1fr; padding: 0 1;
        Drawing { height: auto; }
        #script-plot { height: 8; margin-top: 1; }
        Pane {
            height: 1fr; border-top: solid $foreground 25%; border-bottom: solid $foreground 25%;
            border-title-color: $foreground; border-title-style: bold;
            border-subtitle-color: $foreground 65%;
        }
        &.ascii Pane { border-top: ascii $foreground 25%; border-bottom: ascii $foreground 25%; }
        &.outdated #source, &.outdated #script-plot, &.outdated #script-page { opacity: 55%; }
        &.roomy { padding: 1 2 0 2; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r,f5", "start", "Run", id="run-script", tooltip="Dry-run the script"),
        Binding("p", "plots", "Timeline, growth and lines; or the source", False, id="plots"),
        Binding("a", "explain", "Show what was diverted, assumed and printed", False, id="notes"),
        Binding("y", "copy", "Copy the total", False, id="copy-script-total"),
        Binding("escape", "cancel", "Cancel", id="cancel-script", tooltip="Stop the script"),
    ]

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__()
        self._changed = changed
        self.work, self._moving = Background(self), Background(self)
        self._head, self._plot = Drawing("script-head"), Drawing("script-plot")
        self._line, self._pointer = Drawing("script-line"), Drawing("script-pointer")
        self._source, self._page = SourcePane(self._draw_line), Pane("script-page")
        self._wanted: DryRunRequest | None = None
        self._answer: _Answer | None = None
        self._error: GpuplanError | None = None
        self._stage, self._started = "", 0.0
        self._outdated: str | None = None
        self._plotting = False

    @property
    def _shown(self) -> _Answer | None:
        answer, free = self._answer, self._wanted and not (self.work.busy or self._error)
        same = answer and self._wanted and answer.request.script == self._wanted.script
        return answer if free and same else None

    @property
    def wants_room(self) -> bool:
        return self._shown is not None

    def compose(self) -> ComposeResult:
        yield from (self._head, self._plot, self._source, self._page, self._line, self._pointer)

    def on_mount(self) -> None:
        self.set_class(not look_of(self).unicode, "ascii")
        self.set_interval(_TICK_SECONDS, self.tick)
        self._redraw()

    def on_resize(self) -> None:
        if (self.outer_size.height >= ROOMY_ROWS) != self.has_class("roomy"):
            self.toggle_class("roomy")
            self._redraw()

    def on_unmount(self) -> None:
        self.work.stop()

    def take_focus(self) -> None:
        self.app.screen_stack[0].set_focus(self._source if self._source.display else self._page)

    def follow(self, request: DryRunRequest | None) -> None:
        """Another GPU is answered from the run that was made, if the script could not tell."""
        if request == self._wanted:
            return
        if not (request and self._wanted and request.script == self._wanted.script):
            self.work.stop()
        self._wanted, self._error = request, refusal(request) if request else None
        self._move()
        self._redraw()

    def _move(self) -> None:
        def work(_: Call) -> _Answer | None:
            assert answer and wanted
            report = dry_running.on_another_card(answer.run, wanted.gpu)
            return _answered(wanted, answer.run, report, answer.sources) if report else None

        def done(outcome: _Answer | GpuplanError | None) -> None:
            self._take(outcome) if outcome else self._redraw()

        answer, wanted = self._shown, self._wanted
        self._moving.stop()
        if (
            answer
            and wanted
            and answer.request != wanted == replace(answer.request, gpu=wanted.gpu)
        ):
            self._moving.start(work, done)

    def action_start(self) -> None:
        if (request := self._wanted) and not self.work.busy:
            self._error = refusal(request)
            self._redraw()
            if not self._error:
                with_consent(self, request.script, lambda: self._run(request))

    def _run(self, request: DryRunRequest) -> None:
        def work(call: Call) -> _Answer:
            sources = Sources(request.script)
            run = dry_running.record(request, progress=call.relay(progress), cancel=call.cancel)
            return _answered(request, run, dry_running.report(run), sources)

        def progress(step: Progress) -> None:
            self._stage = progress_words(step)
            self._draw_page()

        def done(outcome: _Answer | GpuplanError) -> None:
            self._take(outcome)
            self._move()  # the GPU may have been changed meanwhile

        shared_of(self).remember(request)
        self._stage, self._started = "Starting", time.monotonic()
        self._moving.stop()
        self.work.start(work, done)
        self._redraw()
        self.take_focus()

    def _take(self, outcome: _Answer | GpuplanError) -> None:
        if isinstance(outcome, GpuplanError):
            self._error = outcome
        else:
            self._answer = outcome
            self._source.take(margin.marks(outcome.report), outcome.files)
        self._redraw()

    def _why_outdated(self) -> str | None:
        if not (answer := self._shown):
            return None
        if path := answer.sources.changed():
            return words.has_changed(path)
        return "The settings have changed" if answer.request != self._wanted else None

    def tick(self) -> None:
        if self.work.busy:
            self._draw_page()
        elif self._why_outdated() != self._outdated:
            self._redraw()

    def _redraw(self) -> None:
        if not self._page.is_attached:
            return
        had_focus, answer, look = self.has_focus_within, self._shown, look_of(self)
        roomy, self._outdated = self.has_class("roomy"), self._why_outdated()
        self.set_class(self._outdated is not None, "outdated")
        self._head.display = self._pointer.display = answer is not None
        self._source.display = self._line.display = source = bool(answer and not self._plotting)
        self._page.display, self._plot.display = not source, source and roomy
        if answer:
            report, why = answer.report, self._outdated
            self._head.show(lambda width, _: pages.head(report, why, width, look, roomy=roomy))
            self._plot.show(lambda width, height: timeline_plot(report, width, height, look))
            self._pointer.show(lambda width, _: pages.pointer(report, width, look))
        self._draw_page()
        if had_focus:
            self.take_focus()
        self._changed()
        self.refresh_bindings()

    def _draw_page(self) -> None:
        def page(width: int) -> RenderableType:
            if answer := self._shown:
                return pages.plots(answer.report, width, look_of(self))
            if self.work.busy:
                return pages.running(self._stage, int(time.monotonic() - self._started))
            readonly = shared_of(self).readonly
            return words.failure(self._error) if self._error else pages.ready(readonly=readonly)

        title = "Timeline, growth and lines" if self._shown else ""
        title = title or (called(self._wanted) if self._wanted else "")
        self._page.show(title, lambda width: rows_of(page(width), width))

    def _draw_line(self) -> None:
        if answer := self._answer:
            source, report, look = self._source, answer.report, look_of(self)
            mark, place = source.chosen, f"{source.at + 1} of {len(source.marks)}"
            self._line.show(lambda width, _: pages.chosen_line(report, mark, place, width, look))

    def handouts(self) -> list[Handout]:
        answer = None if self._why_outdated() else self._shown
        report = answer.report if answer else None
        return [of_line(command(self._wanted), report)] if self._wanted else []

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action in ("start", "cancel"):
            return self.work.busy == (action == "cancel")
        return self._shown is not None and not (action == "copy" and self._outdated)

    def action_cancel(self) -> None:
        self.work.stop()
        self.notify("The script was stopped.", timeout=3)
        self._redraw()

    def action_plots(self) -> None:
        self._plotting = not self._plotting
        self._redraw()

    def action_explain(self) -> None:
        if answer := self._shown:
            title = "This dry run" + ", which is outdated" * bool(self._outdated)
            self.app.push_screen(Reader(title, pages.notes(answer.report)))

    def action_copy(self) -> None:
        if answer := self._shown:
            copy(self, format_size(answer.report.total_bytes))
