"""Checks a request once, where it enters, and settles other spellings of its values."""

import difflib
import json
import math
import os
import re
from typing import Any

import msgspec

from ..core.errors import InputError
from ..schema import estimate as schema
from ..schema.common import Notice
from ..schema.estimate import EstimateRequest
from ..schema.spelling import flag
from ..schema.trace import InputSpec

# Far past any real job.
LIMITS = {
    "batch_size": (1, 10**12),
    "seq_len": (1, 10**8),
    "new_tokens": (0, 10**7),
    "grad_accum": (1, 10**6),
    "lora_rank": (1, 10**5),
    "gpus": (1, 10**6),
}
MOST_INPUT_ELEMENTS = 10**12
INPUT_DTYPES = (*schema.DTYPES, "fp64", "int64", "int32", "uint8", "bool")

_CHOICES = {
    "dtype": schema.DTYPES,
    "amp": schema.AMP_DTYPES,
    "attention": schema.ATTENTIONS,
    "optimizer": schema.OPTIMIZERS,
    "quant": schema.QUANTS,
    "task": schema.TASKS,
    "strategy": schema.STRATEGIES,
    "offload": schema.OFFLOADS,
    "method": schema.METHODS,
    "sweep": schema.SWEEPS,
}
_SPELLINGS = {
    "float32": "fp32",
    "float": "fp32",
    "float16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "float64": "fp64",
    "long": "int64",
    "int": "int64",
    "flash-attention-2": "flash",
    "4bit": "nf4",
    "8bit": "int8",
    "adamw8bit": "adamw-8bit",
    "adam8bit": "adamw-8bit",
    "adamw-torch": "adamw",
    "adamw-torch-fused": "adamw-fused",
    "text-generation": "causal-lm",
    "fill-mask": "masked-lm",
    "text-classification": "classify",
    "image-classification": "classify",
    "audio-classification": "classify",
    "token-classification": "token-classify",
    "feature-extraction": "features",
    "fsdp2": "fsdp",
    **{f"zero-{stage}": f"zero{stage}" for stage in (1, 2, 3)},
    "batch-size": "batch",
    "seq-len": "length",
    "seq": "length",
}
_TRAINING_ONLY = ("optimizer", "checkpointing", "grad_accum", "chunked_loss")
_INPUT = re.compile(r"(?:([^\W\d]\w*)=)?([^:=]*)(?::([\w.]*))?(?::(-?[0-9]{1,18}))?")


def _bad(message: str, hint: str) -> InputError:
    return InputError("bad-setting", message, hint)


def _choice(name: str, value: str, choices: tuple[str, ...]) -> str:
    typed = value.strip().lower().removeprefix("torch.").replace("_", "-")
    typed = _SPELLINGS.get(typed, typed)
    if typed in choices:
        return typed
    hint = f"Use one of: {', '.join(choices)}."
    if name == "--dtype" and typed in (*schema.QUANTS, "int4"):
        hint = f"For quantised weights use --quant: {', '.join(schema.QUANTS)}."
    near = difflib.get_close_matches(typed[:40], choices, 1)
    raise _bad(
        f"{name} has no '{value[:40]}'." + (f" Did you mean {near[0]}?" if near else ""), hint
    )


def parse_input(given: str | tuple[int, ...]) -> InputSpec:
    """`[NAME=]SHAPE[:DTYPE[:VALUE]]`. An empty shape is one number for each sample."""
    text = given if isinstance(given, str) else ",".join(map(str, given))
    match = _INPUT.fullmatch(text.strip())
    sizes = re.split(r"\s*[,x*]\s*|\s+", match[2].strip("()[], ").lower()) if match else []
    if match and match[3] and sizes == [""]:
        sizes = []
    if (
        not match
        or len(sizes) > 8
        or not all(re.fullmatch(r"0*[1-9][0-9]{0,11}", s) for s in sizes)
    ):
        raise _bad(
            f"--input-shape '{text[:60]}' is not a shape.",
            "Write up to 8 sizes above 0 without the batch, as in 3,224,224 or mask=128:bool.",
        )
    shape = tuple(map(int, sizes))
    if math.prod(shape) > MOST_INPUT_ELEMENTS:
        raise _bad(f"--input-shape {text} is too large.", "The limit is 10^12 elements.")
    return InputSpec(
        name=match[1],
        shape=shape,
        dtype=_choice("--input-shape", match[3], INPUT_DTYPES) if match[3] else None,
        fill=int(match[4]) if match[4] else None,
    )


def _typed(request: EstimateRequest) -> EstimateRequest:
    """A struct does not check the types that Python code gives it."""
    fields = msgspec.structs.asdict(request)
    for name in ("model", "python"):
        if isinstance(fields[name], os.PathLike):
            fields[name] = os.fspath(fields[name])
    try:
        json.dumps(fields["model_args"])
        return msgspec.convert(fields, EstimateRequest)
    except (msgspec.ValidationError, TypeError, ValueError) as error:
        raise _bad(f"The request is not valid: {error}.", "See docs/python-api.md.") from error


def checked(request: EstimateRequest) -> tuple[EstimateRequest, list[Notice]]:
    request = _typed(request)
    changes: dict[str, Any] = {
        field: _choice(flag(field), value, choices)
        for field, choices in _CHOICES.items()
        if (value := getattr(request, field)) is not None
    }
    for field, (least, most) in LIMITS.items():
        if (value := getattr(request, field)) is not None and not least <= value <= most:
            raise _bad(f"{flag(field)} cannot be {value}.", f"Use {least} to {most:,}.")
    if not 0 < request.timeout_seconds < math.inf:
        raise _bad(f"--timeout cannot be {request.timeout_seconds}.", "Give seconds above 0.")
    if request.budget_bytes is not None and request.budget_bytes <= 0:
        raise _bad("--budget must be above 0.", "Give a size such as 16GB.")
    if isinstance(request.model, str):
        changes["model"] = request.model.strip()
        if not changes["model"]:
            raise _bad("No model was given.", "Name one, such as example:gpt2 or a hub id.")
    changes["target_modules"] = tuple(
        name for entry in request.target_modules for name in re.split(r"[,;\s]+", entry) if name
    )
    request = msgspec.structs.replace(request, **changes)
    _check_combination(request)
    return _without_ignored(request)


def _check_combination(request: EstimateRequest) -> None:
    if request.training and request.new_tokens:
        raise _bad("--new-tokens is for inference.", "Leave out either it or --training.")
    if request.target_modules and not request.lora_rank:
        raise _bad("--target-modules is for LoRA.", "Add --lora-rank 16.")
    if request.model_args and not isinstance(request.model, str):
        raise _bad("A live module is already built.", "Leave out `model_args`.")
    if request.python and not isinstance(request.model, str):
        raise _bad("A live module is traced in its own Python.", "Leave out `python`.")
    if request.ci and request.gpu is None and request.budget_bytes is None:
        raise _bad("--ci has nothing to check against.", "Add --gpu or --budget.")
    if request.sweep and request.gpu is None and request.budget_bytes is None:
        raise _bad("--sweep has nothing to fit within.", "Add --gpu or --budget.")
    if request.save and not request.verify:
        raise _bad("--save keeps a verified run.", "Add --verify.")
    if request.versus_full and not (request.training and request.lora_rank):
        raise _bad("--versus-full compares LoRA training.", "Add --training and --lora-rank 16.")


def _without_ignored(request: EstimateRequest) -> tuple[EstimateRequest, list[Notice]]:
    default = EstimateRequest(model="")
    ignored = {
        field: getattr(default, field)
        for field in _TRAINING_ONLY
        if not request.training and getattr(request, field) != getattr(default, field)
    }
    notices = [
        Notice(
            code="setting-ignored",
            severity="warning",
            message=f"{flag(field)} is ignored: this is inference. Add --training to train.",
        )
        for field in ignored
    ]
    if request.lora_rank and not request.training:
        message = "The LoRA adapters are not trained: this is inference. Add --training to train."
        notices.append(Notice(code="adapters-untrained", severity="warning", message=message))
    return msgspec.structs.replace(request, **ignored), notices
