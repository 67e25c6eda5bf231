"""The stages that a set of model files would have in the simplest workflow."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..core.paths import typed_path
from ..schema.weights import Role, Weights
from ..schema.workflows import Stage, StageKind, Use
from . import budgets
from .folders import Folders
from .job import Task
from .loading import load
from .machine import Machine
from .parts import Part
from .shelf import File

_FOLDERS = {"diffusion": "diffusion_models", "text_encoder": "text_encoders"}
_ALONE: dict[Role, StageKind] = {"vae": "decode", "upscaler": "upscale"}


def _roles(weights: Weights) -> list[Role]:
    """A checkpoint has several. Any other file has that of its largest component."""
    parts = sorted(weights.components, key=lambda one: -one.weight_bytes)
    roles: list[Role] = [
        "text_encoder" if one.role == "language_model" else one.role
        for one in parts
        if one.role != "optimizer"
    ]
    if "diffusion" not in roles:
        return roles[:1] or ["other"]
    bundled = ("diffusion", "text_encoder", "vae", "clip_vision")
    return [role for role in dict.fromkeys(roles) if role in bundled]


def parts_of(read: Sequence[Weights], machine: Machine) -> list[Part]:
    parts = []
    every = {weights.source: weights for weights in read}
    short = [re.split(r"[/\\]", source.rstrip("/\\"))[-1] for source in every]
    merges = any("diffusion" in _roles(weights) for weights in read)
    for name, (source, weights) in zip(short, every.items(), strict=True):
        name = name if short.count(name) == 1 else source
        roles, local = _roles(weights), os.path.exists(typed_path(source))
        file = File(
            name=name,
            folder="checkpoints" if roles[1:] else _FOLDERS.get(roles[0]),
            found="disk" if local else "hub",
            path=source,
            weights=weights,
        )
        loader = "CheckpointLoaderSimple" if roles[1:] else "Loader"
        for role in roles:
            use = Use(
                model=name,
                role=role,
                node_id="",
                node_type=loader,
                settings={"merge_loras": merges},
            )
            parts.append(load(file, use, machine))
    return parts


def beside(parts: Sequence[Part]) -> Folders:
    """Where the files' variants may be."""
    folders = Folders()
    for file in dict.fromkeys(part.file for part in parts):
        if file.folder and file.path and os.path.isfile(file.path):
            folders.add_flat(file.folder, Path(file.path).absolute().parent)
    return folders


def _task(kind: StageKind, parts: Sequence[Part], steps: int | None = None) -> Task:
    uses = tuple(part.use for part in parts)
    name = parts[0].file.name if kind == "other" else kind
    stage = Stage(kind=kind, node_id="", node_type=name, uses=uses, steps=steps)
    return Task(stage=stage, parts=tuple(parts))


def tasks_of(parts: Sequence[Part]) -> list[Task]:
    """Several diffusion models take turns, and share the steps."""

    def having(*roles: Role) -> list[Part]:
        return [part for part in parts if part.use.role in roles]

    models, extras = having("diffusion"), having("lora", "controlnet")
    tasks = [_task("text_encode", having("text_encoder"))] if having("text_encoder") else []
    tasks += (_task("image_encode", [part]) for part in having("clip_vision"))
    for model in models:
        usual = budgets.DENOISERS.get(model.family or "", budgets.DEFAULT_DENOISER).usual[3]
        tasks.append(_task("sample", [model, *extras], max(usual // len(models), 1)))
    rest = [*having("vae"), *having("upscaler"), *having("other"), *extras * (not models)]
    return tasks + [_task(_ALONE.get(part.use.role, "other"), [part]) for part in rest]
