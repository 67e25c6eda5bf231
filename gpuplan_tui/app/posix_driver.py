"""Textual's driver for Linux and macOS, made to notice that its terminal has gone.

Left alone, its reader spins on the end of input. Its writer dies of the first error, and then the
app blocks for ever on the full queue, where it can no longer answer a signal.
"""

import asyncio
import contextlib
import os
import signal
import sys
import threading
import time
from typing import IO, Any

from textual.app import App
from textual.drivers.linux_driver import LinuxDriver

_LOOK_SECONDS = 0.25
_LONGEST_GOODBYE_SECONDS = 60


class _Forgiving:
    def __init__(self, file: IO[str]) -> None:
        self._file, self.fileno = file, file.fileno

    def write(self, text: str) -> None:
        with contextlib.suppress(OSError):
            self._file.write(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError):
            self._file.flush()


class PosixDriver(LinuxDriver):
    def __init__(self, app: App[Any], **options: Any) -> None:
        super().__init__(app, **options)
        # Textual draws on stderr, which `2>log` would take away.
        screen = self._file if os.isatty(2) or not os.isatty(1) else sys.__stdout__
        self._file = _Forgiving(screen)  # type: ignore[assignment, arg-type]
        self._closed = threading.Event()
        if self.input_tty:
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._watch, args=(loop,), daemon=True).start()

    def _watch(self, loop: asyncio.AbstractEventLoop) -> None:
        """A terminal that has hung up is no longer one. SIGHUP may be ignored, or never come."""
        while os.isatty(self.fileno):
            if self._closed.wait(_LOOK_SECONDS):
                return
        self.exit_event.set()
        with contextlib.suppress(RuntimeError):  # the app has just ended
            loop.call_soon_threadsafe(self._app._hang_up)  # type: ignore[attr-defined]
        time.sleep(_LONGEST_GOODBYE_SECONDS)
        os._exit(128 + signal.SIGHUP)

    def run_input_thread(self) -> None:
        while not self.exit_event.is_set():
            try:
                super().run_input_thread()
            except UnicodeDecodeError:  # a key in another encoding is dropped
                continue
            except OSError:
                self.exit_event.wait(_LOOK_SECONDS)

    def _get_terminal_size(self) -> tuple[int, int]:
        """Exported COLUMNS and LINES would hold the app at its first size."""
        with contextlib.suppress(OSError):
            if all(size := os.get_terminal_size(self.fileno)):
                return size.columns, size.lines
        return super()._get_terminal_size()

    def close(self) -> None:
        self._closed.set()
        super().close()
