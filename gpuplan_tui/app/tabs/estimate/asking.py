"""Gets the form's answer as quickly as it can be had, and traces ahead of the keys when idle."""

import threading
from typing import Protocol

from textual.timer import Timer
from textual.widget import Widget

from gpuplan_engine import api
from gpuplan_engine.estimate import running
from gpuplan_engine.estimate.cases import Case
from gpuplan_engine.estimate.estimator import Estimator
from gpuplan_engine.estimate.what_if.learning import learn_ahead

from ...widgets.background import Background, Call

_IDLE_SECONDS = 0.4


class Listener(Protocol):
    def show_progress(self, progress: api.Progress) -> None: ...
    def show_preview(self, report: api.EstimateReport) -> None: ...
    def show_report(self, report: api.EstimateReport) -> None: ...
    def show_error(self, error: api.GpuplanError) -> None: ...


class Asker:
    def __init__(self, widget: Widget, listener: Listener, session: api.Session) -> None:
        self._widget, self._listener, self._session = widget, listener, session
        self._answering, self._learning = Background(widget), Background(widget)
        self._in_turn = threading.Lock()  # so that a held key skips all but the latest size
        self._timer: Timer | None = None
        self._pause = threading.Event()
        self._may_interrupt = True

    @property
    def busy(self) -> bool:
        return self._answering.busy

    @property
    def learning(self) -> bool:
        return self._learning.busy or self._timer is not None

    def stop(self) -> None:
        self._answering.stop()
        self.give_way()

    def close(self) -> None:
        self.stop()
        self._learning.stop()

    def give_way(self, _: None = None) -> None:
        """Free the worker. Interrupting others' code would end it, so that trace may finish."""
        self._stop_timer()
        self._pause.set()
        if self._may_interrupt:
            self._learning.stop()

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.stop()
        self._timer = None

    def ask(self, request: api.EstimateRequest) -> None:
        listener = self._listener

        def work(call: Call) -> Case:
            estimator = Estimator(self._session, call.relay(listener.show_progress), call.cancel)
            with self._in_turn:
                call.cancel.check()
                case = estimator.prepare(request)
                if (found := estimator.known(case)) is None:
                    call.relay(self.give_way)(None)
                    estimator.progress(api.Progress(stage="Starting"))
                    if preview := running.preview(estimator, case):
                        call.relay(listener.show_preview)(preview)
                report = estimator.report(case, found)
                call.relay(listener.show_report)(report)
                if case.request.strategy:
                    call.relay(listener.show_report)(running.with_extras(report, estimator, case))
            return case

        self._stop_timer()
        self._answering.start(work, self._answered)

    def recall(self, request: api.EstimateRequest) -> None:
        """As `ask`, for a job that no key has asked for: nothing is traced, now or ahead."""
        from .recalling import recalled

        def done(outcome: api.EstimateReport | api.GpuplanError) -> None:
            if isinstance(outcome, api.GpuplanError):
                self._listener.show_error(outcome)
            else:
                self._listener.show_report(outcome)

        self._stop_timer()
        self._answering.start(
            lambda call: recalled(request, Estimator(self._session, lambda _: None, call.cancel)),
            done,
        )

    def _answered(self, outcome: Case | api.GpuplanError) -> None:
        if isinstance(outcome, api.GpuplanError):
            self._listener.show_error(outcome)
        elif self._widget.display:
            self._learn_soon(outcome)

    def _learn_soon(self, case: Case) -> None:
        self._timer = self._widget.set_timer(_IDLE_SECONDS, lambda: self._learn(case))

    def _learn(self, case: Case) -> None:
        self._timer = None
        if self._learning.busy:  # on an earlier job: let its trace end, then turn to this one
            self._pause.set()
            self._learn_soon(case)
            return
        pause = self._pause = threading.Event()
        self._may_interrupt = not case.job.runs_others_code

        def work(call: Call) -> None:
            estimator = Estimator(self._session, lambda _: None, call.cancel)
            for _ in learn_ahead(estimator, case.changed(fresh=False)):
                if pause.is_set():
                    return

        # A size that fails here was not asked for. Its error shows if it ever is.
        self._learning.start(work, lambda _: None)
