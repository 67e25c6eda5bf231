"""What the doctor is asked, and what it finds. docs/doctor.md describes every field."""

from typing import Literal

import msgspec

from .bench import ComputeCheck, CudaStatus, Probe
from .common import Notice
from .devices import Device, Driver

Severity = Literal["error", "warning", "note"]


class DoctorRequest(msgspec.Struct, frozen=True, kw_only=True):
    """`python` is an interpreter or an environment's folder. `gpu` narrows the report to one index.

    `probe` and `compute_check` use a GPU: `gpu`, else the first that answers. `required_bytes`
    implies `probe`.
    """

    python: str | None = None
    gpu: int | None = None
    probe: bool = False
    required_bytes: int | None = None
    compute_check: bool = False
    simulated: bool = False


class Host(msgspec.Struct, frozen=True, kw_only=True):
    """`container` names its kind. `memory_limit_bytes` is a control group's, if under the RAM."""

    system: str
    os: str
    kernel: str | None = None
    machine: str | None = None
    wsl: bool = False
    container: str | None = None
    cpu: str | None = None
    cpu_cores: int | None = None
    cpu_threads: int | None = None
    memory_total_bytes: int | None = None
    memory_available_bytes: int | None = None
    memory_limit_bytes: int | None = None
    shm_bytes: int | None = None
    python_version: str | None = None


class Torch(msgspec.Struct, frozen=True, kw_only=True):
    """As its files describe it. `architectures` is None where the list was not found."""

    version: str | None
    build: Literal["cuda", "rocm", "xpu", "cpu", "unknown"]
    cuda_version: str | None = None
    architectures: tuple[str, ...] | None = None
    path: str


class Stack(msgspec.Struct, frozen=True, kw_only=True):
    """The examined Python. `packages` has the versions of those that bear on GPU work.

    `examined` is false if its packages were not found: a `torch` of None then means unknown.
    """

    python: str
    python_version: str | None = None
    origin: Literal["named", "active", "comfyui", "own", "found"]
    examined: bool = True
    torch: Torch | None = None
    cudnn_version: str | None = None
    toolkit_version: str | None = None
    packages: dict[str, str] = {}


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    """`gpu` is an index, or None for the whole machine."""

    code: str
    severity: Severity
    gpu: int | None = None
    message: str
    evidence: tuple[str, ...]
    fix: str


class Ability(msgspec.Struct, frozen=True, kw_only=True):
    """One row of what can be done here."""

    code: str
    name: str
    available: Literal["yes", "partly", "no", "unknown"]
    detail: str


class DoctorReport(msgspec.Struct, frozen=True, kw_only=True):
    """`findings` are worst first. `taken_at` is in seconds since the epoch.

    `cuda` is None where CUDA was not started, as there was no GPU to start it for.
    """

    request: DoctorRequest
    taken_at: float
    simulated: bool
    verdict: Literal["ok", "warning", "error"]
    host: Host
    driver: Driver
    stack: Stack
    gpus: tuple[Device, ...]
    findings: tuple[Finding, ...]
    abilities: tuple[Ability, ...]
    cuda: CudaStatus | None = None
    probe: Probe | None = None
    compute_check: ComputeCheck | None = None
    notices: tuple[Notice, ...] = ()
