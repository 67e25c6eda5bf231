"""A job as it is stored, and back. Trust, the hub's use and the Python are never part of it."""

import os
import re
from typing import TYPE_CHECKING, Any

import msgspec

from gpuplan_engine.api import EstimateRequest
from gpuplan_engine.cards import naming
from gpuplan_engine.schema.app_state import StoredJob

from .. import paths
from ..tabs.estimate.settings import FIELDS

if TYPE_CHECKING:
    from ..tabs.estimate.subject import Job

_SIZES = ("width", "height", "frames", "batch_size", "steps")
# For each kind, the field that names the job, and the settings that are kept.
_KINDS = {
    "model": (
        "model",
        tuple(f.name for f in FIELDS if f.name not in ("model", "gpu", "trust_remote_code")),
    ),
    "script": ("script", ("args", "steps", "loader_batches", "timeout_seconds")),
    "workflow": ("workflow", (*_SIZES, "ram_bytes")),
    "files": ("files", (*_SIZES, "seq_len", "kv_dtype")),
}
_IN_A_FILE = re.compile(r"(.+\.py)(:[\w.]+)", re.IGNORECASE)


def _parts(name: str) -> tuple[str, str]:
    found = _IN_A_FILE.fullmatch(name)
    return (found[1], found[2]) if found else (name, "")


def whole(name: str) -> str:
    """A path is made whole, to mean the same from any folder. Any other name stays."""
    file, rest = _parts(name)
    path = os.path.expanduser(file)
    there = os.path.exists(path) and not name.startswith("example:")
    return paths.whole(path) + rest if there else name


def whole_gpu(name: str) -> str:
    source = naming.parts(name).source
    return whole(source) + name[len(source) :] if re.search(r"[./\\]", source) else name


def near(name: str) -> str:
    """What has gone keeps its whole path, as `models/llama` would be taken for a hub id."""
    file, rest = _parts(name)
    return paths.brief(file) + rest if os.path.isabs(file) and os.path.exists(file) else name


def _named(request: "Job") -> tuple[str, tuple[str, ...]]:
    kind = next(kind for kind, (field, _) in _KINDS.items() if hasattr(request, field))
    named = getattr(request, _KINDS[kind][0])
    return kind, named if kind == "files" else (str(named),)


def names_of(request: "Job") -> tuple[str, ...]:
    return _named(request)[1]


def settings_of(request: "Job") -> dict[str, Any]:
    return {name: getattr(request, name) for name in _KINDS[_named(request)[0]][1]}


def stored(request: "Job") -> StoredJob:
    kind, names = _named(request)
    blank: Any = {_KINDS[kind][0]: ""}
    usual = settings_of(type(request)(**blank))
    settings = {name: value for name, value in settings_of(request).items() if value != usual[name]}
    fields = {"kind": kind, "names": [*map(whole, names)], "folder": paths.whole("")}
    return msgspec.convert(fields | {"settings": settings}, StoredJob)


def request_of(job: StoredJob) -> "Job":
    """Raises `ValueError` if the job is not one that the app would have stored."""
    from gpuplan_engine.schema.dry_run import DryRunRequest
    from gpuplan_engine.schema.stages import FilesRequest, WorkflowRequest

    if not (job.names and all(name and "\0" not in name for name in job.names)):
        raise ValueError("it names nothing")
    types = EstimateRequest, DryRunRequest, WorkflowRequest, FilesRequest
    (field, kept), names = _KINDS[job.kind], [*map(near, job.names)]
    fields = {name: value for name, value in job.settings.items() if name in kept}
    fields[field] = names if job.kind == "files" else names[0]
    try:
        request: Job = msgspec.convert(fields, dict(zip(_KINDS, types, strict=True))[job.kind])
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    return request
