"""What a command sets up in its own process: streams, signals and the collector."""

import contextlib
import gc
import io
import os
import signal
import sys
import threading

# At Python's default of 700, collections take a sixth of a plan's replays.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def _as_elsewhere(stream: io.TextIOWrapper) -> None:
    """Windows gives a pipe the ANSI code page and CRLF. The exe ignores PYTHONIOENCODING."""
    chosen = os.environ.get("PYTHONIOENCODING", "").partition(":")[0]
    stream.reconfigure(encoding="utf-8", newline="\n")
    with contextlib.suppress(LookupError):
        stream.reconfigure(encoding=chosen or None)


def prepare_process() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            if sys.platform == "win32" and not stream.isatty():
                _as_elsewhere(stream)
            stream.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as Ctrl+C does
