"""Runs traces in a worker, and keeps that worker warm between them where that is safe."""

import json
import threading
from typing import Any, Self, TypeVar

import msgspec

from ..core.cancel import CancelToken
from ..core.errors import Cancelled, MissingError
from ..schema.common import Notice, OnProgress, Progress
from ..schema.trace import Trace, TraceJob
from .process import MISSING, WorkerProcess, failure_of
from .pythons import passed_over, said

Kept = TypeVar("Kept")

_STAGES = {
    "import": "Importing torch",
    "build": "Building the model",
    "load": "Loading the model",
    "optimizer": "Tracing the optimizer",
    "skip": "Tracing decode",
    "end": "Finishing the trace",
}


class Session:
    """Pass one to several calls: torch is imported once, and traces stay in memory.

    Close it, or use it in `with`. Calls from several threads take turns at the worker.
    """

    def __init__(self) -> None:
        self._worker: WorkerProcess | None = None
        self._turn = threading.Lock()
        self._without_torch: dict[str, Notice] = {}
        self._kept: dict[type, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the worker. A later call starts another."""
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.kill()


def kept(session: Session, kind: type[Kept]) -> Kept:
    """The session's one instance of `kind`, for what a higher layer remembers between calls."""
    found: Kept = session._kept.get(kind) or session._kept.setdefault(kind, kind())
    return found


def run_trace(
    session: Session,
    job: TraceJob,
    pythons: list[str],
    patience: float,
    progress: OnProgress,
    cancel: CancelToken,
) -> Trace:
    """Trace in the first of `pythons` that has the libraries, and say so if it is not the first."""
    lacking = session._without_torch
    while not session._turn.acquire(timeout=0.05):
        cancel.check()
    try:
        notices = []
        for python in pythons[:-1]:
            if python in lacking:
                notices.append(lacking[python])
                continue
            try:
                return _trace_in(session, python, job, patience, progress, cancel)
            except MissingError as error:
                notices.append(passed_over(error.message, "traced"))
                if error.code == "no-torch":  # trying it again would end the warm worker
                    lacking[python] = notices[-1]
        trace = _trace_in(session, pythons[-1], job, patience, progress, cancel)
        return msgspec.structs.replace(trace, notices=notices + trace.notices)
    finally:
        session._turn.release()


def _trace_in(
    session: Session,
    python: str,
    job: TraceJob,
    patience: float,
    progress: OnProgress,
    cancel: CancelToken,
) -> Trace:
    def report(message: dict[str, Any]) -> None:
        stage = _STAGES.get(message["stage"], f"Tracing {message['stage']}")
        progress(Progress(stage=stage, operators=message["operators"]))

    cancel.check()
    worker, reusable = session._worker, False
    if worker is None or not worker.serves(python):
        session.close()
        worker = session._worker = WorkerProcess(python)
    try:
        request = json.dumps(msgspec.to_builtins(job)).encode()  # json keeps a config's infinities
        reply = worker.ask(request, patience, report, cancel)
        # A missing package may be installed before the next request.
        reusable = reply["reusable"] and reply.get("error", {}).get("code") not in MISSING
    except Cancelled:
        worker.withdraw()
        reusable = not job.runs_others_code  # which may be hung where it hears nothing
        raise
    finally:
        if not reusable:
            session.close()
    if "error" in reply:
        raise failure_of(reply["error"])
    trace = msgspec.convert(reply["result"], Trace)
    return msgspec.structs.replace(trace, notices=trace.notices + said(python))
