"""The app's side of the terminal: what it can draw, its signals, and a dropped connection."""

import asyncio
import contextlib
import gc
import os
import signal
import sys
from collections.abc import Sequence
from typing import Any, Literal

from textual import events
from textual.binding import Binding
from textual.driver import Driver
from textual.filter import ANSIToTruecolor, LineFilter
from textual.theme import Theme
from textual.widgets import Input

from gpuplan_engine.core.errors import GpuplanError
from gpuplan_engine.core.text import clean
from gpuplan_engine.store.crash_log import internal_error

from ..present.look import Look
from ..present.plain import terminal_lacks_unicode
from . import filters, themes
from .key_order import OrderedKeysApp

# At Python's default of 700, a full collection stalls about one keystroke in seven.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
_KEY_WORDS = {"⏎": "enter", "←": "left", "→": "right", "↑": "up", "↓": "down", "⌫": "bksp"}

Colours = Literal["many", "256", "sixteen", "none"]
_COLOURS: dict[str | None, Colours] = {"256": "256", "standard": "sixteen", "windows": "sixteen"}


class TerminalApp(OrderedKeysApp):
    _colours: Colours = "many"

    def __init__(self, *, ascii_only: bool = False, theme: str | None = None) -> None:
        """`theme` is the user's choice, if there is one. `TEXTUAL_THEME` wins over it."""
        super().__init__()
        self.failure: GpuplanError | None = None
        self._hung_up = False
        self.animation_level = "none"
        for ours in (themes.DARK, themes.LIGHT, themes.ANSI):
            self.register_theme(ours)
        self.theme = self.usable_theme(theme)
        self.limit("none" if os.environ.get("NO_COLOR") else "many", unicode=not ascii_only)

    def usable_theme(self, chosen: str | None) -> str:
        wanted = os.environ.get("TEXTUAL_THEME") or chosen or themes.DARK.name
        if wanted in self.available_themes:
            return wanted
        words = f"There is no theme '{clean(wanted[:40])}'. Ours are {', '.join(themes.CYCLE)}."
        self.notify(words, severity="warning", markup=False, timeout=20)
        return themes.DARK.name

    def limit(self, colours: Colours, *, unicode: bool) -> None:
        """Draw with no more than this. Call it before the app runs."""
        self._colours, self.no_color = colours, colours == "none"
        self.look = Look(colour=not self.no_color, unicode=unicode)
        self.stylesheet.set_variables(self.get_css_variables())

    async def run_async(self, **options: Any) -> Any:
        if not options.get("headless"):
            colours = self._colours
            if os.environ.get("TERM", "").startswith("vt"):
                colours = "none"
            elif colours == "many":
                colours = _COLOURS.get(self.console.color_system, colours)
            self.limit(colours, unicode=self.look.unicode and not terminal_lacks_unicode())
        return await super().run_async(**options)

    def get_driver_class(self) -> type[Driver]:
        usual = super().get_driver_class()
        if sys.platform != "win32" and usual.__name__ == "LinuxDriver":
            from .posix_driver import PosixDriver

            return PosixDriver
        return usual

    @property
    def _few_colours(self) -> bool:
        return self._colours in ("sixteen", "none")

    @property
    def current_theme(self) -> Theme:
        """`theme` stays the user's choice, for the next terminal that can show it."""
        return themes.ANSI if self._few_colours else super().current_theme

    def watch_theme(self) -> None:
        if self._few_colours and self.is_running and self.screen_stack:
            has = "Colour is off" if self.no_color else "This terminal reports 16 colours"
            self.clear_notifications()
            self.notify(f"{has}, so themes look alike here.")

    def get_line_filters(self) -> Sequence[LineFilter]:
        theme = self.current_theme
        chosen: list[LineFilter]
        if theme.ansi:
            chosen = [filters.NO_COLOUR if self.no_color else filters.SIXTEEN]
        else:
            chosen = [each for each in self._filters if isinstance(each, ANSIToTruecolor)]
            chosen += [] if theme.dark else [filters.ON_LIGHT]
            chosen += [filters.IN_256] if self._colours == "256" else []
        return chosen if self.look.unicode else [*chosen, filters.ASCII]

    def get_key_display(self, binding: Binding) -> str:
        shown = super().get_key_display(binding)
        return shown if self.look.unicode else shown.translate(str.maketrans(_KEY_WORDS))

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if isinstance(event.widget, Input):  # the palette's too: a blink is traffic over SSH
            event.widget.cursor_blink = False

    def action_suspend_process(self) -> None:
        if sys.platform != "win32" and os.getpgrp() == os.getsid(0):  # as under `ssh -t HOST`
            self.notify("No shell is waiting behind the app, so it cannot be suspended.")
        else:
            super().action_suspend_process()

    def abandon(self) -> None:
        """The terminal has gone, and the process is about to: undo what must not be left."""

    def on_load(self) -> None:
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        with contextlib.suppress(NotImplementedError, RuntimeError, ValueError):  # not on Windows
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
            if signal.getsignal(signal.SIGHUP) is signal.SIG_DFL:
                asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._hang_up)

    def _hang_up(self) -> None:
        """Users' files come first. Then an ordinary exit stops the workers."""
        if not self._hung_up:
            self._hung_up = True
            self.abandon()
            self.exit()

    def on_unmount(self) -> None:
        if self._hung_up and sys.platform != "win32":  # nobody is left to read a last word
            if self._driver:
                self._driver.close()
            signal.signal(signal.SIGHUP, signal.SIG_DFL)
            signal.raise_signal(signal.SIGHUP)

    def _fatal_error(self) -> None:
        """Textual's own crash screen prints local variables, which could include a token."""
        if self._exception is not None:
            self.failure = internal_error(self._exception)
        self._close_messages_no_wait()
