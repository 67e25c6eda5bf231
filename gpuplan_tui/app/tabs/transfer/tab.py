"""Shows each GPU's last transfer test, runs one when it is asked to, and opens the suites."""

from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from gpuplan_engine.api.transferring import transfer
from gpuplan_engine.bench.choosing import Choice, choices
from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.devices.backend import backend
from gpuplan_engine.schema.bench import TransferProgress, TransferReport, TransferRequest
from gpuplan_engine.schema.common import Progress

from ....present.blocks import spaced
from ....present.transfer import figures, page, screen
from ...handing.handout import Handout
from ...screens.dialogs import Confirm, Reader
from ...shared import shared_of
from ...widgets.background import Background, Call
from ...widgets.drawing import Drawing, look_of
from ..base import Tab
from ..targeting import OPEN_GPU, open_gpu
from .suites import Suites


class _Sheet(Drawing, can_focus=True):
    """Holds the focus, so that the tab has the keys."""


class TransferTab(Tab):
    DEFAULT_CSS = """
    TransferTab {
        layout: vertical;
        padding: 0 1;
        _Sheet { height: 1fr; }
        #transfer-status { height: 1; text-wrap: nowrap; text-overflow: ellipsis; }
        &.roomy { padding: 1 2 0 2; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r,f5", "run(False)", "Run", id="run-transfer", tooltip="Run the transfer test"),
        Binding("s", "run(True)", "Quick", id="quick-transfer", tooltip="Run a quick test"),
        Binding("b", "suites", "Benchmarks", id="open-suites", tooltip="Open the benchmarks"),
        Binding("right,g", "choose(1)", "GPU", id="next-transfer-gpu", tooltip="Next GPU"),
        Binding("left,G", "choose(-1)", "Previous GPU", False, id="previous-transfer-gpu"),
        Binding("a", "explain", "Notes", id="explain-transfer", tooltip="Notices and every size"),
        OPEN_GPU,
        Binding("escape", "cancel", "Cancel", id="cancel-transfer", tooltip="Cancel the test"),
        Binding("escape", "back", "Back", id="back-transfer", tooltip="Leave an error"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._shared = shared_of(self)
        self._demo = self._shared.demo
        self._listing, self._work = Background(self), Background(self)
        self._sheet, self._status = _Sheet("transfer-sheet"), Static(id="transfer-status")
        self._suites = Suites()
        self._suites.display = False
        self._choices: list[Choice] = []
        self._chosen = 0
        self._absent: GpuplanError | None = None  # why there is no GPU to choose
        self._progress = TransferProgress(stage="")
        self._cancelled = False
        # By GPU, what this visit of the app has come to.
        self._reports: dict[int, TransferReport] = {}
        self._errors: dict[int, GpuplanError] = {}

    @property
    def busy(self) -> bool:
        return self._work.busy or self._suites.busy

    @property
    def _choice(self) -> Choice | None:
        return self._choices[self._chosen] if self._choices else None

    @property
    def _error(self) -> GpuplanError | None:
        choice = self._choice
        return self._errors.get(choice.device.index, choice.obstacle) if choice else self._absent

    @property
    def _last(self) -> TransferReport | None:
        """The stored one is the later if another gpuplan has run the test since."""
        if not (choice := self._choice):
            return None
        known = filter(None, (self._reports.get(choice.device.index), choice.stored))
        return max(known, key=lambda report: report.measured_at, default=None)

    @property
    def report(self) -> TransferReport | None:
        """The result that is on screen."""
        return None if self.busy or self._error else self._last

    def compose(self) -> ComposeResult:
        yield from (self._sheet, self._suites, self._status)

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= screen.ROOMY_ROWS + 4, "roomy")
        self._redraw()

    def on_unmount(self) -> None:
        self._listing.stop()
        self._work.stop()

    def enter(self) -> None:
        self.screen.set_focus(self._suites if self._suites.display else self._sheet)
        if not self.busy:
            self._list()
        self._redraw()

    def _list(self) -> None:
        self._listing.start(lambda call: choices(backend(self._demo), call.cancel), self._listed)

    def _listed(self, outcome: list[Choice] | GpuplanError) -> None:
        if isinstance(outcome, GpuplanError):
            self._choices, self._absent = [], outcome
        else:
            if len(outcome) != len(self._choices):
                places = range(len(outcome))
                self._chosen = min(
                    places, key=lambda at: (bool(outcome[at].obstacle), not outcome[at].stored)
                )
            self._choices, self._absent = outcome, None
        self.catch_up()

    def catch_up(self) -> None:
        """A test that is running stays in view."""
        devices = [choice.device for choice in self._choices]
        if not self.busy and (chosen := self._shared.chosen(devices)):
            self._chosen = devices.index(chosen)
        self._redraw()

    def _redraw(self) -> None:
        if self._suites.display:
            self._suites.aim(self._choice, several=len(self._choices) > 1)
            return
        self._sheet.show(self._draw)
        words = Text()
        if self._cancelled:
            words = Text("Cancelled. Nothing was stored.", "bold")
        elif (choice := self._choice) and (report := self.report):
            words = screen.status(report, choice, roomy=self.has_class("roomy"))
        self._status.update(words, layout=False)
        self.refresh_bindings()

    def _draw(self, width: int, height: int) -> RenderableType:
        look, choice, error, report = look_of(self), self._choice, self._error, self.report
        if choice is None:
            if error:
                return Group(Text(), screen.trouble(error, look, any_gpu=False, older=False))
            return Text("\nLooking for GPUs", "dim")
        about = figures.provenance(report) if report else ""
        strip = screen.gpu_strip(self._choices, self._chosen, about, width)
        if self.busy or report:
            top = figures.headline(report, look) if report else screen.meter(self._progress, look)
            gap = [Text()] * self.has_class("roomy")
            shown = report or self._progress.so_far
            body = screen.results(shown, top, width, height - 1 - len(gap), look) if shown else top
            return Group(strip, *gap, body)
        if error:
            older = bool(self._last and not choice.obstacle)
            return spaced([strip, screen.trouble(error, look, any_gpu=True, older=older)])
        return spaced([strip, screen.invitation(choice, width, height - 2, look)])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if self._suites.display:
            return False
        match action:
            case "cancel":
                return self.busy
            case "back":
                return self._choice is not None and self._choice.device.index in self._errors
            case "run" | "suites":
                return not self.busy
            case "choose":
                return not self.busy and len(self._choices) > 1
            case "explain":
                return self.report is not None
            case "open_gpu":
                return self._choice is not None
        return True

    def action_suites(self) -> None:
        self._sheet.display, self._suites.display = False, True
        self.enter()

    def on_suites_left(self) -> None:
        self._sheet.display, self._suites.display = True, False
        self.enter()

    def on_suites_changed(self) -> None:
        if self._suites.display:
            self._status.update(self._suites.status, layout=False)

    def action_choose(self, by: int) -> None:
        self._chosen, self._cancelled = (self._chosen + by) % len(self._choices), False
        self._shared.set_device(self._choices[self._chosen].device)
        self._redraw()

    def action_run(self, quick: bool) -> None:
        choice = self._choice
        if choice is None or choice.obstacle:
            self._list()
        elif choice.crowded and not self._demo:
            question = Confirm(screen.crowded_question(choice))
            self.app.push_screen(question, lambda yes: self._run(choice, quick) if yes else None)
        else:
            self._run(choice, quick)

    def _run(self, choice: Choice, quick: bool) -> None:
        index = choice.device.index
        request = TransferRequest(gpu=index, quick=quick, simulated=self._demo)

        def work(call: Call) -> TransferReport:
            return transfer(request, progress=call.relay(self._advance), cancel=call.cancel)

        def done(outcome: TransferReport | GpuplanError) -> None:
            if isinstance(outcome, GpuplanError):
                self._errors[index] = outcome
            else:
                self._reports[index] = outcome
                self.post_message(self.Measured())
                if not (self._demo or self._shared.local):
                    self.notify(
                        "o opens this GPU in the Estimate tab, where this prices offloading."
                    )
            self._redraw()

        self._listing.stop()
        self._errors.pop(index, None)
        self._progress, self._cancelled = TransferProgress(stage="Starting"), False
        self._work.start(work, done)
        self._redraw()

    def _advance(self, progress: Progress) -> None:
        assert isinstance(progress, TransferProgress)
        self._progress = progress
        self._sheet.redraw()

    def action_cancel(self) -> None:
        self._work.stop()
        self._cancelled = True
        self._redraw()

    def action_back(self) -> None:
        if choice := self._choice:
            self._errors.pop(choice.device.index, None)
            self._redraw()

    def action_explain(self) -> None:
        if report := self.report:
            parts = [page.notices(report), figures.every_size(report), Text(page.METHOD, "dim")]
            self.app.push_screen(Reader("This transfer test", spaced(parts)))

    def action_open_gpu(self) -> None:
        if choice := self._choice:
            open_gpu(self, choice.device, choice.device.name)

    def handouts(self) -> list[Handout]:
        if self._suites.display:
            return [self._suites.handout()]
        if not (choice := self._choice):
            return []
        words = ["gpuplan", *["--demo"] * self._demo, "transfer", "--gpu", str(choice.device.index)]
        return [Handout(words + ["--quick"] * bool(self.report and self.report.quick), self.report)]
