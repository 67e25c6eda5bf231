"""Connects the staged settings, their answer and the profiler. The tab makes one when needed."""

from collections.abc import Callable

from textual.widget import Widget

from gpuplan_engine.api import EstimateRequest, GpuplanError
from gpuplan_engine.schema.stages import FilesRequest, StagesReport

from ....handing.handout import Handout, of_line
from ....screens.picker import Picker
from ..form import Form
from ..view import View
from .answer import StagedAnswer
from .profiler import Profiler
from .settings import Staged, StagedSettings


def key_holders() -> list[Widget]:
    """For the help, which lists their keys before any is mounted."""
    return [StagedAnswer(lambda _: None), Picker("", "", bool)]


class Side:
    """`changed` is called when an answer shows the files to be of another kind than was thought."""

    def __init__(
        self, tab: Widget, form: Form, settings: StagedSettings, changed: Callable[[], None]
    ) -> None:
        self._form, self._settings, self._changed = form, settings, changed
        self.answer, self._profiler = StagedAnswer(self._learn), Profiler(self._refresh)
        self._asked: Staged | None = None
        self._served: EstimateRequest | None = None
        self._view: View | None = None
        tab.query_one("#pane").mount(self.answer)
        tab.mount(settings.completion())
        form.mount(self._profiler, before="#hint")

    @property
    def busy(self) -> bool:
        """Waiting for a job loses nothing if it is stopped; watching one does."""
        return self.answer.work.busy or self._profiler.watching_a_job

    @property
    def profiling(self) -> bool:
        return self._profiler.on

    def show(self, in_view: bool, instead_of: str | None) -> None:
        self.answer.display = in_view
        self.answer.stand_in(instead_of if in_view else None)
        self._profiler.place(beside_workflow=self._form.mode == "workflow")

    def follow(self, request: Staged, view: View | None, *, again: bool = False) -> None:
        if again or request != self._asked:
            self._asked, self._served = request, None
            self.answer.ask(request)
        self._view = view
        self._serve()

    def hold(self, why: GpuplanError) -> None:
        self.forget()
        self.answer.show(why)

    def _serve(self) -> None:
        asked, served = self._asked, None
        if self._view and self._settings.mode == "serving" and isinstance(asked, FilesRequest):
            served = self._settings.served(asked)
            if served != self._served:
                self._view.follow(served)
        self._served = served

    def forget(self) -> None:
        self._asked = self._served = None
        self.answer.stop()

    def _learn(self, report: StagesReport) -> None:
        mode = self._settings.mode
        self._settings.learn(report)
        self._profiler.compare_with(report)
        self._serve()
        if mode != self._settings.mode:
            self._changed()

    def _refresh(self) -> None:
        if self._asked:
            self.answer.ask(self._asked)

    def toggle_profiling(self) -> None:
        if self.profiling:
            self._profiler.stop()
        else:
            self._profiler.start(self._settings.text("server"))

    def handout(self, request: Staged) -> Handout:
        from gpuplan_engine.api.weighing import stages_command

        return of_line(stages_command(request), self.answer.report)
