"""The `gpuplan` command: the engine's command line, with text output and the app."""

import atexit
import gc
import os
import sys
from typing import TYPE_CHECKING

from gpuplan_engine.core.errors import GpuplanError, InputError

if TYPE_CHECKING:
    from gpuplan_engine.schema.common import Progress

    from .present.terminal import Terminal

_INSTEAD = "Run a command instead, such as `gpuplan estimate example:gpt2 --gpu t4`."


class FrontEnd:
    """Imports Rich and Textual on first use, so that `--json` and `--help` start quickly."""

    def __init__(self) -> None:
        self._terminal: Terminal | None = None
        self._ascii_only, self._use_settings = False, False

    def set_up(self, *, ascii_only: bool, use_settings: bool) -> None:
        self._ascii_only, self._use_settings = ascii_only, use_settings

    def _open_terminal(self, *, failing: bool = False) -> "Terminal":
        if self._terminal is None:
            from gpuplan_engine.store import settings

            from .present.terminal import Terminal

            try:
                self._ascii_only |= self._use_settings and settings.load().settings.ascii
            except InputError as error:
                if not failing:  # this command needs no other setting, so it still answers
                    print(f"Warning: {error}", file=sys.stderr)
            self._terminal = Terminal(ascii_only=self._ascii_only)
        return self._terminal

    def show(self, report: object, *, details: bool) -> None:
        self._open_terminal().show(report, details=details)

    def show_error(self, error: GpuplanError) -> None:
        self._open_terminal(failing=True).show_error(error)

    def show_progress(self, progress: "Progress") -> None:
        self._open_terminal().show_progress(progress)

    def open_app(self, tab: str | None, *, demo: bool, readonly: bool) -> None:
        from gpuplan_engine.schema.settings import Settings
        from gpuplan_engine.store import settings as stored

        from .app.shell import Shell

        found = stored.load() if self._use_settings else None
        settings = found.settings if found else Settings()
        shell = Shell(
            tab,
            ascii_only=self._ascii_only or settings.ascii,
            demo=demo,
            readonly=readonly or settings.readonly,
            settings=settings,
            remember=self._use_settings and settings.remember,
        )
        if not (sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()):
            over_ssh = " Over SSH, `ssh -t` gives it one." * ("SSH_CONNECTION" in os.environ)
            raise InputError("no-terminal", f"The app needs a terminal.{over_ssh}", _INSTEAD)
        if os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
            message = f"The app cannot be drawn on this terminal (TERM={os.environ['TERM']})."
            raise InputError("no-terminal", message, _INSTEAD)
        for notice in found.notices if found else ():
            shell.notify(notice.message, severity="warning", markup=False)
        shell.run()
        if shell.failure:
            raise shell.failure


def main() -> int:
    # Collecting among the imports, and again at exit, would take a tenth of a quick command.
    gc.disable()
    from gpuplan_engine.cli.main import run

    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    return run(sys.argv[1:], "gpuplan", FrontEnd())
