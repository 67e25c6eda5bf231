"""Examines the machine on the first visit, and runs its tests when asked."""

from typing import ClassVar

from msgspec.structs import replace
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Static

from gpuplan_engine.api import GpuplanError, InputError, Progress
from gpuplan_engine.api.cards import save_findings
from gpuplan_engine.api.diagnosing import doctor
from gpuplan_engine.core.units import parse_size
from gpuplan_engine.doctor.reporting import with_tests
from gpuplan_engine.doctor.spelling import command_line
from gpuplan_engine.schema.cards import DEFAULT_NAME, SaveCardRequest
from gpuplan_engine.schema.doctor import DoctorReport, DoctorRequest

from ....present import doctor as drawn
from ....present.blocks import notice_label
from ....present.estimate import problem
from ....present.look import BAD
from ...handing.handout import Handout, of_line
from ...screens.dialogs import Confirm, Reader
from ...screens.prompt import Prompt
from ...shared import shared_of
from ...widgets.background import Background, Call
from ...widgets.clipboard import copy
from ..base import Tab
from ..targeting import OPEN_GPU, open_gpu
from .board import ReportBoard

_WAITING = Text.assemble(
    (" EXAMINING ", "bold reverse"),
    "\n\nThe driver, each GPU, CUDA and your torch are being read. Nothing is run on a GPU.",
)


class _Page(Static, can_focus=True):
    """Holds the focus while there is no report."""


class DoctorTab(Tab):
    DEFAULT_CSS = """
    DoctorTab {
        layout: vertical;
        _Page { height: 1fr; padding: 1 2; }
        #doctor-status { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r,f5", "look", "Again", id="look-again", tooltip="Look again"),
        Binding("p", "probe", "Probe", id="probe", tooltip="Probe the chosen GPU's memory"),
        Binding("c", "check", "Check", id="compute-check", tooltip="Check its arithmetic"),
        Binding("w", "save", "Card", id="save-card", tooltip="Save this machine's card"),
        Binding("e", "python", "Examine another Python", False, id="choose-python"),
        Binding("a", "notices", "Show the notices", False, id="doctor-notices"),
        Binding("y", "copy_fix", "Copy the finding and its fix", False, id="copy-finding"),
        OPEN_GPU,
        Binding("escape", "cancel", "Cancel", id="cancel-doctor", tooltip="Cancel what is running"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._work, self.board = Background(self), ReportBoard()
        self._page, self._status = _Page(_WAITING), Static(id="doctor-status")
        shared = shared_of(self)
        python = None if shared.demo else shared.settings.python
        self._request = DoctorRequest(simulated=shared.demo, python=python)
        self._testing = False

    @property
    def report(self) -> DoctorReport | None:
        return self.board.report

    @property
    def busy(self) -> bool:
        return self._testing and self._work.busy

    def compose(self) -> ComposeResult:
        self.board.display = False
        yield from (self.board, self._page, self._status)

    def on_mount(self) -> None:
        self.action_look()

    def on_unmount(self) -> None:
        self._work.stop()

    def enter(self) -> None:
        self.screen.set_focus(self.board if self.board.display else self._page)

    def _say(self, words: Text) -> None:
        self._status.update(words, layout=False)

    def _ask(self, request: DoctorRequest) -> None:
        def work(call: Call) -> DoctorReport:
            return doctor(request, progress=call.relay(self._show_progress), cancel=call.cancel)

        self._testing = request.probe or request.compute_check
        self._page.update(_WAITING)
        self._show_progress(Progress(stage="Starting"))
        self._work.start(work, self._finish)
        self.refresh_bindings()

    def _show_progress(self, progress: Progress) -> None:
        self._say(Text(progress.stage, "bold"))

    def _finish(self, outcome: DoctorReport | GpuplanError) -> None:
        if isinstance(outcome, DoctorReport):
            self._show(outcome)
        elif self.report:
            self._say(Text.assemble(("Error: ", f"bold {BAD}"), outcome.message))
            self.notify(str(outcome), severity="error", markup=False)
        else:
            self._page.update(problem(outcome))
            self._say(Text())
        self.refresh_bindings()

    def _show(self, report: DoctorReport) -> None:
        """A test of one GPU joins the report of them all. Looking again drops old tests."""
        if self._testing and (old := self.report):
            report = with_tests(
                old, report.probe or old.probe, report.compute_check or old.compute_check
            )
        self._request, had_focus = report.request, self.screen.focused is self._page
        self.board.display, self._page.display = True, False
        self.board.show(report, "tests" if self._testing else None)
        if had_focus:
            self.enter()
        self._say(_first_notice(report))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        report, idle = self.report, not self._work.busy
        return {
            "cancel": not idle,
            "look": idle,
            "python": idle and not self._request.simulated,
            "probe": idle and self.board.gpu is not None,
            "check": idle and self.board.gpu is not None,
            "save": idle and report is not None and not report.simulated,
            "notices": bool(report and report.notices),
            "copy_fix": bool(report and report.findings),
            "open_gpu": self.board.gpu is not None,
        }.get(action, True)

    def action_look(self) -> None:
        self._ask(self._request)

    def action_cancel(self) -> None:
        self._work.stop()
        self._page.update("Cancelled. Press r to look again.")
        self._say(Text("Cancelled. What is shown is from before." * bool(self.report), "dim"))
        self.refresh_bindings()

    def action_probe(self) -> None:
        if not (gpu := self.board.gpu):
            return

        def start(typed: str) -> None:
            size = parse_size(typed) if typed else None
            self._ask(replace(self._request, gpu=gpu.index, probe=True, required_bytes=size))

        words = (
            "The probe allocates memory, writes to it and frees it. It stays below what is free, "
            "but a job on this GPU cannot have that memory meanwhile.\n\n"
            "Type the size that your job needs to get its risk of running out."
        )
        self.app.push_screen(Prompt(f"Probe GPU {gpu.index}", words, "1 GiB if left empty", start))

    def action_check(self) -> None:
        if gpu := self.board.gpu:
            self._ask(replace(self._request, gpu=gpu.index, compute_check=True))

    def action_python(self) -> None:
        words = "Type an interpreter, or the folder of an environment or of ComfyUI."

        def start(typed: str) -> None:
            self._ask(replace(self._request, python=typed or None))

        self.app.push_screen(Prompt("Examine a Python", words, "the active environment", start))

    def action_save(self) -> None:
        words = (
            "A card is this machine's profile: give its name to --gpu in an estimate or a plan.\n\n"
            "Type a name, or the path of a file such as ./rig.json."
        )
        self.app.push_screen(Prompt("Save a card", words, DEFAULT_NAME, self._save_as))

    def _save_as(self, typed: str) -> None:
        is_path = any(mark in typed for mark in "./\\")
        wanted = SaveCardRequest(output=typed) if is_path else SaveCardRequest(name=typed or None)
        try:
            self._save(wanted)
        except InputError as error:
            if error.code != "file-exists":
                raise
            question = Confirm(f"{(typed or DEFAULT_NAME)[-40:]} exists. Replace that card?")
            self.call_later(  # from this tab, as the prompt is gone before the answer
                self.app.push_screen, question, lambda yes: self._replace(wanted) if yes else None
            )

    def _replace(self, wanted: SaveCardRequest) -> None:
        try:
            self._save(replace(wanted, force=True))
        except InputError as error:
            self.notify(str(error), severity="error", markup=False)

    def _save(self, wanted: SaveCardRequest) -> None:
        if self.report:
            saved = save_findings(self.report, wanted)
            done = f"{'Replaced' if saved.replaced else 'Saved'} {saved.path}"
            self._say(Text(done))
            self.notify("\n".join([done, *(n.message for n in saved.notices)]), markup=False)

    def action_notices(self) -> None:
        if self.report and (page := drawn.notices(self.report)):
            self.app.push_screen(Reader("Notices", page))

    def action_copy_fix(self) -> None:
        if found := self.board.finding:
            copy(self, "\n".join([found.message, *found.evidence, f"Fix: {found.fix}"]))

    def action_open_gpu(self) -> None:
        if gpu := self.board.gpu:
            open_gpu(self, gpu, gpu.name)

    def catch_up(self) -> None:
        self.board.catch_up()

    def handouts(self) -> list[Handout]:
        return [of_line(command_line(self.report), self.report)] if self.report else []


def _first_notice(report: DoctorReport) -> Text:
    read = Text(f"Read at {drawn.machine.clock(report)}", "dim")
    if not (notices := sorted(report.notices, key=lambda notice: notice.severity != "warning")):
        return read
    more = Text.assemble(("a", "bold"), (f" shows {len(notices)} notices  ", "dim"))
    first = Text.assemble(notice_label(notices[0]), " ", notices[0].message)
    return Text.assemble(read, "  ", more if len(notices) > 1 else "", first)
