"""Checks a request once, where it enters, and settles other spellings of its values."""

import os
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.units import LARGEST_SIZE
from ..schema.estimate import DTYPES, QUANTS
from ..schema.serving import ENGINES, GGUF_QUANTS, KV_DTYPES, KvCacheRequest, flag

MOST_TOKENS = 10**8
MOST_USERS = 10**7
MOST_LAYERS = 1024
LIMITS = {
    "seq_len": MOST_TOKENS,
    "batch_size": MOST_USERS,
    "gpus": 1024,
    "weight_bytes": LARGEST_SIZE,
    "prefill_chunk": 1 << 20,
    "block_size": 1 << 16,
    "layers": MOST_LAYERS,
    "heads": 1 << 16,
    "kv_heads": 1 << 16,
    "head_dim": 1 << 16,
    "latent_dim": 1 << 16,
    "window": MOST_TOKENS,
    "sliding_layers": MOST_LAYERS,
    "hidden_size": 1 << 24,
    "vocab_size": 1 << 24,
}
DIMENSIONS = tuple(LIMITS)[tuple(LIMITS).index("layers") :]
_SPELLINGS = {
    "float32": "fp32",
    "f32": "fp32",
    "float16": "fp16",
    "f16": "fp16",
    "half": "fp16",
    "bfloat16": "bf16",
    "fp8_e4m3": "fp8",
    "float8_e4m3fn": "fp8",
    "float8": "fp8",
    "4bit": "nf4",
    "8bit": "int8",
    "nf4_double": "nf4-double",
    "hf": "transformers",
    "llamacpp": "llama.cpp",
    "llama_cpp": "llama.cpp",
}


def bad_setting(message: str, hint: str) -> InputError:
    return InputError("bad-setting", message, hint)


def _spelled(value: str) -> str:
    typed = value.strip().lower().removeprefix("torch.").replace("-", "_")
    return _SPELLINGS.get(typed, typed)


def _choice(field: str, value: str, choices: tuple[str, ...]) -> str:
    if (typed := _spelled(value)) in choices:
        return typed
    import difflib

    near = difflib.get_close_matches(typed[:40], choices, 1)
    raise bad_setting(
        f"{flag(field)} has no '{value[:40]}'." + (f" Did you mean {near[0]}?" if near else ""),
        f"Use one of: {', '.join(choices)}.",
    )


def _typed(request: KvCacheRequest) -> KvCacheRequest:
    """A struct does not check the types that Python code gives it."""
    fields = msgspec.structs.asdict(request)
    if isinstance(fields["model"], os.PathLike):
        fields["model"] = os.fspath(fields["model"])
    try:
        return msgspec.convert(fields, KvCacheRequest)
    except msgspec.ValidationError as error:
        raise bad_setting(f"The request is not valid: {error}.", "See docs/kv-cache.md.") from error


def checked(request: KvCacheRequest) -> KvCacheRequest:
    request = _typed(request)
    for field, most in LIMITS.items():
        if (value := getattr(request, field)) is not None and not 1 <= value <= most:
            raise bad_setting(f"{flag(field)} cannot be {value}.", f"Use 1 to {most:,}.")
    if (share := request.gpu_memory_utilization) is not None and not 0 < share <= 1:
        raise bad_setting(
            f"--gpu-memory-utilization cannot be {share}.", "Give a share above 0 and up to 1."
        )
    dimensions = [flag(field) for field in DIMENSIONS if getattr(request, field) is not None]
    if request.model is not None and dimensions:
        raise bad_setting(
            f"{dimensions[0]} describes a model, and one is named already.",
            "Leave out one of them, or change a config's field with --model-arg NAME=VALUE.",
        )
    if not (request.model or "").strip() and not dimensions:
        raise bad_setting(
            "No model is named.",
            "Name a hub id, a config or a GGUF file, or give --layers, --kv-heads and --head-dim.",
        )
    choices = {"engine": ENGINES, "dtype": DTYPES, "quant": (*QUANTS, *GGUF_QUANTS)}
    changes: dict[str, Any] = {
        field: _choice(field, value, known)
        for field, known in choices.items()
        if (value := getattr(request, field)) is not None
    }
    return msgspec.structs.replace(request, **changes)


def cache_types(typed: str | None, engine: str) -> tuple[str, str] | None:
    """The types of keys and of values, or None for the engine's default."""
    if typed is None or _spelled(typed) == "auto":
        return None
    names, known = [_spelled(name) for name in typed.split(",")], KV_DTYPES[engine]
    if len(names) > 2:
        raise bad_setting(f"--kv-dtype '{typed[:40]}' names over two types.", "Write K or K,V.")
    for name in names:
        if name not in known:
            others = " or ".join(other for other in ENGINES if name in KV_DTYPES[other])
            raise InputError(
                "unsupported-setting" if others else "bad-setting",
                f"--kv-dtype has no '{name[:40]}' for {engine}.",
                f"Use one of: {', '.join(known)}." + (f" It is for {others}." if others else ""),
            )
    if names[0] != names[-1] and engine != "llama.cpp":
        raise InputError(
            "unsupported-setting",
            f"--kv-dtype names two types, and {engine} keeps keys and values in one.",
            "Name one type, or use --engine llama.cpp.",
        )
    return names[0], names[-1]
