"""Explains an out-of-memory error that is pasted, typed, or named by its log's path."""

from collections.abc import Callable
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.message import Message
from textual.widgets import Static

from gpuplan_engine.api import EstimateRequest, GpuplanError
from gpuplan_engine.api.oom import explain_oom
from gpuplan_engine.oom.inputs import request_for
from gpuplan_engine.schema.oom import OomReport, OomRequest

from ....present import oom
from ....present.look import BAD
from ...handing.handout import Handout
from ...widgets.clipboard import copy
from ...widgets.drawing import Drawing, look_of
from ...widgets.fields import TextField
from . import oom_command
from .subject import dropped
from .view import View

_LONGEST_LINE = 20_000
_PROMPT = "Enter adds a line; Esc leaves"


def _ways_in() -> Text:
    return Text.assemble(
        ("Paste", "bold"),
        " the error here, traceback and all.\n",
        ("Enter", "bold"),
        " opens a field, for a log file's path or a terminal that pastes key by key.",
    )


def _invitation() -> Group:
    return Group(
        Text("Why did it run out of memory?\n", "bold"),
        _ways_in(),
        Text(
            "\nYou will see whether the job is too big, fragmented or crowded out by another "
            "process, and what to do. Nothing leaves this computer.\n\nThe error looks like this:"
        ),
        Text(
            "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of ...",
            "dim italic",
        ),
        Text("\nHIP, XPU, MPS and ComfyUI's errors work too."),
    )


def _refusal(error: GpuplanError) -> Group:
    badge = (" NO ANSWER ", f"bold reverse {BAD}")
    return Group(
        Text.assemble(badge, "\n\n", (error.message, "bold"), "\n\n", error.hint, "\n"), _ways_in()
    )


class _Entry(TextField):
    """Hands over each line as it ends, and a paste of several lines whole."""

    class Entered(Message):
        def __init__(self, text: str, *, pasted: bool = False) -> None:
            super().__init__()
            self.text, self.pasted = text, pasted

    def __init__(self) -> None:
        super().__init__("", "A log's path, or the message", "oom-entry")
        self.max_length = _LONGEST_LINE

    def on_key(self, event: events.Key) -> None:
        # Not a binding, which would run after the next line's first keys had arrived.
        if event.key in ("enter", "ctrl+j"):
            self.post_message(self.Entered(self.value))
            self.value = ""
        elif event.key == "tab":  # in a pasted traceback; it must not move the focus
            self.insert_text_at_cursor(" ")
        else:
            return
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        if len(event.text) > _LONGEST_LINE or len(event.text.strip().splitlines()) > 1:
            self.post_message(self.Entered(event.text, pasted=True))
            event.stop()
            event.prevent_default()


class OomView(View):
    DEFAULT_CSS = """
    OomView {
        padding: 0 0 0 1;
        #oom-page { height: 1fr; scrollbar-gutter: stable; scrollbar-size-vertical: 1; }
        #oom-answer { height: auto; max-width: 100; }
        #oom-status { height: auto; color: $text-accent; display: none; }
        _Entry { display: none; }
        &.roomy { padding: 1 1 0 2; }
    }
    """
    BINDING_GROUP_TITLE = "Out of memory"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "enter", "open", "Type", id="oom-open", tooltip="Type a log's path, or the message"
        ),
        Binding("escape", "leave", "Done", id="oom-leave", tooltip="Leave the field"),
        Binding("y", "copy", "Copy fix", id="oom-copy", tooltip="Copy the first fix"),
        Binding("j", "scroll(1)", "Scroll down", False, id="oom-down"),
        Binding("k", "scroll(-1)", "Scroll up", False, id="oom-up"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self._outcome: OomReport | GpuplanError | None = None
        self._lines: list[str] = []
        self._handout: Handout | None = None
        self._page = VerticalScroll(id="oom-page")
        self._answer = Drawing("oom-answer")
        self._status = Static(id="oom-status", markup=False)
        self._entry = _Entry()

    @property
    def report(self) -> OomReport | None:
        return self._outcome if isinstance(self._outcome, OomReport) else None

    def compose(self) -> ComposeResult:
        with self._page:
            yield self._answer
        yield self._status
        yield self._entry

    def on_mount(self) -> None:
        self._answer.show(self._draw)

    def on_resize(self) -> None:
        self._answer.show(self._draw)

    def follow(self, request: EstimateRequest) -> None:
        """The error does not depend on the form."""

    def take_focus(self) -> None:
        self._page.focus()

    def explain(self, text: str) -> None:
        """Explain the error in `text`, or in the log that it names. Call it once mounted."""
        self._close_entry()
        self._start(lambda: request_for(text))

    def _start(self, ask: Callable[[], OomRequest]) -> None:
        """`ask` may look at the disk, so it runs in the background too."""

        def work(_: object) -> tuple[OomRequest, OomReport, Handout]:
            report = explain_oom(request := ask())
            return request, report, oom_command.handout(request, report)

        self.work.start(work, self._finish)
        self._show_status()

    def _finish(self, result: tuple[OomRequest, OomReport, Handout] | GpuplanError) -> None:
        if isinstance(result, GpuplanError):
            self._outcome = result
        else:
            request, self._outcome, self._handout = result
            if request.path is not None:
                self._close_entry()
        self._answer.show(self._draw)
        self._page.scroll_home(animate=False)
        self._show_status()

    def _draw(self, width: int, height: int) -> RenderableType:
        if self._outcome is None:
            return _invitation()
        if isinstance(self._outcome, GpuplanError):
            return _refusal(self._outcome)
        return oom.whole(self._outcome, width, look_of(self), tight=not self.has_class("roomy"))

    def _show_status(self) -> None:
        words = "Reading" if self.work.busy else ""
        if self._entry.display:
            words = f"Lines: {len(self._lines)}. {_PROMPT}" if self._lines else _PROMPT
        self._status.update(words)
        self._status.display = bool(words)
        self.refresh_bindings()

    def _close_entry(self) -> None:
        if self._entry.has_focus:
            self.screen.set_focus(self._page)
        self._entry.display, self._entry.value, self._lines = False, "", []
        self._show_status()

    def on_paste(self, event: events.Paste) -> None:
        if not dropped(event.text):
            event.stop()
            self.explain(event.text)

    def on__entry_entered(self, message: _Entry.Entered) -> None:
        """The field stays open: a paste may have more lines, which must not act as keys."""
        message.stop()
        if message.pasted:
            self.explain(message.text)
        elif message.text.strip():
            self._lines.append(message.text)
            last, text = message.text, "\n".join(self._lines)

            def ask() -> OomRequest:
                request = request_for(last)
                return request if request.path is not None else OomRequest(text=text)

            self._start(ask)

    def on_descendant_blur(self, event: events.DescendantBlur) -> None:
        # With no widget focused, it is the terminal that lost the focus, and it will come back.
        if event.widget is self._entry and self.screen.focused not in (None, self._entry):
            self._close_entry()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "leave":
            return self._entry.display
        if action == "copy":
            return self.report is not None
        return not self._entry.display if action == "open" else True

    def action_open(self) -> None:
        self._entry.display = True
        self.screen.set_focus(self._entry)
        self._show_status()

    def action_leave(self) -> None:
        """The last line of a paste may have had no line end."""
        if self._lines and self._entry.value.strip():
            self.explain("\n".join([*self._lines, self._entry.value]))
        else:
            self._close_entry()

    def action_scroll(self, by: int) -> None:
        self._page.scroll_relative(y=by, animate=False)

    def action_copy(self) -> None:
        if self.report:
            step = self.report.steps[0]
            copy(self, step.command or step.text)

    def handouts(self) -> list[Handout]:
        return [self._handout] if self._handout and self.report and not self.work.busy else []
