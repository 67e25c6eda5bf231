"""A report as the JSON document that `--json` prints."""

import json
from typing import Any

import msgspec

from .common import Envelope, Failure

# Every estimate has these keys. The header of a model file does not settle them.
UNKNOWN_OF_STAGES = (
    "trainable_parameters",
    "peak_allocated_bytes",
    "peak_reserved_bytes",
    "step_seconds",
)


def answer_line(command: str, report: Any, **more: Any) -> str:
    """`command` names the schema, and `more` is added to the result."""
    result = msgspec.structs.asdict(report) | more
    notices = result.pop("notices")
    return _line(command, ok=True, result=result, notices=notices)


def failure_line(command: str, failure: Failure) -> str:
    return _line(command, ok=False, error=failure)


def _line(command: str, **fields: Any) -> str:
    """The json module escapes all but ASCII, which survives any console's encoding."""
    envelope = Envelope(schema=f"gpuplan.{command}/1", **fields)
    return json.dumps(msgspec.to_builtins(envelope)) + "\n"
