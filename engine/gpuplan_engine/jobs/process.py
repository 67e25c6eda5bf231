"""One worker process: starting it, talking to it, and making sure that it ends."""

import contextlib
import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.cancel import CancelToken
from ..core.errors import GpuplanError, InputError, MissingError
from .pythons import is_exe, none_found

WORKER = Path(__file__).resolve().parent.parent / "worker" / "main.py"
# Importing torch from a cold disk can take minutes, whatever the model is.
IMPORT_SECONDS = 300
_POLL_SECONDS = 0.05
_KEPT_OUTPUT_BYTES = 32_768
_NO_DEVICES = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}  # a trace computes nothing
_ENVIRONMENT = {
    "USE_HUB_KERNELS": "NO",  # transformers would download and run them unasked
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONIOENCODING": "utf-8:backslashreplace",
}
MISSING = ("no-torch", "missing-package")
_FRAME = re.compile(r'File "(.+)", line (\d+) in ')
_LIBRARY = re.compile(r"-packages|[\\/][Ll]ib[\\/]python\d|\\Lib\\|python\d+\.zip|^<")
_NO_RAM = (
    "a full page file can cause it too"
    if sys.platform == "win32"
    else "signal 9 often means no RAM left"
)

Message = dict[str, Any]


def _relevant_environment() -> dict[str, str]:
    """A model may read any variable, so a worker outlives a change to our own alone."""
    return {name: value for name, value in os.environ.items() if not name.startswith("GPUPLAN_")}


class WorkerProcess:
    def __init__(self, python: str, *, real_devices: bool | None = None) -> None:
        """Only a task says whether it wants `real_devices`. Any other worker traces."""
        if is_exe(python):
            raise none_found()
        self.python, self._traces = python, real_devices is None
        self._messages: queue.Queue[bytes | None] = queue.Queue()
        self._output = b""
        self._outbox: queue.Queue[bytes | None] = queue.Queue()
        self._withdrawn = 0  # replies still to come that nobody waits for
        self._environment = _relevant_environment()
        # The worker dies when the writing end of this pipe closes, even if we are killed.
        lifeline = os.pipe() if sys.platform == "linux" else ()
        self._lifeline = list(lifeline[1:])
        start: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen
        if sys.platform == "win32":
            from .windows import Job

            self._job = Job()
            start = self._job.start
        try:
            self._process = start(
                [python, str(WORKER), *map(str, lifeline[:1])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=os.environ | _ENVIRONMENT | ({} if real_devices else _NO_DEVICES),
                pass_fds=lifeline[:1],
                start_new_session=True,
            )
        except OSError as error:
            self._cut_lifeline()
            raise InputError(
                "bad-python", f"{python} cannot be started: {error.strerror}.", "Check --python."
            ) from error
        finally:
            for end in lifeline[:1]:
                os.close(end)
        self._drain = threading.Thread(target=self._keep_output, daemon=True)
        self._drain.start()
        threading.Thread(target=self._read_messages, daemon=True).start()
        threading.Thread(target=self._write_requests, daemon=True).start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def output(self) -> str:
        """The end of what was printed. Whole only after `kill`."""
        return self._output.decode("utf-8", "replace")

    def serves(self, python: str) -> bool:
        return self.alive and python == self.python and self._environment == _relevant_environment()

    def _read_messages(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as stream:
            for line in stream:
                self._messages.put(line)
        self._messages.put(None)

    def _keep_output(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as stream:
            while chunk := os.read(stream.fileno(), 65_536):
                self._output = (self._output + chunk)[-_KEPT_OUTPUT_BYTES:]

    def _write_requests(self) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(OSError, ValueError):  # a dead worker is noticed by `ask`
            while (request := self._outbox.get()) is not None:
                self._process.stdin.write(request + b"\n")
                self._process.stdin.flush()

    def withdraw(self) -> None:
        """Have the worker drop the request that `ask` was cancelled on, and stay warm."""
        self._withdrawn += 1
        self._outbox.put(b"")

    def ask(
        self,
        request: bytes,
        patience: float,
        progress: Callable[[Message], None],
        cancel: CancelToken,
    ) -> Message:
        """The reply. Gives up when the worker reports no progress for `patience` seconds."""
        self._outbox.put(request)
        limit, heard_at, started = max(patience, IMPORT_SECONDS), time.monotonic(), False
        while True:
            cancel.check()
            if time.monotonic() - heard_at > limit:
                raise self._hung(limit)
            try:
                line = self._messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                if self.alive or not self._messages.empty():
                    continue
                line = None  # dead, though a child of its own still holds the pipe
            if line is None:
                raise self._died(started)
            message = _parse(line)
            if "result" in message or "error" in message:
                if not self._withdrawn:
                    return message
                self._withdrawn -= 1
            if "progress" in message:
                started, heard_at = True, time.monotonic()
                importing = message["progress"]["stage"] == "import"
                limit = max(patience, IMPORT_SECONDS) if importing else patience
                progress(message["progress"])

    def _last_line_of_users_code(self) -> str:
        """From the stack that faulthandler wrote, which lists the innermost frame first."""
        dump = self.output.rpartition("Current thread")[2]
        for path, line in _FRAME.findall(dump):
            if not _LIBRARY.search(path) and not path.startswith(str(WORKER.parent)):
                return f" at {path}:{line}"
        return ""

    def _hung(self, seconds: float) -> GpuplanError:
        if sys.platform == "win32":
            self._outbox.put(b"?")
        else:
            self._process.send_signal(signal.SIGUSR1)
        time.sleep(0.3)  # time to write its stack
        self.kill()
        if not self._traces:
            return InputError(
                "timeout",
                f"The worker made no progress for {seconds:g} s{self._last_line_of_users_code()}.",
                "Try again when the machine is idle; `gpuplan doctor` checks the GPU.",
            )
        return InputError(
            "timeout",
            f"The model made no progress for {seconds:g} s{self._last_line_of_users_code()}.",
            'Keep downloads, data loading and training under `if __name__ == "__main__":`, or '
            "raise --timeout.",
        )

    def _died(self, started: bool) -> GpuplanError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        how = _ending(self._process.returncode)
        if not started:
            last = self.output.strip().rpartition("\n")[2][:200]
            return InputError(
                "bad-python",
                f"{self.python} ended with {how} before it could start. {last}".strip(),
                "Give --python a Python 3.10 or newer.",
            )
        if not self._traces:
            return InputError(
                "worker-crashed",
                f"The worker ended with {how}{self._last_line_of_users_code()}.",
                f"{_NO_RAM[0].upper()}{_NO_RAM[1:]}; `gpuplan doctor` checks torch and the GPU.",
            )
        return InputError(
            "worker-crashed",
            f"The tracing process ended with {how}{self._last_line_of_users_code()}.",
            f"Look for native code or an exit call in the model; {_NO_RAM}.",
        )

    def _cut_lifeline(self) -> None:
        while self._lifeline:
            os.close(self._lifeline.pop())
        if sys.platform == "win32":
            self._job.close()

    def kill(self) -> None:
        """End the worker and whatever it started. Safe to repeat."""
        assert self._process.stdin is not None
        if not self._process.stdin.closed:
            with contextlib.suppress(OSError):
                if sys.platform == "win32":
                    self._job.close()
                else:
                    os.killpg(self._process.pid, signal.SIGKILL)
            with contextlib.suppress(OSError):
                self._process.stdin.close()
        self._outbox.put(None)
        self._process.wait()
        self._drain.join(1)
        self._cut_lifeline()


def _ending(status: int) -> str:
    """Windows' own reasons, such as 0xC0000005, are known by their hexadecimal form."""
    if status < 0:
        return f"signal {-status} ({signal.strsignal(-status)})"
    return f"status 0x{status:08X}" if status >> 31 else f"status {status}"


def failure_of(failure: dict[str, str]) -> GpuplanError:
    """The error in a worker's reply."""
    kind = MissingError if failure["code"] in MISSING else InputError
    error = kind(failure["code"], failure["message"], failure["hint"])
    error.add_note(f"In the worker:\n{failure['traceback']}")
    return error


def _parse(line: bytes) -> Message:
    """Whatever a Python prints before the worker takes over its stdout is no message."""
    try:
        message = json.loads(line)
    except ValueError:
        return {}
    return message if isinstance(message, dict) else {}
