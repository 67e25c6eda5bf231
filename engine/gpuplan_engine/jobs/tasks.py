"""Runs one task other than a trace, in a worker of its own that ends with it."""

import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..core.cancel import CancelToken
from ..core.errors import MissingError
from ..schema.common import Notice
from .process import Message, WorkerProcess, failure_of
from .pythons import passed_over, said


@dataclass(frozen=True)
class Task:
    """`name` is a package of the worker, whose `task.run(payload, tell)` gives the result.

    The worker is given up when it tells nothing for `patience` seconds. On `real_devices`, it sees
    the machine's GPUs and uses all its cores. It works in `folder`, or else in ours. However it
    ends, `on_output` gets the end of what it printed.
    """

    name: str
    payload: Mapping[str, Any]
    patience: float
    real_devices: bool
    folder: str | None = None
    on_output: Callable[[str], None] | None = None


@dataclass(frozen=True)
class Done:
    result: dict[str, Any]
    python: str
    notices: tuple[Notice, ...]


def run_task(
    task: Task, pythons: list[str], hear: Callable[[Message], None], cancel: CancelToken
) -> Done:
    """Run in the first of `pythons` that has the libraries, and say so if it is not the first."""
    notices = []
    for python in pythons[:-1]:
        try:
            return Done(_run_in(python, task, hear, cancel), python, tuple(said(python)))
        except MissingError as error:
            notices.append(passed_over(error.message, "was used"))
    python = pythons[-1]
    return Done(_run_in(python, task, hear, cancel), python, (*notices, *said(python)))


def _run_in(
    python: str, task: Task, hear: Callable[[Message], None], cancel: CancelToken
) -> dict[str, Any]:
    cancel.check()
    request = {"package": task.name, "cwd": task.folder or os.getcwd(), "payload": task.payload}
    worker = WorkerProcess(python, real_devices=task.real_devices)
    try:
        reply = worker.ask(json.dumps(request).encode(), task.patience, hear, cancel)
    finally:
        worker.kill()
        if task.on_output:
            task.on_output(worker.output)
    if "error" in reply:
        raise failure_of(reply["error"])
    result: dict[str, Any] = reply["result"]
    return result
