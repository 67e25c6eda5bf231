"""A dry run's settings, as they are typed."""

import os
import shlex
from collections.abc import Callable
from typing import Any

from gpuplan_engine.api import InputError
from gpuplan_engine.core.text import clean
from gpuplan_engine.dry_run.checking import checked
from gpuplan_engine.schema.dry_run import DryRunRequest
from gpuplan_engine.schema.spelling import flag_words

from .. import paths
from ..tabs.estimate.settings import Field, whole_number

FIELDS = (
    Field("args", "Arguments", "The script's own, as in a shell: --batch-size 64", "none"),
    Field(
        "loader_batches",
        "Cut loaders",
        "End each loader after this many batches, so that validation is reached too.",
        "off",
    ),
    Field("steps", "Steps", "Optimizer steps to run before it is stopped.", "auto"),
    Field(
        "timeout_seconds",
        "Seconds",
        "The time limit.",
        f"{DryRunRequest(script='').timeout_seconds:g}",
    ),
)


def arguments(typed: str) -> tuple[str, ...]:
    """Quoted as in a shell, but nothing is expanded. On Windows a backslash is no escape."""
    words = shlex.shlex(typed, posix=True)
    words.whitespace_split, words.commenters = True, ""
    words.escape = "" if os.name == "nt" else "\\"
    try:
        return tuple(words)
    except ValueError as error:
        hint = "Close the quote, or remove the last backslash."
        raise InputError("bad-setting", f"Arguments: {error}.", hint) from None


def typed_as(request: DryRunRequest, name: str) -> str:
    value = getattr(request, name)
    if value == getattr(DryRunRequest(script=""), name):
        return ""
    return shlex.join(value) if name == "args" else str(value)


def request_of(script: str, text: Callable[[str], str]) -> DryRunRequest:
    """`text` gives each field's, and the GPU's. Raises `InputError` for what is no value at all."""
    numbers: dict[str, Any] = {
        field.name: whole_number(field.label, text(field.name))
        for field in FIELDS[1:]
        if text(field.name)
    }
    args, gpu = arguments(text("args")), text("gpu") or None
    return DryRunRequest(script=script, args=args, gpu=gpu, **numbers)


def refusal(request: DryRunRequest) -> InputError | None:
    """What the engine would refuse before it ran any code."""
    try:
        checked(request)
    except InputError as error:
        return error
    return None


def called(request: DryRunRequest) -> str:
    """The script and its arguments, to show."""
    return clean(f"{paths.brief(request.script)} {shlex.join(request.args)}".rstrip())


def command(request: DryRunRequest) -> str:
    """For a POSIX shell."""
    default = DryRunRequest(script="")
    names = ("gpu", *(field.name for field in FIELDS[1:]), "python")
    given = {n: getattr(request, n) for n in names if getattr(request, n) != getattr(default, n)}
    script = os.path.join(os.curdir, request.script) if request.script[0] == "-" else request.script
    theirs = ["--", *request.args] if request.args else []
    return clean(shlex.join(["gpuplan", "dry-run", script, *flag_words(given), *theirs]))
