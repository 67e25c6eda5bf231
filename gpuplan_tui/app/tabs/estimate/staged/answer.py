"""The answer for a workflow or model files: stages against the card, suggestions and models."""

from collections.abc import Callable
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.timer import Timer

from gpuplan_engine.api import Cancelled, GpuplanError, Progress
from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.stages import StagesReport, WorkflowRequest

from .....present.blocks import spaced
from .....present.estimate import problem
from .....present.stages import lists, page, words
from .....present.terminal import progress_words
from ....screens.dialogs import Reader
from ....widgets.background import Background, Call
from ....widgets.clipboard import copy
from ....widgets.drawing import Drawing, look_of
from ..view import ROOMY_ROWS, View
from .settings import OVERRIDES, Staged

_GRACE_SECONDS = 0.15  # a quicker answer replaces the last without a flicker
_OTHER_FILE = Text.assemble(
    ("b", "bold"), " browses for another file; ", ("r", "bold"), " retries."
)
_NOT_FOR_FILES = {
    "map": "The map is for models that are traced. Here > and < step the size, and a suggestion "
    "gives the largest that fits.",
    "compare": "Pins are for models that are traced. Here ) and ( try other GPUs.",
    "serving": "Serving is for one language model: a hub id, a config or a GGUF file.",
}


def _estimate(request: Staged, call: Call, answer: "StagedAnswer") -> StagesReport:
    from gpuplan_engine.api import weighing

    progress = call.relay(answer.show_progress)
    if isinstance(request, WorkflowRequest):
        return weighing.estimate_workflow(request, progress=progress, cancel=call.cancel)
    return weighing.estimate_files(request, progress=progress, cancel=call.cancel)


def _files(request: Staged | None) -> object:
    return request.workflow if isinstance(request, WorkflowRequest) else request and request.files


class StagedAnswer(Vertical, can_focus=True):
    BINDING_GROUP_TITLE = "Stages, suggestions and models"
    DEFAULT_CSS = """
    StagedAnswer {
        width: 1fr; height: 1fr; padding: 0 1;
        & > Drawing { height: 1fr; max-width: 130; }
        &.roomy { padding: 1 2 0 2; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "move(1)", "Next stage, suggestion or model", False, id="next-item"),
        Binding("up,k", "move(-1)", "Previous one", False, id="previous-item"),
        Binding("pagedown,end", "jump(1)", "Next list", False, id="next-part"),
        Binding("pageup,home", "jump(-1)", "Previous list", False, id="previous-part"),
        Binding("enter", "try", "Try the suggestion's settings", False, id="try"),
        Binding("space", "read", "All about this one", False, id="read-item"),
        Binding("u", "undo", "Go back to the file's own sizes", False, id="own-sizes"),
        Binding("a", "explain", "Show risks, notices and method", False, id="explain-stages"),
        Binding("y", "copy", "Copy the total, or llama.cpp's flags", False, id="copy-stage"),
        Binding("escape", "cancel", "Cancel", id="cancel-reading", tooltip="Cancel the reading"),
    ]

    def __init__(self, answered: Callable[[StagesReport], None]) -> None:
        super().__init__()
        self._answered = answered
        self.work = Background(self)
        self._picture = Drawing("stages")
        self._asked: Staged | None = None
        self._outcome: StagesReport | GpuplanError | None = None
        self._stage, self._withdrawn = "", False
        self._grace: Timer | None = None
        self._chosen: page.Item | None = None  # None until the cursor is moved
        self._instead_of: str | None = None

    @property
    def report(self) -> StagesReport | None:
        """None unless it answers what is asked, and is in view."""
        settled = not (self.work.busy or self._instead_of)
        return self._outcome if settled and isinstance(self._outcome, StagesReport) else None

    @property
    def _cursor(self) -> page.Item | None:
        shown = self._outcome
        return self._chosen or (page.first_item(shown) if isinstance(shown, StagesReport) else None)

    def compose(self) -> ComposeResult:
        yield self._picture

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= ROOMY_ROWS, "roomy")

    def on_unmount(self) -> None:
        self.work.stop()

    def take_focus(self) -> None:
        self.screen.set_focus(self)

    def stand_in(self, view: str | None) -> None:
        """For a view that has nothing to say of these files."""
        if view != self._instead_of:
            self._instead_of = view
            self._redraw()

    def ask(self, request: Staged) -> None:
        if _files(request) != _files(self._asked):
            self._outcome = self._chosen = None
        self._asked, self._stage = request, "Reading"
        self.work.start(lambda call: _estimate(request, call, self), self.show)
        if self._grace is None:
            self._grace = self.set_timer(_GRACE_SECONDS, self._withdraw)
        self._redraw()

    def stop(self) -> None:
        self.work.stop()
        self._outcome = None
        self._settle()

    def _withdraw(self) -> None:
        self._withdrawn = self.work.busy
        self._redraw()
        self.refresh_bindings()

    def show_progress(self, progress: Progress) -> None:
        self._stage = progress_words(progress)
        if self._withdrawn:
            self._redraw()

    def _settle(self) -> None:
        if self._grace:
            self._grace.stop()
        if self._withdrawn:
            self.refresh_bindings()
        self._grace, self._withdrawn = None, False

    def show(self, outcome: StagesReport | GpuplanError) -> None:
        self._outcome = outcome
        self._settle()
        if isinstance(outcome, StagesReport):
            if self._chosen not in page.items(outcome):
                self._chosen = None
            self._answered(outcome)
        self._redraw()

    def _redraw(self) -> None:
        self._picture.show(self._draw)

    def _draw(self, width: int, height: int) -> RenderableType:
        outcome, look = self._outcome, look_of(self)
        if self._instead_of:
            what = "A WORKFLOW" if isinstance(self._asked, WorkflowRequest) else "THESE FILES"
            badge = Text.assemble("\n", (f" NOT FOR {what} ", "bold reverse"))
            back = Text.assemble(("Esc", "bold"), " goes back to the answer.")
            return spaced([badge, Text(_NOT_FOR_FILES[self._instead_of]), back])
        if self._withdrawn or (outcome is None and self.work.busy):
            status = Text.assemble((" READING ", "bold reverse"), " ", words.plain(self._stage))
            return Group(words.cut(status, width, look), Text("\nEsc cancels.", "dim"))
        if isinstance(outcome, GpuplanError):
            return spaced([problem(outcome), _OTHER_FILE])
        if outcome is None:
            return ""
        lines = page.Page(outcome, self._cursor, width, height, look).draw()
        return Text("\n", no_wrap=True).join(lines)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return self.work.busy and not self._instead_of if action == "cancel" else True

    def action_cancel(self) -> None:
        self.work.stop()
        self.show(Cancelled(message="The reading was cancelled.", hint="Nothing was changed."))

    def action_move(self, by: int) -> None:
        if (report := self.report) and self._cursor:
            items = page.items(report)
            self._chosen = items[min(max(items.index(self._cursor) + by, 0), len(items) - 1)]
            self._redraw()

    def action_jump(self, by: int) -> None:
        if (report := self.report) and self._cursor:
            items = page.items(report)[::by]
            ahead = items[items.index(self._cursor) + 1 :]
            self._chosen = next((item for item in ahead if item[1] == 0), items[-1])
            self._redraw()

    def go_to_suggestions(self) -> None:
        if (report := self.report) and report.suggestions:
            self._chosen = "suggestion", 0
            self._redraw()
        elif report:
            self.notify("There is nothing to suggest.", timeout=3)

    def action_try(self) -> None:
        if (report := self.report) and self._cursor and self._cursor[0] == "suggestion":
            suggestion = report.suggestions[self._cursor[1]]
            if suggestion.settings and {*suggestion.settings} <= {*OVERRIDES}:
                self._chosen = None
                self.post_message(View.Chosen(suggestion.settings))
                self.notify("u goes back to the file's own sizes.", timeout=3)
                return
        self.action_read()

    def action_undo(self) -> None:
        self.post_message(View.Chosen(dict.fromkeys(OVERRIDES)))

    def action_read(self) -> None:
        if (report := self.report) and self._cursor:
            kind, at = self._cursor
            title, paragraphs = page.about(report, self._cursor)
            top = [Text(title, "bold")]
            if kind == "suggestion":
                suggestion = report.suggestions[at]
                top += filter(None, [lists.gains(suggestion), Text(lists.flags(suggestion), "dim")])
            text = spaced([Group(*top), *map(Text, paragraphs)])
            self.app.push_screen(Reader(f"This {kind}", text))

    def action_explain(self) -> None:
        if report := self.report:
            text = words.explanation(report, look_of(self))
            self.app.push_screen(Reader("How this estimate was made", text))

    def action_copy(self) -> None:
        if (report := self.report) and report.layers and report.layers.flags:
            copy(self, clean(report.layers.flags))
        elif report and report.total_bytes is not None:
            copy(self, format_size(report.total_bytes))
