"""Builds models that are plain Python: a file, a module, torchvision, timm or a live object."""

from __future__ import annotations

import base64
import difflib
import importlib
import importlib.machinery
import importlib.util
import inspect
import io
import pickle
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from ..failures import Refusal, require
from ..job import Job
from ..notes import Notes
from ..patching import replace
from ..record import residents, values
from .weightless import skip_pretrained_weights


def build(job: Job, notes: Notes) -> torch.nn.Module:
    source = job.source
    # No __pycache__ in the user's folder. This is not undone, as `forward` may import too.
    sys.dont_write_bytecode = True
    with ExitStack() as undo:
        replace(undo, sys, "argv", [source.location])
        replace(undo, torch, "compile", lambda *args, **_: _uncompiled(notes, *args))
        if source.kind == "live":
            sys.path[:0] = source.search_path
            model = _LiveUnpickler(io.BytesIO(base64.b64decode(source.pickled or ""))).load()
        elif source.kind in ("torchvision", "timm"):
            stored = {k: v for k, v in (source.config or {}).items() if k == "num_classes"}
            model = _from_zoo(source.kind, source.name, {**stored, **job.model_args})
        else:
            model = _from_code(job, notes, undo)
    if not isinstance(model, torch.nn.Module):
        raise Refusal(
            "not-a-model",
            f"{source.name} gave a {type(model).__name__}, not a torch.nn.Module.",
            "Name a Module class, an instance, or a function that returns one.",
        )
    return model


def _uncompiled(notes: Notes, model: Any = None) -> Any:
    notes.note(
        "compile-ignored", "torch.compile is traced eagerly; compiled code often needs less."
    )
    return model if model is not None else lambda function: function


def _nearest(name: str, names: list[str]) -> str:
    return ", ".join(difflib.get_close_matches(name, names, 4, 0.4) or names[:6]) or "none"


def _from_zoo(zoo: str, name: str, arguments: dict[str, Any]) -> Any:
    library = require(zoo)
    names = library.list_models() if zoo == "timm" else library.models.list_models()
    if name.partition(".")[0] not in names:
        raise Refusal(
            "model-not-found", f"{zoo} has no model {name}.", f"Nearest: {_nearest(name, names)}."
        )
    if zoo == "timm":
        return library.create_model(name, **{**arguments, "pretrained": False})
    builder = library.models.get_model_builder(name)
    unloaded = {key: None for key in inspect.signature(builder).parameters if "weights" in key}
    return builder(**{**arguments, **unloaded})


def zoo_input_shape(job: Job, model: Any) -> list[int]:
    """The image size that the model's published weights were trained on."""
    if job.source.kind == "timm":
        return list(model.pretrained_cfg["input_size"])
    weights = require("torchvision").models.get_model_weights(job.source.name)
    side = getattr(getattr(weights, "DEFAULT", None), "transforms", None)
    side = getattr(side, "keywords", {}).get("crop_size")
    return [3, side, side] if isinstance(side, int) else [3, 224, 224]


def _import_file(path: Path) -> Any:
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists() and root != root.parent:  # relative imports need this
        parts.insert(0, root.name)
        root = root.parent
    sys.path[:0] = [str(root), str(path.parent)]
    if len(parts) > 1:
        return importlib.import_module(".".join(parts))
    name = path.stem if path.stem not in sys.modules else f"_traced_{path.stem}"
    loader = importlib.machinery.SourceFileLoader(name, str(path))  # NET.PY too
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _from_code(job: Job, notes: Notes, undo: ExitStack) -> Any:
    source = job.source
    sys.path.insert(0, job.cwd)
    skip_pretrained_weights(notes, undo)
    if source.kind == "file":
        target = _import_file(Path(source.location))
    elif importlib.util.find_spec(source.location.partition(".")[0]) is None:
        raise Refusal(
            "model-not-found",
            f"{sys.executable} has no module {source.location}.",
            "Run from the project's folder, use file.py:Name, or pass --python.",
        )
    else:
        target = importlib.import_module(source.location)
    for part in source.name.split("."):
        if not hasattr(target, part):
            names = [n for n, v in vars(target).items() if callable(v) and not n.startswith("_")]
            raise Refusal(
                "model-not-found",
                f"{Path(source.location).name} defines no {source.name}.",
                f"Nearest: {_nearest(part, names)}.",
            )
        target = getattr(target, part)
    if isinstance(target, torch.nn.Module) and job.model_args:
        raise Refusal(
            "bad-setting",
            f"{source.name} is already built, so it takes no --model-arg.",
            "Name its class instead.",
        )
    if isinstance(target, torch.nn.Module) or not callable(target):
        return target
    try:
        inspect.signature(target).bind(**job.model_args)
    except TypeError as error:
        raise Refusal(
            "model-arguments",
            f"{source.name}{inspect.signature(target)} cannot be called: {error}.",
            "Give each as --model-arg NAME=VALUE; for an object, name a function that builds the "
            "model.",
        ) from error
    return target(**job.model_args)


class _LiveUnpickler(pickle.Unpickler):
    """Rebuilds the caller's model with a meta tensor wherever it had a real one."""

    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self._tensors: dict[int, torch.Tensor] = {}

    def persistent_load(self, description: Any) -> torch.Tensor:
        identity, shape, strides, dtype, is_parameter, needs_grad, on_gpu, data = description
        if identity not in self._tensors:
            tensor = torch.empty_strided(shape, strides, dtype=getattr(torch, dtype), device="meta")
            if on_gpu:
                residents.mark(tensor)
            if data is not None:
                values.assign(
                    tensor, torch.tensor(data, dtype=tensor.dtype, device="cpu").view(shape)
                )
            self._tensors[identity] = (
                torch.nn.Parameter(tensor, needs_grad) if is_parameter else tensor
            )
        return self._tensors[identity]
