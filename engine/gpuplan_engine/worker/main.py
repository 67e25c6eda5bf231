"""The worker's entry point, started by file path: one JSON request a line in, JSON lines out.

An empty line withdraws the request before it, which still gets a reply. A line with `?` asks
where the worker stands.
"""

from __future__ import annotations

import faulthandler
import importlib
import importlib.util
import io
import json
import os
import queue
import signal
import sys
import threading
import traceback
from pathlib import Path
from typing import Any, TextIO

PACKAGE = "gpuplan_worker"


def _take_channels() -> tuple[TextIO, TextIO]:
    """Keep stdin and stdout for the protocol, so that a model's prints cannot corrupt it."""
    requests = os.fdopen(os.dup(0), "r", encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    for stream in (sys.stdout, sys.stderr):  # an embedded Python ignores PYTHONIOENCODING
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    return requests, replies


def _die_with_parent(lifeline: int) -> None:
    """Have Linux kill our process group when the parent's end of the pipe closes.

    Unlike the thread in `_listen`, this works while a hung extension holds the GIL.
    """
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _tell_stack() -> None:
    """The main thread's, as faulthandler would write it on a signal, which Windows lacks."""
    frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
    lines = (f'File "{at.f_code.co_filename}", line {n} in {at.f_code.co_name}' for at, n in frames)
    os.write(2, "\n".join(["Current thread", *lines, ""]).encode(errors="backslashreplace"))


def _listen(requests: TextIO, inbox: queue.Queue[tuple[str, threading.Event]]) -> None:
    withdrawn, leave = threading.Event(), os._exit  # a dry run replaces that name
    for line in requests:
        if line.strip() == "?":
            _tell_stack()
        elif line.strip():
            withdrawn = threading.Event()
            inbox.put((line, withdrawn))
        else:
            withdrawn.set()
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(0, signal.SIGKILL)
    leave(1)


def _load_package() -> None:
    """Import this folder under a name of its own, so that it shadows none of the user's modules."""
    folder = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)


def main() -> None:
    requests, replies = _take_channels()
    if len(sys.argv) > 1:
        _die_with_parent(int(sys.argv.pop()))
    faulthandler.enable()
    if sys.platform != "win32":
        faulthandler.register(signal.SIGUSR1)  # the parent asks where a hung model stands
    inbox: queue.Queue[tuple[str, threading.Event]] = queue.Queue()
    threading.Thread(target=_listen, args=(requests, inbox), daemon=True).start()
    _load_package()
    service = importlib.import_module(f"{PACKAGE}.service")

    def send(message: dict[str, Any]) -> None:
        replies.write(json.dumps(message, separators=(",", ":")) + "\n")
        replies.flush()

    while True:
        line, withdrawn = inbox.get()
        service.serve(json.loads(line), send, withdrawn.is_set)


if __name__ == "__main__":
    main()
