"""What a command sets up in its own process: streams, signals and the collector."""

import gc
import io
import signal
import sys
import threading

# At Python's default of 700, collections take a sixth of a plan's replays.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def prepare_process() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as Ctrl+C does
