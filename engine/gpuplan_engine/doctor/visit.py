"""One visit: read the machine, diagnose it, and run the tests that were asked for."""

import threading
import time
from collections.abc import Callable
from typing import get_args

from ..bench.status import cuda_status
from ..core.cancel import CancelToken
from ..core.errors import Cancelled, InputError
from ..core.text import clean
from ..core.units import LARGEST_SIZE, MIB
from ..devices.backend import Backend, backend
from ..schema.bench import Check, CheckName, ComputeCheck, CudaStatus, Measurement, Probe
from ..schema.common import Notice, OnProgress, Progress
from ..schema.devices import Snapshot
from ..schema.doctor import DoctorReport, DoctorRequest
from ..store import transfers
from .checks.memory import may_spill
from .environment import Environment, fallback_environment, find_environment
from .facts import Facts
from .host import read_host
from .kernel import read_kernel
from .reporting import build_report, with_tests
from .simulated import simulated_facts
from .stack import read_stack
from .system import System

PATIENCE_SECONDS = 1.0
CUDA_SECONDS_BESIDE_A_HANG = 1.5
SPILL_SECONDS, LEAST_SPILL_BYTES = 1.0, 16 * MIB
_NO_GPU = "No GPU can be reached. The findings say why."


def _check(request: DoctorRequest) -> None:
    def whole(value: object, least: int, most: int) -> bool:
        return value is None or (type(value) is int and least <= value <= most)

    if not whole(request.gpu, 0, 9999):
        raise InputError("bad-setting", "--gpu is not the index of a GPU.", "Give one such as 0.")
    if not whole(request.required_bytes, 1, LARGEST_SIZE):
        message = "The required size is not a whole number of bytes between 1 and 1 EiB."
        raise InputError("bad-size", message, "Write a size such as 16GB.")
    if not isinstance(request.python, str | None):
        raise InputError("bad-python", "`python` is not text.", "Give the path as a string.")
    if request.simulated and request.python is not None:
        message = "--python does not go with --demo, whose Python is simulated too."
        raise InputError("bad-setting", message, "Leave one of them out.")


def _check_index(index: int | None, snapshot: Snapshot) -> None:
    if index is not None and 0 < len(snapshot.gpus) <= index:
        listed = ", ".join(str(gpu.index) for gpu in snapshot.gpus)
        raise InputError("unknown-gpu", f"There is no GPU {index}.", f"This machine has: {listed}.")


def _cuda(snapshot: Snapshot, cancel: CancelToken) -> CudaStatus | None:
    """cuInit waits for every GPU, so beside one that hangs it is given little time."""
    if all(gpu.state != "not-responding" for gpu in snapshot.gpus):
        return cuda_status(cancel=cancel)
    brief = CancelToken()
    timer = threading.Timer(CUDA_SECONDS_BESIDE_A_HANG, brief.cancel)
    timer.daemon = True
    timer.start()
    try:
        return cuda_status(cancel=brief)
    except Cancelled:
        return None
    finally:
        timer.cancel()


def _shared(snapshot: Snapshot) -> dict[tuple[int, int], int]:
    return {
        (gpu.index, client.pid): client.shared_bytes
        for gpu in snapshot.gpus
        for client in gpu.clients or ()
        if client.shared_bytes is not None and may_spill(gpu, snapshot.driver.version)
    }


def spilling(
    first: Snapshot, source: Backend, wait: Callable[[float], None] = time.sleep
) -> dict[int, dict[int, int]]:
    """Looks a second time only at a full card whose counters can be read."""
    gains: dict[int, dict[int, int]] = {}
    if before := _shared(first):
        wait(SPILL_SECONDS)
        for (index, pid), size in _shared(source.sample("live")).items():
            if (gain := size - before.get((index, pid), size)) >= LEAST_SPILL_BYTES:
                gains.setdefault(index, {})[pid] = gain
    return gains


def _gather(
    source: Backend,
    snapshot: Snapshot,
    environment: Environment,
    system: System,
    progress: OnProgress,
    cancel: CancelToken,
) -> tuple[Facts, list[Notice]]:
    pids = {client.pid for gpu in snapshot.gpus for client in gpu.clients or ()}
    absent = [pid for pid in pids if system.name == "Linux" and not system.has(f"/proc/{pid}")]
    notices, cuda = list(environment.notices), None
    stored: dict[int, Measurement] = {}
    for gpu in snapshot.gpus:
        measurement, said = transfers.latest(gpu.uuid)
        stored |= {gpu.index: measurement} if measurement else {}
        notices += said
    if snapshot.gpus:
        progress(Progress(stage="Starting CUDA"))
        if (cuda := _cuda(snapshot, cancel)) is None:
            message = "CUDA was not waited for, as a GPU is not responding."
            notices.append(Notice(code="cuda-unchecked", severity="note", message=message))
    cancel.check()
    progress(Progress(stage="Reading the packages"))
    stack, packages = read_stack(environment, system)
    fallback = read_stack(fallback_environment(), system)[0] if stack.origin == "active" else None
    visible = system.variables.get("CUDA_VISIBLE_DEVICES")
    return Facts(
        host=read_host(system),
        driver=snapshot.driver,
        stack=stack,
        gpus=snapshot.gpus,
        kernel=read_kernel(system),
        cuda=cuda,
        packages=packages,
        fallback=fallback,
        visible_devices=visible and clean(visible)[:200],
        absent_pids=frozenset(absent),
        transfers=stored,
        spilling=spilling(snapshot, source),
    ), notices


def _skipped(request: DoctorRequest) -> tuple[Probe, ComputeCheck]:
    index, names = request.gpu or 0, get_args(CheckName)
    checks = tuple(Check(name=name, outcome="skipped", message=_NO_GPU) for name in names)
    size = request.required_bytes
    return Probe(
        gpu=index,
        outcome="skipped",
        message=_NO_GPU,
        required_bytes=size,
        oom_risk="unknown" if size else None,
    ), ComputeCheck(gpu=index, checks=checks)


def _tested(
    report: DoctorReport, environment: Environment | None, progress: OnProgress, cancel: CancelToken
) -> DoctorReport:
    from ..bench.computing import compute_check  # a plain visit needs neither
    from ..bench.probing import probe

    request, simulated = report.request, report.simulated
    probing = request.probe or request.required_bytes is not None
    probed, checked = _skipped(request)
    if report.gpus:
        gpu = next((gpu for gpu in report.gpus if gpu.state == "ok"), report.gpus[0])
        folders = environment.folders if environment else ()
        if probing:
            size = request.required_bytes
            probed = probe(gpu, size, progress=progress, cancel=cancel, simulated=simulated)
        if request.compute_check:
            checked = compute_check(
                gpu, folders, progress=progress, cancel=cancel, simulated=simulated
            )
    return with_tests(
        report, probed if probing else None, checked if request.compute_check else None
    )


def visit(
    request: DoctorRequest, progress: OnProgress, cancel: CancelToken, system: System | None = None
) -> DoctorReport:
    _check(request)
    cancel.check()
    system = system or System()
    environment = None if request.simulated else find_environment(request.python, system)
    progress(Progress(stage="Asking the driver"))
    source = backend(request.simulated)
    snapshot = source.sample("full", patience=PATIENCE_SECONDS)
    _check_index(request.gpu, snapshot)
    if environment:
        facts, notices = _gather(source, snapshot, environment, system, progress, cancel)
    else:
        message = "This machine and its GPUs are simulated. Nothing here was measured."
        facts = simulated_facts(snapshot)
        notices = [Notice(code="simulated", severity="note", message=message)]
    report = build_report(request, facts, snapshot.taken_at, notices)
    if request.probe or request.compute_check or request.required_bytes is not None:
        return _tested(report, environment, progress, cancel)
    return report
