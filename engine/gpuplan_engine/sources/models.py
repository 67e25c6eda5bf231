"""Works out what a model name refers to. A local file always wins over a hub id."""

import os
import re
from pathlib import Path
from typing import Any

from ..core.errors import GpuplanError, InputError
from ..core.paths import typed_path
from ..core.reading import refuse_wide_script
from ..core.text import decode
from ..schema.trace import Source
from . import hub, live
from .configs import read_config
from .examples import EXAMPLES, POPULAR

_NAME = r"[^\W\d]\w*(?:\.[^\W\d]\w*)*"
_HUB_ID = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*(?:@[\w./-]+)?", re.ASCII)
_HUB_PREFIX = re.compile(r"^(?:https?://(?:huggingface|hf)\.co/|hf://|hf:)")
_WEIGHTS = (".safetensors", ".gguf", ".bin", ".pt", ".pth", ".ckpt", ".onnx")
_FORMS = (
    "a hub id, a folder, a config file, file.py:Name, module:Name, torchvision:NAME or timm:NAME"
)


def _hub_id(model: str) -> str:
    return _HUB_PREFIX.sub("", model).removesuffix("/").removesuffix("/tree/main")


def is_hub_model(model: str) -> bool:
    """Whether `locate` would ask the hub."""
    hub_id = _hub_id(model)
    named_like_a_file = hub_id.lower().endswith((".json", ".py", *_WEIGHTS))
    local = os.path.exists(typed_path(model))
    return bool(_HUB_ID.fullmatch(hub_id)) and not (named_like_a_file or local)


def locate(model: object, hub_cache: Path | None) -> Source:
    if not isinstance(model, str):
        return live.describe(model)
    if model in EXAMPLES:
        return Source(kind="transformers", location=model, config=EXAMPLES[model])
    path = typed_path(model)
    if os.path.exists(path):
        return _local(Path(path), model)
    hub_id = _hub_id(model)
    if ":" in hub_id and not re.fullmatch(r"[A-Za-z]:[\\/][^:]*", path):
        return _in_python(*path.rsplit(":", 1))
    if not is_hub_model(model):
        raise InputError(
            "model-not-found", f"There is no file or folder {model}.", f"Name {_FORMS}."
        )
    try:
        fetched = hub.fetch_config(hub_id, hub_cache)
    except GpuplanError as error:
        if "/" not in hub_id and (near := _known_as(hub_id)):
            error.hint = f"Did you mean {' or '.join(near[:3])}? {error.hint}"
        raise
    return _from_config(read_config(fetched, f"The config of {hub_id}"), hub_id)


def _known_as(name: str) -> list[str]:
    """Most hub ids need their owner, which people leave out."""

    def squeezed(text: str) -> str:
        return re.sub(r"[\W_]", "", text.lower())

    return [known for known in (*EXAMPLES, *POPULAR) if squeezed(name) in squeezed(known)]


def _local(path: Path, typed: str) -> Source:
    if path.is_dir():
        found = {entry.name.lower(): entry for entry in path.glob("*.[jJ][sS][oO][nN]")}
        names = ("config.json", "adapter_config.json", "model_index.json")
        file = next((found[name] for name in names if name in found), None)
        if file is None:
            raise InputError(
                "no-config", f"The folder {typed} has no config.json.", f"Name {_FORMS}."
            )
        return _from_config(read_config(file, os.path.join(typed, file.name)), str(path.resolve()))
    if path.suffix.lower() == ".py":
        raise InputError(
            "model-not-found",
            f"{typed} does not say which model in it to trace.",
            f"Add the name of a class or function: {typed}:Net.",
        )
    if path.suffix.lower() in _WEIGHTS:
        raise InputError(
            "unsupported-model",
            f"{typed} holds weights, and a trace needs the model's structure.",
            "Name its config.json, its hub id or file.py:Name. `gpuplan estimate FILE` sizes it.",
        )
    return _from_config(read_config(path, typed), str(path.resolve()))


def _from_config(config: dict[str, Any], location: str) -> Source:
    if "model_type" not in config and isinstance(config.get("architecture"), str):
        return Source(kind="timm", location=location, name=config["architecture"], config=config)
    return Source(kind="transformers", location=location, config=config)


def _in_python(where: str, name: str) -> Source:
    if where == "torchvision":
        return Source(kind="torchvision", name=name)
    if where == "timm":
        return Source(kind="timm", name=name)
    if where == "example":
        raise InputError(
            "model-not-found", f"There is no example {name}.", f"Try {', '.join(EXAMPLES)}."
        )
    if re.fullmatch(_NAME, name):
        if (file := typed_path(where)).lower().endswith(".py"):
            if not os.path.isfile(file):
                raise InputError("model-not-found", f"There is no file {file}.", "Check the path.")
            refuse_wide_script(file, file)
            return Source(kind="file", location=os.path.abspath(file), name=name)
        if re.fullmatch(_NAME, where):
            return Source(kind="module", location=where, name=name)
    raise InputError(
        "model-not-found",
        f"{where}:{name} does not name a model.",
        f"Name {_FORMS}. Arguments go in --model-arg NAME=VALUE.",
    )


def suggestions(typed: str, hub_cache: Path | None) -> list[str]:
    """Names to complete: examples, downloaded and popular models, and nearby configs."""
    file, colon, _ = typed.partition(".py:")
    if colon:
        return [f"{file}.py:{name}" for name in _definitions(Path(typed_path(f"{file}.py")))]
    shared = Path(os.environ.get("HF_HOME") or "~/.cache/huggingface").expanduser() / "hub"
    caches = [
        str(cache) for cache in (hub_cache, os.environ.get("HF_HUB_CACHE") or shared) if cache
    ]
    downloaded = [
        entry.name.removeprefix("models--").replace("--", "/")
        for cache in caches
        for entry in _entries(cache)
        if entry.name.startswith("models--")
        and os.path.isdir(os.path.join(entry.path, "snapshots"))
    ]
    folder = typed[: max(typed.rfind("/"), typed.rfind(os.sep)) + 1]
    nearby = [
        folder + entry.name + ("/" if entry.is_dir() else ":" if entry.name.endswith(".py") else "")
        for entry in _entries(os.path.expanduser(folder) or ".")
        if not entry.name.startswith((".", "_"))
        and (entry.is_dir() or entry.name.endswith((".json", ".py", ".gguf")))
    ]
    return list(dict.fromkeys([*EXAMPLES, *sorted(downloaded), *POPULAR, *sorted(nearby)]))


def _definitions(path: Path) -> list[str]:
    """A file's public classes and functions, found without running it."""
    try:
        if not path.is_file():
            return []
        with path.open("rb") as file:
            text = decode(file.read(1 << 20))
    except (OSError, ValueError):
        return []
    return re.findall(r"^(?:class|def) ([^\W\d_]\w*)", text, re.MULTILINE)


def _entries(folder: str, most: int = 500) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry, _ in zip(entries, range(most), strict=False)]
    except (OSError, ValueError):
        return []
