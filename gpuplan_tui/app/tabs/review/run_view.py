"""The keys of a run. Only a typed phrase approves, and only the diff that is on screen."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import Input

from gpuplan_engine.agent import policies
from gpuplan_engine.api import Cancelled, GpuplanError, InputError, Progress
from gpuplan_engine.schema.agent import RunReport

from ...handing.handout import Handout
from ...screens.dialogs import Confirm
from ...widgets.background import Background, Call
from .judging import Terms, TermsForm
from .messages import FileChanged, FileWritten, Moved
from .run_page import RunPage
from .turn import Turn

_LONGEST_UNDOING_SECONDS = 20
_VALIDATING = ("Compiling", "Running", "Measuring", "Applying the policy")
_UNTESTED = (
    "This run was tried or applied before, and no test is set now.\n"
    "Apply it without one? To set one, answer n and press c."
)
_STEP_OF_ACTION = {"roll_back": "rollback"}


class RunView(RunPage):
    BINDING_GROUP_TITLE = "The combined diff, and its run"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "edit_test", "Test", id="set-test", tooltip="Set the test command"),
        Binding(
            "b", "terms", "Policy", id="set-policy", tooltip="Choose the policy and the benchmark"
        ),
        Binding("T", "trial", "Trial", id="trial", tooltip="Try the edits on a temporary copy"),
        Binding("a", "approve", "Approve", id="approve", tooltip="Approve: asks for the phrase"),
        Binding(
            "a", "apply", "Apply", id="apply", tooltip="Apply an approved run, and validate it"
        ),
        Binding("a", "accept", "Keep", id="accept", tooltip="Keep a change that awaits review"),
        Binding("u", "roll_back", "Roll back", id="roll-back"),
        Binding("s,w", "save", "Save the last trial or apply in the history", False, id="save-run"),
        Binding("n", "turn(1)", "Next file", id="next-turn"),
        Binding("N", "turn(-1)", "Previous file", False, id="previous-turn"),
        Binding(
            "o", "compare", "Have a trial compare the test's output", False, id="compare-output"
        ),
        Binding("m", "manual", "Ask before keeping a validated change", False, id="manual"),
        Binding("p", "prepare", "Store the run, to go on from the shell", False, id="prepare"),
        Binding("x", "reject", "Reject the run", False, id="reject"),
        Binding("r,f5", "look", "Read the run and its file again", False, id="look-again"),
        Binding("pagedown", "page(1)", "Scroll the diff, from a field too", False, id="diff-down"),
        Binding("pageup", "page(-1)", "Scroll it back", False, id="diff-up"),
        Binding(
            "escape",
            "back",
            "Back",
            id="leave-run",
            tooltip="Leave the field, cancel the step, or go back",
        ),
    ]

    class Closed(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self._work = Background(self)

    @property
    def writing(self) -> bool:
        return self.doing in ("Apply", "Validate")

    def on_unmount(self) -> None:
        self.abandon()

    def abandon(self) -> None:
        """A cancelled apply puts the original back, and that must end before the app does."""
        self._work.stop()
        if self.doing not in (None, "Diff"):
            self._work.wait(_LONGEST_UNDOING_SECONDS)

    def show(self, turns: Sequence[Turn]) -> None:
        self.turns, self._at = turns, 0
        self.action_turn(0)

    def _step(
        self,
        doing: str,
        work: Callable[[Call], RunReport | None],
        then: Callable[[GpuplanError | None], None] = lambda _: None,
    ) -> None:
        turn = self.turn
        held, known = turn.run.file if turn.run else "original", turn.run is not None

        def attempt(call: Call) -> None:
            try:
                turn.run = work(call) or turn.run
            except GpuplanError:
                turn.look_after_failure()
                raise

        def done(error: GpuplanError | None) -> None:
            if isinstance(error, Cancelled) and turn.run and turn.run.file == "original":
                error = Cancelled(hint="The file is as it was.")
            self.doing, self._error = None, error
            self._ticker.pause()
            if turn.stale and (turn.choice or doing != "Diff") and doing != "Reject":
                self.post_message(FileChanged(turn.path))
            else:
                if known and turn.run and turn.run.file != held:
                    self.post_message(FileWritten(turn.path))
                then(error)
            self._redraw()

        self.doing, self._stage, self._error = doing, "Working", None
        self._leave_fields()
        self._ticker.resume()
        self._work.start(attempt, done)

    def _progress(self, progress: Progress) -> None:
        if self.writing and progress.stage.startswith(_VALIDATING):
            self.doing = "Validate"
        self._stage = progress.stage
        self._redraw()

    def _leave_fields(self) -> None:
        self._phrase.put("")
        self._phrase_row.display = False
        if self.has_focus_within:
            self.screen.set_focus(self.diff)
        self._redraw()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        step = _STEP_OF_ACTION.get(action, action)
        if step in ("prepare", "trial", "approve", "apply", "accept", "reject", "rollback"):
            return step in self.steps
        if action in ("edit_test", "compare", "manual", "terms"):
            return "trial" in self.steps
        if action == "save":
            return self.can_save
        if action == "turn":
            by = parameters[0] if parameters and isinstance(parameters[0], int) else 0
            return not self.doing and 0 <= self._at + by < len(self.turns)
        return not self.doing if action == "look" else True

    def action_turn(self, by: int) -> None:
        self._at += by
        self.post_message(Moved())
        turn = self.turn
        self._step("Diff", lambda _: turn.look())

    def action_look(self) -> None:
        if self.turn.stale:
            self.post_message(FileChanged(self.turn.path))
        else:
            self.action_turn(0)

    def action_page(self, by: int) -> None:
        self.diff.scroll_relative(y=by * self.diff.size.height, animate=False)

    def action_edit_test(self) -> None:
        self.screen.set_focus(self._test)

    def action_compare(self) -> None:
        self._compare = not self._compare
        self._redraw()

    def action_manual(self) -> None:
        name = policies.VALIDATION if self.turn.asks_to_keep else policies.MANUAL
        self._take(Terms(policies.Policy(name), self._benchmark))

    def action_terms(self) -> None:
        self.app.push_screen(TermsForm(Terms(self.turn.policy, self._benchmark)), self._take)

    def _take(self, terms: Terms | None) -> None:
        if terms is None:
            return
        self._benchmark, self._error = terms.benchmark, None
        try:
            if self.turn.choose(terms.policy):
                self.notify("That asks less than the stored run, so it takes a new approval.")
        except InputError as error:
            self._error = error
        self._leave_fields()

    def action_save(self) -> None:
        def after(_: GpuplanError | None) -> None:
            for notice in self.turn.run.notices if self.turn.run else ():
                if notice.code == "saved":
                    self.notify(notice.message)

        self._step("Save", lambda _: self.turn.save(), after)

    def action_prepare(self) -> None:
        self._step("Prepare", lambda _: self.turn.stored())

    def action_trial(self) -> None:
        turn, test, compare = self.turn, self._command, self._compare
        asked = self._benchmark
        self._step(
            "Trial", lambda c: turn.trial(test, asked, compare, c.relay(self._progress), c.cancel)
        )

    def action_approve(self) -> None:
        self._step("Approve", lambda _: self.turn.stored(), self._ask_phrase)

    def _ask_phrase(self, error: GpuplanError | None) -> None:
        if "approve" in self.steps and (error is None or error.code == "wrong-phrase"):
            self._phrase_row.display = True
            if self.has_focus_within:
                self.screen.set_focus(self._phrase)

    def on_input_submitted(self, message: Input.Submitted) -> None:
        message.stop()
        turn, typed = self.turn, message.value

        def after(error: GpuplanError | None) -> None:
            if error and error.code == "wrong-phrase":
                self._error = InputError(
                    error.code, "That is not the phrase.", "Nothing was approved."
                )
                self._ask_phrase(error)

        if message.input is not self._phrase:
            self._leave_fields()
        elif "approve" in self.steps and typed:
            self._step("Approve", lambda _: turn.approve(typed), after)

    def action_apply(self) -> None:
        turn, test, asked = self.turn, self._command, self._benchmark

        def apply() -> None:
            self._step(
                "Apply", lambda c: turn.apply(test, asked, c.relay(self._progress), c.cancel)
            )

        if test is None and turn.left_its_test:
            self._confirm(_UNTESTED, apply)
        else:
            apply()

    def action_accept(self) -> None:
        self._step("Accept", lambda _: self.turn.accept())

    def _confirm(self, question: str, go_on: Callable[[], None]) -> None:
        self.app.push_screen(Confirm(question), lambda agreed: go_on() if agreed else None)

    def action_reject(self) -> None:
        self._confirm(
            "Reject this run? It can never be applied after that.",
            lambda: self._step("Reject", lambda _: self.turn.reject()),
        )

    def action_roll_back(self) -> None:
        def roll_back(*, force: bool) -> None:
            self._step("Roll back", lambda _: self.turn.roll_back(force=force), after)

        def after(error: GpuplanError | None) -> None:
            if error and error.code == "file-edited":
                self._error = InputError(error.code, error.message, "")
                self._confirm(
                    "The file has changed since this run was applied.\n"
                    "Save a copy of it, and put the original back anyway?",
                    lambda: roll_back(force=True),
                )

        self._confirm("Put the original file back?", lambda: roll_back(force=False))

    def handout(self) -> Handout:
        return self.turn.handout(finished=not self.doing)

    def action_back(self) -> None:
        if self._phrase_row.display or self._test.has_focus:
            self._error = None
            self._leave_fields()
        elif self._work.current and self.doing != "Diff":
            self._work.current.cancel.cancel()  # not `stop`: what the step leaves must be shown
            self._progress(Progress(stage="Cancelling"))
        else:
            self._work.stop()
            self._ticker.pause()
            self.doing = None
            self.post_message(self.Closed())
