"""A question that is answered with one line of text."""

from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from gpuplan_engine.api import InputError

from ...present.look import BAD
from ..widgets.fields import TextField


class Prompt(ModalScreen[None]):
    """Stays open, and shows why, if `accept` raises `InputError`."""

    AUTO_FOCUS = "TextField"
    DEFAULT_CSS = """
    Prompt {
        align: center middle;
        & > Vertical {
            width: 72; max-width: 100%; height: auto;
            padding: 1 2; border: round $primary; background: $surface;
        }
        TextField, TextField:focus { height: 1; margin-top: 1; background: $primary 30%; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape", "dismiss", "Cancel", id="close-prompt")
    ]

    def __init__(
        self, title: str, words: str, placeholder: str, accept: Callable[[str], None]
    ) -> None:
        super().__init__()
        self._heading, self._words, self._accept = title, words, accept
        self._field, self._problem = TextField("", placeholder, "answer"), Static()

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = self._heading
            frame.border_subtitle = "Enter goes ahead   Esc cancels"
            yield from (Static(Text(self._words)), self._field, self._problem)

    def on_input_submitted(self, message: Input.Submitted) -> None:
        message.stop()
        try:
            self._accept(message.value.strip().strip("\"'"))
        except InputError as error:
            self._problem.update(Text(str(error), BAD))
        else:
            self.dismiss()
