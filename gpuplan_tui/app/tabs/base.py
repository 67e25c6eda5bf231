"""What the shell knows about a tab."""

from typing import Any

from textual.message import Message
from textual.widget import Widget

from ..handing.handout import Handout


class Tab(Widget):
    """Mounted on its first visit, and kept from then on."""

    DEFAULT_CSS = "Tab { height: 1fr; }"

    class Open(Message):
        """Show another tab, and hand it these settings."""

        def __init__(self, tab: str, settings: dict[str, Any]) -> None:
            super().__init__()
            self.tab, self.settings = tab, settings

    class Measured(Message):
        """A transfer test has ended, perhaps while another tab is shown."""

    @property
    def busy(self) -> bool:
        """Whether quitting would stop work that the user asked for."""
        return False

    @property
    def at_stake(self) -> str | None:
        """What quitting would undo, if that is more than unfinished work."""
        return None

    def abandon(self) -> None:
        """The terminal has gone, and the process is about to: undo what must not be left."""

    def parts(self) -> list[Widget]:
        """The widgets whose keys the help lists, mounted or not."""
        return self.walk_children(Widget)

    def take(self, settings: dict[str, Any]) -> None:
        """Use what another tab hands over."""

    def handouts(self) -> list[Handout]:
        """What is on screen, for `Y` and `W`. May raise `InputError` to say why there is none."""
        return []

    def catch_up(self) -> None:
        """Follow what other tabs have changed in `Shared`. Called before each later `enter`."""

    def leave(self) -> None:
        """Another tab is shown."""

    def enter(self) -> None:
        """Take the focus: never in a text field, which would swallow the shell's keys."""
        raise NotImplementedError
