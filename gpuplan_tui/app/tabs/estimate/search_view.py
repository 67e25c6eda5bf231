"""What the advice and the map share: a long search that fills a picture as it goes."""

from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from msgspec.structs import replace
from rich.console import RenderableType
from textual.app import ComposeResult
from textual.widgets import Static

from gpuplan_engine import api
from gpuplan_engine.estimate.cases import Case
from gpuplan_engine.estimate.estimator import Estimator
from gpuplan_engine.schema.spelling import command_line

from ....present.estimate import problem
from ....present.terminal import progress_words
from ...handing.handout import Handout, of_line
from ...widgets.background import Call
from ...widgets.drawing import Drawing
from .view import View

State = TypeVar("State")


class SearchView(View, Generic[State], can_focus=True):
    DEFAULT_CSS = """
    SearchView > Drawing { height: 1fr; }
    SearchView > Static {
        height: 1; color: $text-accent; text-style: bold;
        text-wrap: nowrap; text-overflow: ellipsis;
    }
    """

    def __init__(self, session: api.Session) -> None:
        super().__init__()
        self._session = session
        self._picture, self._status = Drawing("picture"), Static(markup=False)
        self._error: api.GpuplanError | None = None
        self.state: State | None = None
        self._request: api.EstimateRequest | None = None

    def search(self, estimator: Estimator, case: Case) -> Iterator[State]:
        """Runs off the app's thread."""
        raise NotImplementedError

    def draw(self, state: State, width: int, height: int) -> RenderableType:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        yield self._picture
        yield self._status

    def follow(self, request: api.EstimateRequest) -> None:
        def work(call: Call) -> None:
            estimator = Estimator(self._session, call.relay(self._show_progress), call.cancel)
            show: Callable[[State], None] = call.relay(self._show)
            for state in self.search(estimator, estimator.prepare(request)):
                show(state)

        self.state = self._error = None
        self._request = request
        self._show_progress(api.Progress(stage="Starting"))
        self.work.start(work, self._finish)
        self.redraw()

    def handout(self, report: api.EstimateReport | None, **flags: Any) -> list[Handout]:
        """`flags` make `estimate` do this search. What is still filling in is no report."""
        if self._request is None:
            return []
        command = command_line(replace(self._request, fresh=False, **flags))
        if report is None or self.work.busy:
            return [of_line(command)]
        return [of_line(command, replace(report, request=replace(report.request, **flags)))]

    def _show_progress(self, progress: api.Progress) -> None:
        self._status.update(progress_words(progress), layout=False)

    def _show(self, state: State) -> None:
        self.state = state
        self.redraw()

    def _finish(self, error: api.GpuplanError | None) -> None:
        if error:
            self.state, self._error = None, error
        self._status.update("", layout=False)
        self.redraw()
        self.refresh_bindings()

    def redraw(self) -> None:
        def draw(width: int, height: int) -> RenderableType:
            if self.state is None:
                return problem(self._error) if self._error else ""
            return self.draw(self.state, width, height)

        self._picture.show(draw)
