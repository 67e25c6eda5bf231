"""A request as text: reading typed model arguments, and writing the command that repeats it."""

import ast
import json
import re
import shlex
from collections.abc import Iterable
from typing import Any

from ..core.errors import InputError
from ..core.units import parse_size
from .estimate import EstimateRequest
from .plan import PlanRequest

LONGEST_ARGUMENT = 10_000
_FLAGS = {
    "timeout_seconds": "--timeout",
    "budget_bytes": "--budget",
    "input_shapes": "--input-shape",
    "model_args": "--model-arg",
}


def flag(field: str) -> str:
    return _FLAGS.get(field) or "--" + field.replace("_", "-")


def parse_model_args(entries: Iterable[str]) -> dict[str, Any]:
    """`NAME=VALUE`, where the value is JSON, a Python literal, or else plain text."""
    arguments = {}
    for entry in entries:
        name, equals, text = entry.partition("=")
        if not equals or not name.strip().isidentifier() or len(entry) > LONGEST_ARGUMENT:
            raise InputError(
                "bad-setting",
                f"--model-arg '{entry[:60]}' is not NAME=VALUE.",
                f"Write one such as num_classes=10, in at most {LONGEST_ARGUMENT:,} characters.",
            )
        arguments[name.strip()] = _value(text.strip())
    return arguments


def _value(text: str) -> Any:
    for read in (json.loads, ast.literal_eval):
        try:
            return json.loads(json.dumps(read(text), allow_nan=False))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return text


def flag_words(settings: dict[str, Any]) -> list[str]:
    """A setting that is off has no flag."""
    words = []
    for field, value in settings.items():
        if value is None or value is False or value == ():
            continue
        if field == "model_args":
            values = [f"{name}={json.dumps(item)}" for name, item in value.items()]
        elif field == "input_shapes":
            values = [s if isinstance(s, str) else ",".join(map(str, s)) for s in value]
        elif field == "target_modules":
            values = [",".join(value)]
        else:
            values = [f"{value}B" if field == "budget_bytes" else str(value)]
        words += [flag(field)] if value is True else [w for v in values for w in (flag(field), v)]
    return words


def differences(request: EstimateRequest, base: EstimateRequest) -> dict[str, Any]:
    """The settings of `request` that `base` has otherwise."""
    values = ((field, getattr(request, field)) for field in request.__struct_fields__)
    return {field: value for field, value in values if value != getattr(base, field)}


def _plan_words(request: PlanRequest) -> list[str]:
    deadline = request.deadline_seconds
    single = {
        **{flag(name): getattr(request, name) for name in ("steps", "tokens", "samples")},
        "--daily-budget": request.daily_budget_usd and f"{request.daily_budget_usd:.12g}",
        "--deadline": deadline and f"{deadline / 3600:.9g}h",
        "--min-batch-size": request.min_batch_size,
    }
    pairs = [(name, str(value)) for name, value in single.items() if value]
    pairs += [("--gpus", "1")] * (request.job.gpus == 1 and not request.all_gpus)
    pairs += [("--provider", name) for name in request.providers]
    pairs += [("--region", name) for name in request.regions]
    pairs += [("--prices", name) for name in request.price_files]
    return [word for pair in pairs for word in pair] + ["--spot"] * request.spot


def command_line(request: EstimateRequest | PlanRequest) -> str:
    """For a POSIX shell. Settings at their defaults are left out."""
    job, command = (
        (request.job, "plan") if isinstance(request, PlanRequest) else (request, "estimate")
    )
    words = flag_words(differences(job, EstimateRequest(model=job.model)))
    words += _plan_words(request) if isinstance(request, PlanRequest) else []
    model = str(job.model)
    words = [*words, "--", model] if model.startswith("-") else [model, *words]
    return shlex.join(["gpuplan", command, *words])


def parse_budget(typed: str) -> int:
    """Bytes. A sum of money is the usual slip."""
    try:
        return parse_size(typed)
    except InputError as error:
        error.hint += (
            " This budget is GPU memory, not money: a plan finds the least cost, and can limit "
            "the price of a day (--daily-budget)."
        )
        raise


def token_count(typed: str) -> int:
    """A K is 1,024 tokens."""
    if not (found := re.fullmatch(r"(-?[0-9]{1,18})([kKmM]?)", typed.strip())):
        raise ValueError(f"'{typed[:40]}' is not a number of tokens, such as 8192 or 8K.")
    return int(found[1]) * {"": 1, "k": 1024, "m": 1024**2}[found[2].lower()]
