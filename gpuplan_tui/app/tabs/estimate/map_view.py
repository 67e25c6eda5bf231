"""The fit map: batches against lengths, and the exact largest batch at the job's own length."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual.binding import Binding, BindingType

from gpuplan_engine.api import EstimateReport, EstimateRequest, Session
from gpuplan_engine.estimate import running
from gpuplan_engine.estimate.cases import Case
from gpuplan_engine.estimate.estimator import Estimator
from gpuplan_engine.estimate.what_if.fit_map import fit_map
from gpuplan_engine.schema.what_if import FitMap

from ....present import sweeps
from ....present.outcomes import limit_name
from ...handing.handout import Handout
from ...widgets.drawing import look_of
from .search_view import SearchView

_TALL_ROWS = 50  # from here, tall cells still leave room for the sweep's bars


@dataclass(frozen=True)
class Mapped:
    report: EstimateReport
    grid: FitMap


class MapView(SearchView[Mapped]):
    BINDING_GROUP_TITLE = "Map"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "apply", "Apply", id="use-cell", tooltip="Use that batch and length"),
        Binding("down,j", "move(1, 0)", "Larger batch", False, id="cell-down"),
        Binding("up,k", "move(-1, 0)", "Smaller batch", False, id="cell-up"),
        Binding("right,l", "move(0, 1)", "Longer", False, id="cell-right"),
        Binding("left,h", "move(0, -1)", "Shorter", False, id="cell-left"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._moved_to: tuple[int, int] | None = None

    def follow(self, request: EstimateRequest) -> None:
        self._moved_to = None
        super().follow(request)

    def search(self, estimator: Estimator, case: Case) -> Iterator[Mapped]:
        report = estimator.report(case)
        for grid in fit_map(estimator, case):
            yield Mapped(report, grid)
        yield Mapped(running.with_extras(report, estimator, case.changed(sweep="batch")), grid)

    def handouts(self) -> list[Handout]:
        """The command finds the largest batch. Only the text has the grid."""
        if (state := self.state) is None:
            return self.handout(None, sweep="batch")
        found = self.handout(state.report, sweep="batch")[0]
        return [replace(found, more=partial(sweeps.grid, state.grid, self._cursor(state)))]

    def _cursor(self, state: Mapped) -> tuple[int, int]:
        request, lengths = state.report.request, state.grid.lengths
        own = request.seq_len if request.seq_len in lengths else lengths[0]
        return self._moved_to or (request.batch_size, own or 0)

    def draw(self, state: Mapped, width: int, height: int) -> RenderableType:
        look, report, cursor = look_of(self), state.report, self._cursor(state)
        across = " and length" * bool(report.request.seq_len)
        formula = ", by formula" * (report.method == "formula")
        signs = look.sign("✓ fits  ▲ tight  ✗ does not", "+ fits  ~ tight  x does not")
        rows = 3 if height >= _TALL_ROWS else 1
        parts = [
            sweeps.headline(report.sweep, report) if report.sweep else Text("Mapping", "dim"),
            Text(f"GiB on {limit_name(report)}, by batch{across}{formula}", "dim", no_wrap=True),
            Text(),
            sweeps.grid(state.grid, cursor, width, look, rows=rows),
            Text(),
            sweeps.cell_words(state.grid, cursor),
            Text(signs, "dim"),
        ]
        gaps = [n.message for n in report.notices if n.code in ("sweep-gaps", "sweep-stopped")]
        parts += map(Text, gaps)
        if (
            report.sweep
            and height >= rows * len(state.grid.batches) + len(report.sweep.points) + 10
        ):
            parts += [Text(), sweeps.bars(report.sweep, report, width, look)]
        return Group(*parts)

    def action_move(self, down: int, right: int) -> None:
        def moved(axis: tuple[int, ...], value: int, by: int) -> int:
            return axis[min(max(axis.index(value) + by, 0), len(axis) - 1)]

        if self.state:
            (batch, length), grid = self._cursor(self.state), self.state.grid
            self._moved_to = moved(grid.batches, batch, down), moved(grid.lengths, length, right)
            self.redraw()

    def action_apply(self) -> None:
        if self.state:
            batch, length = self._cursor(self.state)
            self.post_message(self.Chosen({"batch_size": batch, "seq_len": length or None}))
