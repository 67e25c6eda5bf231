"""The Transfer tab's second page: runs the benchmark's suites when it is asked to."""

from typing import ClassVar

from msgspec.structs import replace
from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.message import Message

from gpuplan_engine.api.benchmarking import benchmark
from gpuplan_engine.bench.choosing import Choice
from gpuplan_engine.benchmarks.machine import other_work
from gpuplan_engine.benchmarks.saving import save
from gpuplan_engine.benchmarks.suites import TITLES
from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.schema.benchmarks import (
    SUITES,
    BenchmarkProgress,
    BenchmarkReport,
    BenchmarkRequest,
)
from gpuplan_engine.schema.common import Progress

from ....present import benchmarks as present
from ....present.blocks import pairs, spaced
from ....present.look import DOUBTFUL, Look
from ....present.transfer.figures import NEUTRAL, badge
from ...handing.handout import Handout
from ...screens.dialogs import Confirm, Reader
from ...shared import shared_of
from ...widgets.background import Background, Call
from ...widgets.drawing import Drawing, look_of

_SELECTIONS = (SUITES, *((name,) for name in SUITES))
_ASKS = {
    "matmul": "How fast is each dtype?",
    "amp": "Does autocast speed up a training step?",
    "batch": "Where does a larger batch stop paying, or stop fitting?",
    "loader": "How many workers help, and does pinning?",
}
_TAKES = "all of the device, and up to 80% of a GPU's free memory or 2 GiB of RAM."


class Suites(VerticalScroll):
    BINDING_GROUP_TITLE = "Benchmarks"
    DEFAULT_CSS = """
    Suites { height: 1fr; scrollbar-size-vertical: 1; Drawing { height: auto; } }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r,f5", "run(False)", "Run", id="run-suites", tooltip="Run the benchmark"),
        Binding("s", "run(True)", "Quick", id="quick-suites", tooltip="Run a quick benchmark"),
        Binding("u", "select", "Suite", id="select-suites", tooltip="All suites, or one"),
        Binding("d", "device", "Device", id="suites-device", tooltip="The GPU, or the CPU"),
        Binding(
            "a", "explain", "Notes", id="explain-suites", tooltip="Evidence, notices and spread"
        ),
        Binding("w", "save", "Save", id="save-suites", tooltip="Save the result in the history"),
        Binding("escape", "cancel", "Cancel", id="cancel-suites", tooltip="Cancel the benchmark"),
        Binding(
            "escape,b", "leave", "Back", id="leave-suites", tooltip="Back to the transfer test"
        ),
        Binding("j", "scroll_down", show=False),
        Binding("k", "scroll_up", show=False),
    ]

    class Changed(Message):
        """The status line is out of date."""

    class Left(Message):
        """Show the transfer test again."""

    def __init__(self) -> None:
        super().__init__()
        self._demo, self._python = shared_of(self).demo, shared_of(self).settings.python
        self._measured: BenchmarkRequest | None = None  # what `report` answers
        self._work, self._saving = Background(self), Background(self)
        self._page = Drawing("suites-page")
        self._choice: Choice | None = None
        self._several = False
        self._selected, self._on_cpu = 0, self._demo  # the demo's GPUs do not exist
        self._progress = BenchmarkProgress(stage="")
        self._error: GpuplanError | None = None
        self._said = ""
        self.report: BenchmarkReport | None = None

    @property
    def busy(self) -> bool:
        return self._work.busy

    def compose(self) -> ComposeResult:
        yield self._page

    def on_unmount(self) -> None:
        self._work.stop()

    def aim(self, choice: Choice | None, *, several: bool) -> None:
        """At the GPU that the transfer test shows."""
        self._choice, self._several = choice, several
        self._redraw()

    def _request(self, quick: bool) -> BenchmarkRequest:
        request = BenchmarkRequest(suites=_SELECTIONS[self._selected], quick=quick, recommend=True)
        request = replace(request, python=self._python)
        if self._on_cpu:
            return replace(request, device="cpu")
        named = self._choice if self._several else None
        return replace(request, gpu=named.device.index) if named else request

    def _target(self) -> str:
        if self._on_cpu:
            return "this machine's real CPU" if self._demo else "the CPU"
        if self._choice:
            return f"GPU {self._choice.device.index}" + ", if torch can use it" * (
                not self._several
            )
        return "a GPU if torch finds one, else the CPU"

    @property
    def status(self) -> Text:
        if self.busy:
            return Text("Other work on this machine will disturb the figures.", "dim")
        which = TITLES[SUITES[self._selected - 1]] if self._selected else "all suites"
        return Text.assemble((self._said, "bold"), (f"Next: {which} on {self._target()}.", "dim"))

    def _redraw(self, said: str | None = None) -> None:
        self._said = self._said if said is None else said
        self._page.show(self._draw)
        self.post_message(self.Changed())
        self.refresh_bindings()

    def _draw(self, width: int, height: int) -> RenderableType:
        look = look_of(self)
        if self.busy:
            top, report = present.meter(self._progress, look), self._progress.so_far
            top.no_wrap = True
            if report is None:
                return top
            latest_first = present.panels(report.suites[::-1], width, look)
            return spaced([Group(top, present.headline(report, look)), latest_first])
        if error := self._error:
            words = Group(Text(error.message, "bold"), Text(error.hint))
            keys = "r tries again." + " Esc shows the earlier result." * bool(self.report)
            return spaced([badge("NOT MEASURED", DOUBTFUL, look), words, Text(keys, "dim")])
        if (report := self.report) is None:
            return self._invitation(look)
        warnings = present.notices([n for n in report.notices if n.severity == "warning"])
        return spaced(
            [
                Group(
                    present.headline(report, look), present.scope(report), *filter(None, [warnings])
                ),
                present.advice(report, look, evidence=False),
                present.panels(report.suites, width, look),
            ]
        )

    def _invitation(self, look: Look) -> RenderableType:
        key = f"bold {present.BLUE}"
        asks = [
            (Text(TITLES[name]), _ASKS[name])
            for name in SUITES
            if name in self._request(False).suites
        ]
        kept = "nothing in the demo." if self._demo else "nothing, until you save it."
        return spaced(
            [
                badge("NOT RUN YET", NEUTRAL, look).append(
                    " What makes torch faster here?", "bold"
                ),
                pairs(asks),
                pairs(
                    [
                        ("It runs on", f"{self._target()}."),
                        ("It takes", _TAKES),
                        ("It stores", kept),
                    ]
                ),
                Text.assemble(
                    ("r", key), " runs the benchmark    ", ("s", key), " runs a quick one"
                ),
            ]
        )

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        shown = None if self.busy or self._error else self.report
        match action:
            case "cancel":
                return self.busy
            case "run" | "select" | "leave":
                return not (self.busy or self._saving.busy)
            case "device":
                return not (self.busy or self._demo)
            case "explain":
                return shown is not None
            case "save":
                unsaved = shown is not None and shown.history_id is None
                return unsaved and not (self._demo or self._saving.busy)
        return super().check_action(action, parameters)

    def action_run(self, quick: bool) -> None:
        if self._choice and not self._on_cpu and (other := other_work(self._choice.device)):
            question = (
                f"{other}.\nThe benchmark slows it, and takes half of the free memory. Run it?"
            )
            self.app.push_screen(Confirm(question), lambda yes: self._run(quick) if yes else None)
        else:
            self._run(quick)

    def _run(self, quick: bool) -> None:
        request = self._request(quick)

        def work(call: Call) -> BenchmarkReport:
            return benchmark(request, progress=call.relay(self._advance), cancel=call.cancel)

        def done(outcome: BenchmarkReport | GpuplanError) -> None:
            if isinstance(outcome, BenchmarkReport):
                self._measured = request
            self._done(outcome)

        self._error, self._progress = None, BenchmarkProgress(stage="Starting")
        self._work.start(work, done)
        self.scroll_home(animate=False)
        self._redraw("")

    def _advance(self, progress: Progress) -> None:
        assert isinstance(progress, BenchmarkProgress)
        self._progress = progress
        self._page.redraw()

    def _done(self, outcome: BenchmarkReport | GpuplanError) -> None:
        if isinstance(outcome, GpuplanError):
            self._error = outcome
            self._redraw()
        else:
            self.report = outcome
            self._redraw(f"Saved as entry {outcome.history_id}. " * bool(outcome.history_id))

    def action_save(self) -> None:
        if report := self.report:
            self._saving.start(lambda call: save(report), self._done)

    def action_cancel(self) -> None:
        self._work.stop()
        self._redraw("Cancelled. ")

    def action_leave(self) -> None:
        error, self._error = self._error, None
        self._redraw("")
        if not (error and self.report):
            self.post_message(self.Left())

    def action_select(self) -> None:
        self._selected = (self._selected + 1) % len(_SELECTIONS)
        self._redraw("")

    def action_device(self) -> None:
        self._on_cpu = not self._on_cpu
        self._redraw("")

    def action_explain(self) -> None:
        if report := self.report:
            evidence, notices = (
                present.advice(report, look_of(self), evidence=True),
                present.notices(report.notices),
            )
            page = spaced([evidence, notices, present.every_case(report)])
            self.app.push_screen(Reader("This benchmark", page))

    def handout(self) -> Handout:
        """The result that is on screen, else the next run."""
        report = None if self.busy or self._error else self.report
        request = self._measured if report and self._measured else self._request(False)
        words = ["gpuplan", "benchmark", "--recommend", *["--quick"] * request.quick]
        words += ["--device", "cpu"] * (request.device == "cpu")
        words += ["--suite", request.suites[0]] * (len(request.suites) == 1)
        words += ["--gpu", str(request.gpu)] * (request.gpu is not None)
        return Handout([*words, *(["--python", request.python] if request.python else [])], report)
