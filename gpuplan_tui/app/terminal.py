"""The app's side of the terminal: what it can draw, its signals, and a dropped connection."""

import asyncio
import contextlib
import gc
import os
import signal

from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.store.crash_log import internal_error

from ..present.look import Look
from . import themes
from .key_order import OrderedKeysApp

# At Python's default of 700, a full collection stalls about one keystroke in seven.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


class TerminalApp(OrderedKeysApp):
    def __init__(self, *, ascii_only: bool = False, theme: str | None = None) -> None:
        """`theme` is the user's choice, if there is one. `TEXTUAL_THEME` wins over it."""
        super().__init__()
        self.look = Look(colour=not self.no_color, unicode=not ascii_only)
        self.failure: GpuplanError | None = None
        self.animation_level = "none"
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        if "TEXTUAL_THEME" not in os.environ:
            self.theme = theme if theme and theme in self.available_themes else themes.DARK.name

    def abandon(self) -> None:
        """The terminal has gone, and the process is about to: undo what must not be left."""

    def on_load(self) -> None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        with contextlib.suppress(NotImplementedError, RuntimeError, ValueError):  # not on Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
            if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
                asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._hang_up)

    def _hang_up(self) -> None:
        """An orderly exit would write to the terminal, which has gone."""
        self.abandon()
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        signal.raise_signal(signal.SIGHUP)

    def _fatal_error(self) -> None:
        """Textual's own crash screen prints local variables, which could include a token."""
        if self._exception is not None:
            self.failure = internal_error(self._exception)
        self._close_messages_no_wait()
