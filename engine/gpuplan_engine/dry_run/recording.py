"""Has the worker run a script, in a scratch folder that is always removed."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import msgspec

from ..catalog.gpus import all_capabilities, capability, find_gpu
from ..core.cancel import CancelToken
from ..core.errors import GpuplanError, InputError, MissingError
from ..jobs import pythons
from ..jobs.process import Message
from ..jobs.tasks import Task, run_task
from ..schema.common import Notice, OnProgress, Progress
from ..schema.dry_run import DryRunRequest
from ..schema.gpus import Gpu
from ..schema.script_record import ScriptJob, ScriptRecord
from .checking import FEWEST_STEPS
from .printed import set_apart, with_output

UNNAMED_CARD = "a100-80gb"  # what the script sees when no GPU is named
STEPS_FOR_AN_ANSWER = 3  # of a run that the time limit ended
_GRACE_SECONDS = 20  # for the worker to keep the time limit itself
_STAGES = {"import": "Importing torch", "load": "Running the script's set-up"}


def _remove(folder: str) -> None:
    """A script may leave folders that it made read-only. Links are never followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if not os.path.lexists(folder):
        return
    for parent, folders, files in os.walk(folder):
        # Only Windows needs a file to be writable before it is deleted.
        for name in (".", *folders, *(files if os.name == "nt" else ())):
            if not os.path.islink(path := os.path.join(parent, name)):
                with contextlib.suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def _scratch() -> Iterator[str]:
    try:
        folder = os.path.realpath(tempfile.mkdtemp(prefix="gpuplan-dry-run-"))
    except OSError as error:
        message = f"No folder can be made for the script's writes: {error.strerror}."
        raise MissingError("no-scratch", message, "Set TMPDIR to a writable folder.") from error
    try:
        yield folder
    finally:
        _remove(folder)


def _job(request: DryRunRequest, gpu: Gpu | None, scratch: str) -> ScriptJob:
    assert request.folder is not None
    seen = gpu or find_gpu(UNNAMED_CARD)
    return ScriptJob(
        script=request.script,
        args=request.args,
        folder=request.folder,
        source=request.source,
        scratch=scratch,
        gpu_name=seen.name,
        total_bytes=seen.usable_bytes,
        context_bytes=seen.context_bytes,
        capability=capability(gpu),
        other_capabilities=all_capabilities(),
        steps=request.steps,
        loader_batches=request.loader_batches,
        timeout_seconds=request.timeout_seconds,
    )


def _progress(message: Message) -> Progress:
    stage, steps = message["stage"], message.get("steps") or 0
    words = _STAGES.get(stage) or (
        "Running validation" if stage == "validation" else f"Running step {steps + 1}"
    )
    return Progress(stage=words, operators=message.get("operators") or 0)


def _reworded(error: GpuplanError) -> GpuplanError:
    """The worker's own words on a hang or a crash are about GPUs, of which none is used here."""
    hints = {
        "timeout": "Raise --timeout, or look there for a wait, a download or an endless loop.",
        "worker-crashed": "Look for native code or os._exit; signal 9 often means no RAM left.",
    }
    if error.code not in hints or not error.message.startswith("The worker "):
        return error
    message = error.message.replace("The worker", "The script", 1)
    return InputError(
        error.code, f"{message} No peak is given for a partial run.", hints[error.code]
    )


def _run_in(
    python: str, request: DryRunRequest, gpu: Gpu | None, progress: OnProgress, cancel: CancelToken
) -> ScriptRecord:
    printed: list[str] = []
    patience, began = request.timeout_seconds + _GRACE_SECONDS, list[float]()

    def hear(told: Message) -> None:
        if told["stage"] != "import" and not began:
            began.append(time.monotonic())
        if began and time.monotonic() - began[0] > patience:
            message = f"The worker did not stop at the time limit of {request.timeout_seconds:g} s."
            raise InputError("timeout", message, "")
        progress(
            _progress(told | {"stage": "load"} if began and told["stage"] == "import" else told)
        )

    with _scratch() as scratch:
        payload: dict[str, Any] = msgspec.to_builtins(_job(request, gpu, scratch))
        task = Task("dry_run", payload, patience, False, request.folder, printed.append)
        try:
            done = run_task(task, [python], hear, cancel)
        except (InputError, MissingError) as error:
            raise set_apart(_reworded(error), "".join(printed)) from None
    record = msgspec.convert(done.result, ScriptRecord)
    return msgspec.structs.replace(record, output=record.output or "".join(printed))


def _refuse_partial(record: ScriptRecord, request: DryRunRequest) -> None:
    if record.ended == "time-limit" and record.steps < STEPS_FOR_AN_ANSWER:
        error = InputError(
            "timeout",
            f"The time limit of {request.timeout_seconds:g} s came after {record.steps} whole "
            f"step{'s' * (record.steps != 1)}, and an answer needs {STEPS_FOR_AN_ANSWER}. No peak "
            "is given for a partial run.",
            "Raise --timeout, or give the script less data to prepare.",
        )
    elif request.loader_batches and record.training and record.steps < FEWEST_STEPS:
        error = InputError(
            "too-few-steps",
            f"With --loader-batches {request.loader_batches} the script ended before its second "
            "step, which needs more than the first. No peak is given for a partial run.",
            "Raise --loader-batches, or leave it out.",
        )
    elif not any(record.trace.sizes):
        error = InputError(
            "no-gpu-work",
            f"{request.script} put nothing on the GPU.",
            "Pass the arguments that make it train on CUDA, after `--`. If it only defines a "
            f"model, name that: gpuplan estimate {request.script}:Net.",
        )
    else:
        return
    raise with_output(error, record.output)


def record_script(
    request: DryRunRequest, gpu: Gpu | None, progress: OnProgress, cancel: CancelToken
) -> tuple[ScriptRecord, list[Notice]]:
    """Another Python is tried only if the first has no torch, so the script never runs twice."""
    first, *others = pythons.candidates(request.python)
    notices = []
    try:
        record = _run_in(first, request, gpu, progress, cancel)
    except MissingError as error:
        if error.code != "no-torch" or not others:
            raise
        notices.append(pythons.passed_over(error.message, "was used"))
        first = others[-1]
        record = _run_in(first, request, gpu, progress, cancel)
    _refuse_partial(record, request)
    return record, [*notices, *pythons.said(first), *pythons.not_run(request.python)]
