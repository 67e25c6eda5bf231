"""Two pinned answers side by side, or one against the answer as it is now."""

from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from gpuplan_engine.api import EstimateReport, EstimateRequest
from gpuplan_engine.schema.spelling import command_line

from ....present import comparison
from ...handing.handout import Handout, of_line
from ...widgets.drawing import Drawing, look_of
from .view import View


class CompareView(View, can_focus=True):
    BINDING_GROUP_TITLE = "Compare"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("x", "unpin", "Unpin", id="unpin", tooltip="Drop the newest pin")
    ]

    def __init__(self) -> None:
        super().__init__()
        self._picture = Drawing("pair")
        self._pinned: list[EstimateReport] = []
        self._current: EstimateReport | str = ""
        self._requests: list[EstimateRequest] = []  # as the pins were asked for

    def compose(self) -> ComposeResult:
        self._picture.styles.height = "1fr"
        yield self._picture

    def follow(self, request: EstimateRequest) -> None:
        self._picture.show(self._draw)

    def set_current(self, current: EstimateReport | str) -> None:
        """The form's answer, or the reason why there is none."""
        self._current = current
        self._picture.redraw()

    def pin(self, request: EstimateRequest, report: EstimateReport) -> str:
        """Returns the name that it is pinned under. A third takes B's place."""
        self._pinned[1:], self._requests[1:] = [report], [request]
        self._picture.redraw()
        return "AB"[len(self._pinned) - 1]

    def handouts(self) -> list[Handout]:
        """Of the pins. The tab adds the answer that stands beside them."""
        pairs = zip(self._requests, self._pinned, strict=True)
        return [of_line(command_line(request), report) for request, report in pairs]

    def action_unpin(self) -> None:
        del self._pinned[-1:], self._requests[-1:]
        self._picture.redraw()

    def _draw(self, width: int, height: int) -> RenderableType:
        if not self._pinned:
            return Text.assemble(
                ("Nothing is pinned.\n\n", "bold"),
                "Press p to pin the answer as A. Then change any setting: the new answer stands "
                "beside it as B, and p pins that too.",
            )
        second = self._pinned[1] if self._pinned[1:] else self._current
        if isinstance(second, str):
            return Text.assemble(("A is pinned. B has no answer yet.\n\n", "bold"), second)
        return comparison.whole(
            self._pinned[0], second, width, look_of(self), self.has_class("roomy")
        )
