"""The process that makes every CUDA call, so that a hang or a crash there costs us nothing."""

import contextlib
import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from ..core.cancel import CancelToken
from ..core.errors import MissingError

# A frozen build has no `-c`: given this argument alone, its entry must call `child.main.main`.
FROZEN_ARGUMENT = "--cuda-child"
PATIENCE_SECONDS = 60.0
_POLL_SECONDS, _DYING_SECONDS = 0.05, 1.0
_LOG_HINT = "Run `gpuplan doctor`, and look for Xid errors in the system's log."

Message = dict[str, Any]


class CudaFailure(MissingError):
    """`result` is the library's own code, if a call gave one."""

    def __init__(self, code: str, message: str, hint: str, result: int | None = None) -> None:
        super().__init__(code, message, hint)
        self.result = result


def command() -> list[str]:
    if getattr(sys, "frozen", False):
        return [sys.executable, FROZEN_ARGUMENT]
    start = (
        f"import sys; sys.path.append(sys.argv[1]); import {__package__}.child.main as m; m.main()"
    )
    # -P keeps the user's folder off the path, and -S their site's start-up hooks.
    return [sys.executable, "-P", "-S", "-c", start, str(Path(__file__).resolve().parents[2])]


class CudaProcess:
    """Use it in one thread, with `with`: on Linux the child ends with the thread that made it."""

    def __init__(self, cancel: CancelToken) -> None:
        cancel.check()
        self._cancel, self._lines = cancel, queue.SimpleQueue[bytes]()
        try:
            self._errors = tempfile.TemporaryFile()  # noqa: SIM115 (closed on exit)
            self._process = subprocess.Popen(
                command(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,  # Ctrl+C is ours to handle
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),  # the same, on Windows
            )
        except OSError as error:
            message = f"The process for CUDA could not be started: {error}."
            raise CudaFailure("cuda-crashed", message, "Check free RAM and disk.") from error
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        assert self._process.stdin is not None
        self._process.kill()
        with contextlib.suppress(OSError):
            self._process.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the driver, it cannot die
            self._process.wait(_DYING_SECONDS)
        self._errors.close()

    def _read(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream:
            for line in stream:
                if line.startswith(b'{"kind"') and line.endswith(b"\n"):
                    self._lines.put(line)
        self._lines.put(b"")

    def send(self, **message: Any) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError):  # a dead child is noticed by `receive`
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()

    def receive(self, patience: float | None = None) -> Message:
        """Raises `CudaFailure` for a call that failed, a crash, or `patience` seconds' silence."""
        patience = patience or PATIENCE_SECONDS
        deadline, line = time.monotonic() + patience, None
        while line is None:
            self._cancel.check()
            try:
                line = self._lines.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if time.monotonic() > deadline:
                    said = f"CUDA did not answer for {patience:g} s, and was stopped."
                    raise CudaFailure("cuda-timeout", said, _LOG_HINT) from None
        if not line:
            raise self._died()
        message: Message = json.loads(line)
        if message["kind"] == "failed":
            raise CudaFailure("cuda-failed", f"{message['message']}.", _LOG_HINT, message["code"])
        return message

    def messages(self) -> Iterator[Message]:
        """Until the job is done."""
        while (message := self.receive())["kind"] != "done":
            yield message

    def _died(self) -> CudaFailure:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_DYING_SECONDS)
        status = self._process.returncode
        how = f"signal {-status}" if status and status < 0 else f"status {status}"
        self._errors.seek(max(self._errors.seek(0, 2) - 300, 0))
        last = self._errors.read().decode("utf-8", "replace").strip().rpartition("\n")[2]
        return CudaFailure(
            "cuda-crashed", f"The process for CUDA ended with {how}. {last}".strip(), _LOG_HINT
        )
