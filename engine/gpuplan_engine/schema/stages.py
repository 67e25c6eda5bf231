"""Whether a workflow, or a set of model files, fits a GPU: stage by stage."""

from typing import Literal

import msgspec

from .common import Notice
from .estimate import Gate
from .gpus import Gpu
from .profiles import Measured
from .weights import Role
from .workflows import Confidence, Risk, StageKind

StageVerdict = Literal["fits", "offloads", "no"]


class WorkflowRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes and `steps` replace the workflow's own. `hub` allows reading absent files' headers."""

    workflow: str
    gpu: str | None = None
    models_dirs: tuple[str, ...] = ()
    extra_model_paths: tuple[str, ...] = ()
    hub: bool = False
    width: int | None = None
    height: int | None = None
    frames: int | None = None
    batch_size: int | None = None
    steps: int | None = None
    reserve_bytes: int | None = None
    ram_bytes: int | None = None
    budget_bytes: int | None = None
    ci: bool = False


class FilesRequest(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes in pixels and `steps` are for diffusion; `seq_len` and `kv_dtype` for language."""

    files: tuple[str, ...]
    gpu: str | None = None
    width: int | None = None
    height: int | None = None
    frames: int | None = None
    batch_size: int | None = None
    steps: int | None = None
    seq_len: int | None = None
    kv_dtype: str | None = None
    reserve_bytes: int | None = None
    ram_bytes: int | None = None
    budget_bytes: int | None = None
    ci: bool = False


class LoadedModel(msgspec.Struct, frozen=True, kw_only=True):
    """One part of a file, as it loads. `how` says why that differs from what is stored."""

    name: str
    role: Role
    found: Literal["disk", "hub", "missing"]
    path: str | None
    family: str | None
    parameters: int | None
    stored_bytes: int | None
    stored_dtype: str | None
    loaded_bytes: int | None
    loaded_dtype: str | None
    how: str


class StageFit(msgspec.Struct, frozen=True, kw_only=True):
    """`total_bytes` is weights, working memory, the reserve and the context, with none offloaded.

    `offload_step_seconds` is the time that one step spends on the bus. `method` is a sentence.
    `working_bytes` is the least that ComfyUI budgets, and `preferred_bytes` what it uses if there
    is room. It keeps a minimum free even for less work: that `headroom_bytes` is in the total too.
    `compute_seconds` is a rough time for all the steps with nothing offloaded.
    """

    kind: StageKind | Literal["generate"]
    label: str
    models: tuple[str, ...]
    weight_bytes: int | None
    working_bytes: int | None
    total_bytes: int | None
    total_high_bytes: int | None
    verdict: StageVerdict | None
    offloaded_bytes: int | None
    steps: int | None
    offload_step_seconds: float | None
    offload_seconds: float | None
    reload_seconds: float | None
    method: str
    preferred_bytes: int | None = None
    headroom_bytes: int = 0
    tiled: Literal["asked", "retried"] | None = None
    compute_seconds: float | None = None
    width: int | None = None
    height: int | None = None
    frames: int | None = None


class Link(msgspec.Struct, frozen=True, kw_only=True):
    """The rate that prices offloading: a transfer test's, or else the link's own."""

    bytes_per_second: float
    basis: Literal["measured", "link"]
    description: str


class Suggestion(msgspec.Struct, frozen=True, kw_only=True):
    """`settings` are fields of the request that would try it, and `verdict` is what it gives."""

    code: str
    title: str
    detail: str
    saves_bytes: int | None = None
    seconds: float | None = None
    verdict: StageVerdict | Literal["tight"] | None = None
    settings: dict[str, int] = {}


class Layers(msgspec.Struct, frozen=True, kw_only=True):
    """How many of a language model's layers fit on the GPU, and the flags that ask for it."""

    total: int
    on_gpu: int | None
    flags: str | None


class StagesReport(msgspec.Struct, frozen=True, kw_only=True):
    """Sizes are the largest stage's. With no GPU, or too little known, there is no verdict.

    A workflow `fits`, `offloads` or does not run (`no`). Files have the verdicts of any estimate,
    `fits`, `tight` and `no`, and their stages say whether offloading would make them run.
    Offloading makes the run up to `slowdown` times as long, by a `measured` or a `rough` time.
    `sampling_seconds` is that rough time, with the bus. `least_bytes` is the largest stage with
    every weight in RAM, and is None in unified memory.
    """

    request: WorkflowRequest | FilesRequest
    gpu: Gpu | None
    method: Literal["formula", "measured"]
    verdict: Literal["fits", "tight", "offloads", "no"] | None
    summary: str
    confidence: Confidence
    confidence_reasons: tuple[str, ...]
    width: int | None
    height: int | None
    frames: int | None
    batch_size: int | None
    steps: int | None
    parameters: int | None
    weight_bytes: int | None
    working_bytes: int | None
    reserve_bytes: int
    context_bytes: int | None
    total_bytes: int | None
    total_high_bytes: int | None
    offloaded_bytes: int | None
    offload_step_seconds: float | None
    offload_seconds: float | None
    link: Link | None
    stages: tuple[StageFit, ...]
    models: tuple[LoadedModel, ...]
    suggestions: tuple[Suggestion, ...] = ()
    risks: tuple[Risk, ...] = ()
    config_hash: str | None = None
    measured: Measured | None = None
    seq_len: int | None = None
    kv_cache_bytes: int | None = None
    layers: Layers | None = None
    slowdown: float | None = None
    slowdown_basis: Literal["measured", "rough"] | None = None
    assumptions: tuple[str, ...] = ()
    gates: tuple[Gate, ...] = ()
    notices: tuple[Notice, ...] = ()
    sampling_seconds: float | None = None
    least_bytes: int | None = None


def slower_words(times: float) -> str:
    """A report's `slowdown`, as the summary and the app both say it."""
    if times >= 2:
        return f"up to {times:,.1f} times as long"
    return f"up to {times - 1:.0%} slower" if times >= 1.01 else "under 1% slower"
