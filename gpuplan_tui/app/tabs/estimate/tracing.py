"""Passes a trace's progress and outcome to the answer and to the comparison."""

from collections.abc import Callable

from gpuplan_engine.api import EstimateReport, GpuplanError, Progress

from ....present.terminal import progress_words
from .answer import Answer
from .compare_view import CompareView


class Tracing:
    """`keys_changed` is called when the keys that apply are no longer the same."""

    def __init__(
        self, answer: Answer, compare: CompareView, keys_changed: Callable[[], None]
    ) -> None:
        self._answer, self._compare, self._keys_changed = answer, compare, keys_changed
        self.under_way = False

    def _set_under_way(self, under_way: bool) -> None:
        if under_way != self.under_way:
            self.under_way = under_way
            self._keys_changed()

    def show_progress(self, progress: Progress) -> None:
        self._answer.set_status(progress_words(progress))
        self._compare.set_current(self._answer.preview or progress_words(progress))
        self._set_under_way(True)

    def show_preview(self, report: EstimateReport) -> None:
        self._answer.show_preview(report)

    def show_report(self, report: EstimateReport) -> None:
        self.under_way |= self._answer.report is None  # an error had turned keys off as well
        self._answer.show_report(report)
        self._compare.set_current(report)
        self._set_under_way(False)

    def show_error(self, error: GpuplanError) -> None:
        self._answer.show_error(error)
        self._compare.set_current(error.message)
        self.under_way = False
        self._keys_changed()
