"""What serving needs to know of a model, whether a config, a GGUF file or flags described it."""

from typing import Literal

import msgspec

from ..architectures.description import Architecture, Attention, Mixer, Mlp
from ..core.errors import InputError
from ..core.text import clean
from ..schema.common import Notice

DTYPE_NAMES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


class Model(msgspec.Struct, frozen=True, kw_only=True):
    """`cached` pairs each mixer that keeps something with its layer's index, below `layers`.

    `hidden_size` and `vocab_size` are None, and `mlps` empty, where the source does not say.
    `location` is what an engine can load. `file_bytes` is a GGUF file's weights by place: a layer's
    index, `layers` for the output, or None for what llama.cpp keeps off the GPU.
    """

    name: str
    source: Literal["config", "gguf", "flags"]
    layers: int
    cached: tuple[tuple[int, Mixer], ...]
    cross: tuple[Attention, ...] = ()
    family: str | None = None
    location: str | None = None
    hidden_size: int | None = None
    vocab_size: int | None = None
    mlps: tuple[Mlp, ...] = ()
    seq_len: int | None = None
    dtype: str | None = None
    state_dtype: str | None = None
    llama_cpp_slides: bool = True
    vision: bool = False
    architecture: Architecture | None = None
    file_bytes: dict[int | None, int] | None = None
    assumptions: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()


def warning(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=clean(message))


def note(code: str, message: str) -> Notice:
    return Notice(code=code, severity="note", message=clean(message))


def unknown_layout(name: str, sign: str) -> InputError:
    return InputError(
        "unknown-architecture",
        f"The cache of {name:.60} is not one that gpuplan knows: {sign}.",
        "Give its dimensions with --layers, --kv-heads and --head-dim, or trace it with "
        "`gpuplan estimate --new-tokens N`.",
    )


def read_as_standard(name: str) -> Notice:
    return warning(
        "standard-attention",
        f"gpuplan does not know {name:.60}. Its cache is read from the standard attention keys, "
        "and is wrong if its code caches anything else.",
    )
