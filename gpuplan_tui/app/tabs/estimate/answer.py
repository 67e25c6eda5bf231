"""The answer: verdict, bar, plot, modules and notices; or the error in its place."""

from rich.console import Group
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.widgets import Static

from gpuplan_engine.api import EstimateReport, GpuplanError

from ....present import estimate, modules, verifying
from ....present.bars import capacity_bar, legend
from ....present.plot import timeline_plot
from ...widgets.drawing import Draw, Drawing, look_of
from .module_tree import ModuleTree
from .view import ROOMY_ROWS


class _Problem(Static, can_focus=True):
    """Holds the focus while there is no tree to hold it."""


class Answer(Vertical):
    DEFAULT_CSS = """
    Answer {
        width: 1fr; padding: 0 0 0 1;
        #report { height: 1fr; }
        #report.stale { opacity: 45%; }
        #report.stale > #verdict { display: none; }
        #verdict, #bar { height: auto; padding-right: 1; }
        #plot { height: 4fr; min-height: 6; max-height: 22; padding-right: 1; }
        #columns { height: 1; }
        ModuleTree { height: 3fr; min-height: 3; }
        #alerts { height: auto; max-height: 2; padding-right: 1; }
        #status {
            height: auto; color: $text-accent; text-style: bold;
            text-wrap: nowrap; text-overflow: ellipsis;
        }
        _Problem { height: 1fr; padding: 1 1 0 0; display: none; }
        &.roomy { padding: 1 1 0 2; }
        &.roomy #bar, &.roomy #plot, &.roomy #columns, &.roomy #alerts { margin-top: 1; }
        &.roomy #alerts { max-height: 6; }
    }
    """

    def __init__(self) -> None:
        super().__init__()
        self.report: EstimateReport | None = None
        self.preview: EstimateReport | None = None  # the closed form, for the trace under way
        self._status, self._stale = "", False

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        yield _Problem()
        with Vertical(id="report"):
            yield from (Drawing(name) for name in ("verdict", "bar", "plot", "columns"))
            yield ModuleTree()
            yield Drawing("alerts")

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= ROOMY_ROWS, "roomy")
        if self.report:
            self._draw(self.report)

    def take_focus(self) -> None:
        self.query_one(ModuleTree if self.report else _Problem).focus()

    def set_status(self, words: str) -> None:
        """Beneath a status stands the closed form, or else the old answer without its verdict."""
        if not (words or self._status or self.query_one("#status").display):
            return
        status, stale = self.query_one("#status", Static), bool(words and not self.preview)
        caveat = "\nThe previous answer is below." if self.report and stale else ""
        changes_size = status.display != bool(words) or stale != self._stale
        status.update(Text.assemble(words, (caveat, "not bold")), layout=changes_size)
        status.display, self._status, self._stale = bool(words), words, stale
        self.query_one("#report").set_class(stale, "stale")
        if words:
            self.query_one(_Problem).update("")

    def _switch(self, report: EstimateReport | None) -> None:
        had_focus = self.has_focus_within
        self.report, self.preview = report, None
        self.query_one("#report").display = report is not None
        self.query_one(_Problem).display = report is None
        self.set_status("")
        if had_focus:
            self.take_focus()

    def clear(self) -> None:
        self._switch(None)

    def show_error(self, error: GpuplanError) -> None:
        self._switch(None)
        self.query_one(_Problem).update(estimate.problem(error))

    def show_preview(self, report: EstimateReport) -> None:
        status = self._status
        self.show_report(report)
        self.preview = report
        self.set_status(status)

    def show_report(self, report: EstimateReport) -> None:
        self._switch(report)
        self.query_one(ModuleTree).show(report)
        self._draw(report)

    def toggle_order(self) -> None:
        tree = self.query_one(ModuleTree)
        tree.by_size = not tree.by_size
        if self.report:
            tree.show(self.report)
            self._draw(self.report)

    def _draw(self, report: EstimateReport) -> None:
        look, roomy = look_of(self), self.has_class("roomy")
        top = [estimate.headline(report, look), estimate.range_line(report)]
        more = [estimate.job_line(report), estimate.speed_line(report)] if roomy else []
        top += filter(None, [estimate.gpus_line(report), *more, verifying.calibrated_line(report)])
        title = "Modules, " + (
            "largest first" if self.query_one(ModuleTree).by_size else "in order"
        )
        drawings: dict[str, Draw] = {
            "verdict": lambda width, _: Group(*top),
            "bar": lambda width, _: Group(
                capacity_bar(report, width, look), legend(report, width, look)
            ),
            "plot": lambda width, height: timeline_plot(report, width, height, look),
            "columns": lambda width, _: modules.header(width - 1, title),
            "alerts": lambda width, _: _alerts(report, width, roomy),
        }
        for name, draw in drawings.items():
            self.query_one(f"#{name}", Drawing).show(draw)


def _alerts(report: EstimateReport, width: int, roomy: bool) -> Text:
    lines = [Text.assemble(label, " ", words) for label, words in estimate.alerts(report)]
    shown = lines[: 2 if roomy else 1]
    for line in shown:
        line.truncate(2 * width - 20 if roomy else width, overflow="ellipsis")
    more = f"{len(lines) - len(shown)} more, " if len(lines) > len(shown) else ""
    assumed = len(report.assumptions) + len(report.speed.assumptions if report.speed else ())
    pointer = Text.assemble(("a", "bold"), f" shows {more}{assumed} assumptions", style="dim")
    if report.verdict in ("no", "tight"):
        pointer.append("; ").append("f", "bold").append(" finds a fix")
    return Text("\n").join([*shown, pointer])
