"""Plans the Estimate tab's job, and connects the filters, the board and the hand-over."""

from typing import TYPE_CHECKING, ClassVar

import msgspec
from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.widgets import Input, Static

from gpuplan_engine import api
from gpuplan_engine.schema.spelling import command_line

from ....present import prices
from ....present.blocks import pairs, spaced
from ....present.estimate import alerts, problem
from ....present.plan import words
from ....present.terminal import progress_words
from ...handing.handout import Handout, of_line
from ...screens.dialogs import Confirm, Reader
from ...shared import shared_of
from ...widgets.background import Background, Call
from ...widgets.drawing import Drawing, look_of
from ..base import Tab
from . import pages
from .board import OfferBoard
from .controls import KEYS
from .filters import Filters
from .handover import Handover

if TYPE_CHECKING:
    from ...scripts.sources import Sources

_ROOMY_ROWS = 32
_TICK_SECONDS = 1


class _Page(Static, can_focus=True):
    """Holds the focus while there is no board to hold it."""


class PlanTab(Tab):
    DEFAULT_CSS = """
    PlanTab {
        layout: vertical;
        #picks { height: auto; padding: 0 1; }
        _Page { height: 1fr; padding: 1 2; }
        OfferBoard.stale, #picks.stale { opacity: 45%; }
        #plan-status { height: 1; padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
        &.roomy #picks { padding: 1 2; }
        &.roomy Filters, &.roomy #plan-status { padding: 0 2; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = KEYS

    def __init__(self) -> None:
        super().__init__()
        self._shared, self._work = shared_of(self), Background(self)
        self._picks, self._filters, self.board = Drawing("picks"), Filters(), OfferBoard()
        self._page, self._status = _Page(markup=False), Static(id="plan-status")
        self._asked: api.PlanRequest | None = None
        # An offer opened in the Estimate tab, and the job that this plan keeps while it is there.
        self._lent: tuple[api.EstimateRequest, api.EstimateRequest] | None = None
        self.report: api.PlanReport | None = None  # None unless it answers what is asked
        self._sources: Sources | None = None  # of the script that was planned
        self._only = False  # on the Estimate tab's GPU
        self._single = False  # on one GPU of each machine
        self._measurements = self._shared.measurements

    @property
    def _gpu(self) -> str | None:
        return self._shared.gpu if self._only else None

    @property
    def busy(self) -> bool:
        return self._work.busy

    def compose(self) -> ComposeResult:
        self.board.display = self._picks.display = False
        yield from (self._picks, self._filters, self.board, self._page, self._status)

    def on_mount(self) -> None:
        self.set_interval(_TICK_SECONDS, self.tick)

    def tick(self) -> None:
        if self.display and self.report and self._sources and self._sources.changed():
            self._follow()

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= _ROOMY_ROWS, "roomy")

    def on_unmount(self) -> None:
        self._work.stop()

    def enter(self) -> None:
        if self._shared.restoring:
            self.call_after_refresh(self._follow)
        else:
            self._follow()
        self._take_focus()

    def catch_up(self) -> None:
        """A measured link prices offloading on this machine, and on no other."""
        if self._measurements != self._shared.measurements and self._only and self._shared.local:
            self._asked = None
            if self.display:
                self._follow()
        self._measurements = self._shared.measurements

    def leave(self) -> None:
        """The Estimate tab needs the worker. What was traced so far is kept."""
        if self.busy:
            self._work.stop()
            self._asked = self._sources = None

    def _take_focus(self) -> None:
        self.screen.set_focus(self.board if self.board.display else self._page)

    def _show_page(self, content: RenderableType | None) -> None:
        """In place of the board; None brings the board back."""
        had_focus = self.screen.focused in (self.board, self._page)
        self.board.display = self._picks.display = content is None
        self._page.display = content is not None
        self._page.update(content or "")
        if had_focus:
            self._take_focus()

    def _follow_script(self, *, run: bool) -> None:
        from ...scripts.consent import with_consent
        from ...scripts.sources import Sources
        from ...scripts.words import has_changed
        from . import script

        def start() -> None:
            self._sources = Sources(wanted.job.model)
            self._ask(wanted)
            self._show_page(running)

        assert self._shared.script
        running = script.running(self._shared.script)
        wanted = script.request_for(self._shared.script, self._filters, self._gpu)
        changed = self._sources.changed() if self._sources else None
        if run or changed or wanted != self._asked:
            why = "The settings have changed" if self._sources and not run else None
            why = has_changed(changed) if changed else why
            self._work.stop()
            self._asked = self.report = None
            page = script.waiting(self._shared.script, why, readonly=self._shared.readonly)
            self._show_page(page)
            self._status.update("", layout=False)
            self.refresh_bindings()
        if run:
            with_consent(self, wanted.job.model, start)

    def _follow(self, *, run: bool = False) -> None:
        self._shared.restore(self)
        try:
            if self._shared.script:
                return self._follow_script(run=run)
            self._sources = None
            if self._shared.staged:
                raise pages.not_traced()
            if (job := self._shared.job) is None:
                message = "The Estimate tab's settings have an error."
                raise api.InputError("bad-setting", message, "Press 4 to mend it.")
            self._shared.held &= not run
            if self._shared.held:
                raise pages.held(str(job.model))
            job = msgspec.structs.replace(job, gpu=None)
            job = self._lent[1] if self._lent and job == self._lent[0] else job
            alone = {"gpus": 1, "strategy": None} if self._single else {}
            wanted = self._filters.request(msgspec.structs.replace(job, gpu=self._gpu, **alone))
            wanted = msgspec.structs.replace(wanted, all_gpus=not self._single)
        except api.InputError as error:
            self._work.stop()
            self._asked = None
            self._finish(error)
            return
        if wanted != self._asked:
            self._ask(wanted)

    def _ask(self, request: api.PlanRequest) -> None:
        def work(call: Call) -> api.PlanReport:
            progress = call.relay(self._show_progress)
            session = self._shared.session
            return api.plan(request, progress=progress, cancel=call.cancel, session=session)

        if not (self.board.display and self._asked and self._asked.job == request.job):
            self._show_page(pages.PLANNING)
        self._asked = request
        self._start("Starting")
        self._work.start(work, self._finish)
        self.refresh_bindings()

    def _start(self, stage: str) -> None:
        self.report = None
        for widget in (self.board, self._picks):
            widget.add_class("stale")
        self._show_progress(api.Progress(stage=stage))

    def _show_progress(self, progress: api.Progress) -> None:
        self._status.update(Text(progress_words(progress), "bold"), layout=False)

    def _finish(self, outcome: api.PlanReport | api.GpuplanError) -> None:
        for widget in (self.board, self._picks):
            widget.remove_class("stale")
        if isinstance(outcome, api.GpuplanError):
            self.report = None
            self._show_page(self._problem(outcome))
            self._status.update("", layout=False)
        else:
            self.report, look = outcome, look_of(self)
            heading = words.job_line(outcome)
            self._picks.show(lambda width, _: Group(heading, words.top(outcome, width, look)))
            self.board.show(outcome)
            self._show_page(None)
            own = self._shared.gpu if self._shared.local else None
            self._status.update(pages.status(outcome, own), layout=False)
        self.refresh_bindings()

    def _problem(self, error: api.GpuplanError) -> RenderableType:
        if not self._shared.script:
            return problem(error)
        from ...scripts.words import failure

        return failure(error)

    def on_filters_edited(self, message: Filters.Edited) -> None:
        if self.display:
            self._follow()
        if message.explicit:
            self._take_focus()

    def on_input_changed(self, message: Input.Changed) -> None:
        self.board.find(self._filters.find)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "leave_filters":
            return self._filters.has_focus_within
        if action == "single":
            return not self._shared.script
        if action == "cancel":
            return self.busy
        if action in ("read", "hand_over", "open"):
            return self.report is not None and self.board.selected is not None
        return self.report is not None if action == "explain" else True

    def action_edit(self, field: str) -> None:
        self._filters.focus_field(field)

    def action_leave_filters(self) -> None:
        self._take_focus()

    def action_cancel(self) -> None:
        self._work.stop()
        self._finish(api.Cancelled(message="The plan was cancelled.", hint="Press r to run it."))

    def action_run(self) -> None:
        self._asked = None
        self._follow(run=True)

    def action_read(self) -> None:
        if option := self.board.selected:
            self.app.push_screen(Reader("This offer", words.everything(option, look_of(self))))

    def action_hand_over(self) -> None:
        if self.report and (option := self.board.selected):
            self.app.push_screen(Handover(self.report, option, self.board.rows))

    def action_only(self) -> None:
        if self._only or self._shared.gpu:
            self._only = not self._only
            self._follow()
        else:
            self.notify("No GPU is chosen. Press 4, then g to name one.")

    def action_single(self) -> None:
        self._single = not self._single
        self._follow()

    def action_open(self) -> None:
        if not (self._asked and (option := self.board.selected)):
            return
        settings = {"gpu": self._asked.job.gpu if option.kind == "own" else option.gpu}
        if not self._shared.script:
            job = msgspec.structs.replace(self._asked.job, gpu=None)
            there = msgspec.structs.replace(job, **option.settings)
            self._lent = msgspec.structs.replace(there, gpu=None), job
            settings = msgspec.structs.asdict(there) | settings
            del settings["model"]
        self.post_message(self.Open("estimate", settings))

    def action_explain(self) -> None:
        if report := self.report:
            said = pairs(alerts(report)) if alerts(report) else None
            left_out = Text(words.left_out(report)) if report.left_out else None
            assumed = pairs(("-", line) for line in report.assumptions)
            page = spaced([said, left_out, Group(Text("Assumptions", "bold"), assumed)])
            self.app.push_screen(Reader("How this plan was made", page))

    def handouts(self) -> list[Handout]:
        from .script import command

        if self._asked is None:
            return []
        if self._asked.script_args is not None:
            return [of_line(command(self._asked), self.report)]
        return [of_line(command_line(self._asked), self.report)]

    def action_refresh(self) -> None:
        question = Confirm("Download the public gpuhunt and SkyPilot price catalogues?")
        self.app.push_screen(question, lambda agreed: self._refresh() if agreed else None)

    def _refresh(self) -> None:
        def work(call: Call) -> api.RefreshReport:
            progress = call.relay(self._show_progress)
            return api.refresh_prices(api.RefreshRequest(), progress=progress, cancel=call.cancel)

        def done(outcome: api.RefreshReport | api.GpuplanError) -> None:
            self._asked = None
            self._follow()
            if isinstance(outcome, api.GpuplanError):
                self.app.push_screen(Reader("The old prices stay", problem(outcome)))
            else:
                self.app.push_screen(Reader("Prices", prices.refreshed(outcome, look_of(self))))

        self._start("Downloading prices")
        self._work.start(work, done)
        self.refresh_bindings()
