"""Finds the model that a request names, and remembers what was slow to read."""

import functools
import os
import time
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.serving import KvCacheRequest
from ..schema.trace import Source
from ..sources.gguf import find_gguf, read_gguf
from ..sources.models import is_hub_model, locate
from ..store.paths import hub_cache
from .checking import bad_setting
from .from_config import from_config
from .from_flags import from_flags
from .from_gguf import from_gguf
from .model import Model

_REMEMBERED_SECONDS = 600


@functools.lru_cache(maxsize=16)
def _remote(name: str, cache: Path | None, period: int) -> Source:
    """`period` only ends the memory."""
    return locate(name, cache)


@functools.lru_cache(maxsize=4)
def _gguf(path: Path, shown_as: str, stamps: tuple[tuple[int, int], ...]) -> Model:
    """`stamps` only ends the memory when a file changes."""
    return from_gguf(read_gguf(path, shown_as), shown_as)


def _stamps(path: Path) -> tuple[tuple[int, int], ...]:
    """Of the file, and of its folder, which changes when a part comes or goes."""
    return tuple((stat.st_size, stat.st_ctime_ns) for stat in (path.stat(), path.parent.stat()))


def _from_name(name: str, request: KvCacheRequest) -> Model:
    if path := find_gguf(name):
        return _gguf(path.absolute(), name, _stamps(path))
    if os.path.exists(typed_path(name)) or name.startswith("example:"):
        source = locate(name, hub_cache())
    elif not is_hub_model(name):
        raise InputError(
            "model-not-found",
            f"There is no file or folder {name}.",
            "Name a hub id, a folder, a config or a GGUF file on this machine.",
        )
    else:
        source = _remote(name, hub_cache(), int(time.monotonic() // _REMEMBERED_SECONDS))
    if source.kind != "transformers" or source.config is None:
        raise InputError(
            "unsupported-model",
            f"{name} has no transformers config, so its cache is not known.",
            "Name a hub id, a config or a GGUF file, or give --layers, --kv-heads and --head-dim.",
        )
    location: str | None = source.location
    if location and os.path.isfile(location):
        folder, file = os.path.split(location)
        location = folder if file == "config.json" else None
    elif name.startswith("example:"):
        location = None
    model = from_config(source.config, request.model_args)
    return replace(model, location=location, vision="vision_config" in source.config)


def open_model(request: KvCacheRequest) -> Model:
    model = _from_name(request.model, request) if request.model else from_flags(request)
    if request.model_args and model.source != "config":
        raise bad_setting("--model-arg overrides a config, and there is none.", "Leave it out.")
    return replace(model, name=clean(model.name))
