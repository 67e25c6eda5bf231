"""Copies a tab's command. OSC 52 gets no answer, so the command is shown as well."""

import time
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import ModalScreen
from textual.widgets import Static

from gpuplan_engine.core.errors import InputError

from . import quoting
from .handout import Handout

_SHOWN_SECONDS = 8
_LONGEST_SHOWN = 300


class CommandPage(ModalScreen[None]):
    """Has no border, so that the terminal's own selection takes only the command."""

    AUTO_FOCUS = "VerticalScroll"
    DEFAULT_CSS = "CommandPage { background: $background; }"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,enter,Y", "dismiss", "Close", id="close")
    ]

    def __init__(self, handouts: Sequence[Handout], shell: quoting.ShellName) -> None:
        super().__init__()
        self._handouts, self._shell = handouts, shell

    def compose(self) -> ComposeResult:
        width = self.app.size.width - 1
        commands = [quoting.folded(each.words, self._shell, width) for each in self._handouts]
        how = "Select it with the mouse; most terminals need Shift held. Esc closes.\n\n"
        yield VerticalScroll(Static(Text.assemble((how, "dim"), "\n\n".join(commands))))


class Copier:
    def __init__(self, app: App[None]) -> None:
        self._app, self._last, self._at = app, "", 0.0

    def copy(self, handouts: Sequence[Handout]) -> None:
        """The same command again opens on a page. Raises `InputError`."""
        if why := next((each.uncopied for each in handouts if each.uncopied), None):
            raise InputError("no-command", why, "W saves the report.")
        app, shell = self._app, quoting.users_shell()
        text = quoting.line([each.words for each in handouts], shell)
        app.copy_to_clipboard(text)
        if text == self._last and time.monotonic() - self._at < _SHOWN_SECONDS:
            self._last = ""
            app.clear_notifications()
            app.push_screen(CommandPage(handouts, shell))
            return
        self._last, self._at = text, time.monotonic()
        shown = text[:_LONGEST_SHOWN] + "..." * (len(text) > _LONGEST_SHOWN)
        quoted_for = f"Quoted for {quoting.TITLES[shell]}. " * (shell != "sh")
        app.notify(
            f"{shown}\n\n{quoted_for}Y again shows it, to select.",
            title="Sent to the terminal's clipboard",
            markup=False,
            timeout=_SHOWN_SECONDS,
        )
