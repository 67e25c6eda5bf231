"""How an `agent` command is stopped while it has something to put back."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

from ..core.errors import Cancelled


def _drop_unheard_lines() -> None:
    """Python exits with 120 if it cannot flush what a test printed to a closed stderr."""
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


@contextlib.contextmanager
def stopping_on_hangup() -> Iterator[None]:
    """A terminal that closes stops the work as Ctrl+C does, unless under `nohup`."""
    hangup = getattr(signal, "SIGHUP", None)
    on_main = threading.current_thread() is threading.main_thread()
    with contextlib.ExitStack() as after:
        after.callback(_drop_unheard_lines)
        if hangup and on_main and signal.getsignal(hangup) == signal.SIG_DFL:

            def stop(*_: object) -> None:
                signal.signal(hangup, signal.SIG_IGN)  # the shell sends it a second time
                raise KeyboardInterrupt

            signal.signal(hangup, stop)
            after.callback(signal.signal, hangup, signal.SIG_DFL)
        yield


@contextlib.contextmanager
def saying_where_it_stopped() -> Iterator[None]:
    try:
        with stopping_on_hangup():
            yield
    except KeyboardInterrupt as stop:
        message = " ".join(["Cancelled.", *getattr(stop, "__notes__", ())])
        raise Cancelled(message=message, hint="See `gpuplan agent list`.") from None
