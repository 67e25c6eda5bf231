"""Running a user's shell command: streamed, bounded in time, and leaving no process behind."""

import contextlib
import hashlib
import os
import queue
import re
import secrets
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import psutil

from ..core.cancel import CancelToken
from ..core.text import clean, decode

_POLL_SECONDS = 0.02
_DRAIN_SECONDS, _DRAINED_CHUNKS = 2.0, 256
_KEPT_LINES, _LONGEST_LINE, KEPT_BYTES = 200, 2000, 4 << 20
_MARK = "GPUPLAN_TEST_ID"
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Stdin is a pipe that closes when we end, even by SIGKILL. A watcher then kills the process group.
_WATCHED = (
    "exec 3<&0 </dev/null; ( (read _ <&3; kill -s KILL 0) >/dev/null 2>&1 & ); "
    'exec /bin/sh -c "$1" 3<&-'
)


@dataclass(frozen=True)
class Ran:
    """With no `status`, the command timed out or never started. `ending` says so in a sentence.

    `lines` are the last of both streams, safe to print. `sha256` is of all of stdout, and `start`
    is its first KEPT_BYTES. `ends` are the last whole lines of stdout and stderr, within as many.
    """

    status: int | None
    seconds: float
    ending: str
    lines: tuple[str, ...]
    sha256: str
    start: bytes
    ends: tuple[bytes, bytes]


@dataclass(frozen=True)
class Tree:
    """A running command and all that it started."""

    pid: int
    mark: str

    def holds(self, pid: int) -> bool:
        try:
            process = psutil.Process(pid)
            line = {pid, *(parent.pid for parent in process.parents())}
            return self.pid in line or process.environ().get(_MARK) == self.mark
        except (psutil.Error, OSError):
            return False


def run(
    text: str,
    folder: Path,
    timeout_seconds: float,
    cancel: CancelToken,
    *,
    variables: Mapping[str, str] | None = None,
    output: Callable[[str], None] | None = None,
    started: Callable[[Tree], None] | None = None,
) -> Ran:
    """`output` gets each line as it comes, and `started` the process tree, on this thread."""
    listener, mark = _Listener(output), secrets.token_hex(8)
    ends: list[tuple[int, float]] = []
    ended, began = threading.Event(), time.perf_counter()

    def wait(process: "subprocess.Popen[bytes]") -> None:
        """On a thread, so that the time of the end is not rounded up to the next poll."""
        ends.append((process.wait(), time.perf_counter()))
        ended.set()

    try:
        with _process_tree(text, folder, variables or {}, mark) as process:
            threading.Thread(target=wait, args=(process,), daemon=True).start()
            listener.attach(process)
            if started:
                started(Tree(process.pid, mark))
            while not ends and time.perf_counter() - began <= timeout_seconds:
                cancel.check()
                if listener.finished:
                    ended.wait(_POLL_SECONDS)
                else:
                    listener.take(_POLL_SECONDS)
            status, end = ends[0] if ends else (None, time.perf_counter())
        listener.drain()
        seconds, ending = end - began, _ending(status, timeout_seconds)
    except _NotStarted as error:
        status, seconds, ending = None, 0, f"The command could not be started: {error}."
    finally:
        listener.closed.set()
    lines = tuple(map(_shown, listener.lines))
    out, err = (
        bytes(end[-KEPT_BYTES:].partition(b"\n")[2] if len(end) > KEPT_BYTES else end)
        for end in listener.ends.values()
    )
    sha256 = listener.hash.hexdigest()
    return Ran(status, seconds, ending, lines, sha256, bytes(listener.start), (out, err))


def plain(data: bytes) -> str:
    """Without colours."""
    return _COLOUR.sub("", decode(data))


def _shown(line: bytes) -> str:
    return clean(plain(line.rstrip(b"\r\n")[:_LONGEST_LINE]).expandtabs())


def _ending(status: int | None, timeout_seconds: float) -> str:
    if status is None:
        return f"The command was stopped after its time limit of {timeout_seconds:g} s."
    if status < 0:
        return f"The command was ended by signal {-status}."
    missing = ", which a shell gives when it finds no such program" if status == 127 else ""
    return f"The command exited with {status}{missing}."


class _Listener:
    """Reads both streams on threads, and hands their lines over on the caller's."""

    def __init__(self, output: Callable[[str], None] | None) -> None:
        self.lines: deque[bytes] = deque(maxlen=_KEPT_LINES)
        self.hash, self.start, self.closed = hashlib.sha256(), bytearray(), threading.Event()
        self.ends = {"out": bytearray(), "err": bytearray()}
        self._output = output
        self._chunks: queue.Queue[tuple[str, bytes]] = queue.Queue(16)
        self._unfinished = {"out": b"", "err": b""}

    @property
    def finished(self) -> bool:
        return not self._unfinished

    def attach(self, process: "subprocess.Popen[bytes]") -> None:
        for name, stream in (("out", process.stdout), ("err", process.stderr)):
            threading.Thread(target=self._read, args=(name, stream), daemon=True).start()

    def _read(self, name: str, stream: IO[bytes]) -> None:
        with stream:
            chunk = None
            while chunk != b"" and not self.closed.is_set():
                chunk = os.read(stream.fileno(), 16_384)
                while not self.closed.is_set():
                    with contextlib.suppress(queue.Full):
                        self._chunks.put((name, chunk), timeout=_POLL_SECONDS)
                        break

    def take(self, seconds: float) -> bool:
        if self.finished:
            return False
        try:
            name, chunk = self._chunks.get(timeout=seconds)
        except queue.Empty:
            return False
        if name == "out":
            self.hash.update(chunk)
            self.start += chunk[: KEPT_BYTES - len(self.start)]
        end = self.ends[name]
        end += chunk
        del end[: -KEPT_BYTES - 1]
        lines = (self._unfinished.pop(name) + chunk).splitlines(keepends=True)
        if chunk:
            waits = not lines[-1].endswith(b"\n") and len(lines[-1]) < _LONGEST_LINE
            self._unfinished[name] = lines.pop() if waits else b""
        self.lines.extend(lines)
        if self._output:
            for line in lines:
                self._output(_shown(line))
        return True

    def drain(self) -> None:
        """What is still in the pipes. A process that escaped may hold them open for ever."""
        for _ in range(_DRAINED_CHUNKS):
            if not self.take(_DRAIN_SECONDS):
                break


class _NotStarted(Exception):
    pass


@contextlib.contextmanager
def _process_tree(
    text: str, folder: Path, variables: Mapping[str, str], mark: str
) -> Iterator["subprocess.Popen[bytes]"]:
    """On leaving, the command and all that it started are dead."""
    pipe = subprocess.PIPE
    environment = {"PYTHONUNBUFFERED": "1", **os.environ, **variables, _MARK: mark}
    with contextlib.ExitStack() as ending:
        try:
            if sys.platform == "win32":
                from . import windows

                job = windows.Job()
                ending.callback(job.close)
                process = job.start(
                    text,
                    shell=True,
                    cwd=folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=pipe,
                    stderr=pipe,
                )
            else:
                process = subprocess.Popen(
                    ["/bin/sh", "-c", _WATCHED, "sh", text],
                    cwd=folder,
                    env=environment,
                    stdin=pipe,
                    stdout=pipe,
                    stderr=pipe,
                    start_new_session=True,
                )
                ending.callback(_end, process, mark, psutil.Process(process.pid).create_time())
        except (OSError, psutil.Error) as error:
            raise _NotStarted(getattr(error, "strerror", None) or error) from error
        yield process


def _end(process: "subprocess.Popen[bytes]", mark: str, born: float) -> None:
    """Launchers such as torchrun leave the group: those are known by descent, or by our mark."""
    strays: list[psutil.Process] = []
    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            strays = psutil.Process(process.pid).children(recursive=True)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            other = psutil.Process(pid)
            if other.create_time() >= born and other.environ().get(_MARK) == mark:
                strays.append(other)
    for stray in strays:
        with contextlib.suppress(psutil.Error):
            stray.kill()
    if process.stdin:
        process.stdin.close()
    process.wait()
