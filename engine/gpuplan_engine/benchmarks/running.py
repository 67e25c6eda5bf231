"""Runs the suites in a worker, and in a new one after a crash."""

import re
from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from ..core import clock
from ..core.cancel import CancelToken
from ..core.errors import GpuplanError, InputError, MissingError
from ..core.text import clean
from ..jobs.process import Message
from ..jobs.pythons import candidates
from ..jobs.tasks import Task, run_task
from ..schema.benchmarks import (
    SUITES,
    BenchmarkProgress,
    BenchmarkReport,
    BenchmarkRequest,
    SuiteName,
)
from ..schema.common import OnProgress
from ..schema.devices import Snapshot
from . import suites
from .advice import recommend
from .machine import BUSY_PERCENT, Machine, device_notices, gpu_with, note, other_work, warning

PACES = {
    False: {"rounds": 20, "sample_seconds": 0.1, "longest_seconds": 0.5, "suite_seconds": 40},
    True: {"rounds": 10, "sample_seconds": 0.03, "longest_seconds": 0.15, "suite_seconds": 10},
}
PATIENCE_SECONDS = 120
_DEVICE = re.compile(r"auto|cpu|mps|cuda(:[0-9]{1,3})?")
_SPELLINGS = {
    "mixed-precision": "amp",
    "batch-sweep": "batch",
    "dataloader": "loader",
}


def checked(request: BenchmarkRequest) -> BenchmarkRequest:
    """With each suite once, in the order that they run."""
    words = [word for text in request.suites for word in text.lower().replace(",", " ").split()]
    named = {_SPELLINGS.get(word.replace("_", "-"), word) for word in words}
    if (unknown := sorted(named - {*SUITES, "all"})) or not named:
        message = f"There is no suite '{unknown[0][:40]}'." if unknown else "No suite is named."
        raise InputError("unknown-suite", message, f"Give --suite any of: {', '.join(SUITES)}.")
    device = request.device.strip().lower()
    if not _DEVICE.fullmatch(device):
        message = f"There is no device '{request.device[:40]}'."
        raise InputError("bad-device", message, "Give --device auto, cpu, mps, cuda or cuda:N.")
    if request.gpu is not None and device not in ("auto", "cuda"):
        message = f"--gpu {request.gpu} and --device {device} both choose the device."
        raise InputError("bad-device", message, "Give only one of them.")
    chosen = tuple(name for name in SUITES if named & {name, "all"})
    return replace(request, suites=chosen, device=device if request.gpu is None else "cuda")


class _Run:
    def __init__(self, request: BenchmarkRequest, machine: Machine, progress: OnProgress) -> None:
        self._request, self._machine, self._progress = request, machine, progress
        self.left: list[SuiteName] = [name for name in SUITES if name in request.suites]
        self.report: BenchmarkReport | None = None
        self.opened: dict[str, Any] = {}

    def task(self) -> Task:
        request, machine = self._request, self._machine
        payload = {
            "suites": list(self.left),
            # A second worker must not fall back to another device.
            "device": self.opened["kind"]
            if self.opened and request.device == "auto"
            else request.device,
            "uuids": [] if request.gpu is None else machine.uuids_of(request.gpu),
            "limits": machine.gpu_limits(),
            "ram_bound": machine.ram_bound,
            "loader_ram": machine.loader_ram,
            "idle_share": machine.idle_share,
            "pace": PACES[request.quick],
        }
        return Task("benchmarks", payload, PATIENCE_SECONDS, real_devices=True)

    def hear(self, message: Message) -> None:
        words, share = "Starting torch", 0.0
        if message["stage"] == "opened" and not self.opened:
            self.opened = message["device"]
            self.report = self._empty_report()
        elif message["stage"] == "finished":
            self.finish(message["suite"])
            return
        elif message["stage"] == "suite":
            words, share = f"{suites.TITLES[self.left[0]]}: {message['words']}", message["share"]
        share = 1 - (len(self.left) - share) / len(self._request.suites)
        self._progress(BenchmarkProgress(stage=words, share=share, so_far=self.report))

    def finish(self, told: dict[str, Any]) -> None:
        assert self.report is not None
        suite, series = suites.read(self.left.pop(0), told)
        self.report = replace(
            self.report, suites=(*self.report.suites, suite), series=(*self.report.series, *series)
        )

    def _empty_report(self) -> BenchmarkReport:
        opened = self.opened
        return BenchmarkReport(
            device=clean(opened["name"]),
            device_kind=opened["kind"],
            cpu=self._machine.cpu,
            threads=opened["threads"],
            torch_version=clean(opened["torch"]),
            measured_at=clock.now(),
            quick=self._request.quick,
            memory_total_bytes=opened["total"],
            memory_bound_bytes=opened["bound"],
            notices=tuple(device_notices(self._machine, opened["kind"], opened["why_not_cuda"])),
        )


def run(
    request: BenchmarkRequest,
    machine: Machine,
    look_again: Callable[[], Snapshot],
    progress: OnProgress,
    cancel: CancelToken,
    cpu_load: Callable[[], float] = lambda: 0,
) -> BenchmarkReport:
    """`request` has been `checked`. `cpu_load` is a percentage, read once the worker has gone."""
    state, pythons, done = _Run(request, machine, progress), candidates(request.python), None
    while state.left:
        try:
            done = run_task(state.task(), pythons, state.hear, cancel)
        except (InputError, MissingError) as error:
            if state.report is None:
                raise _worded(error) from error
            if state.left:
                state.finish({"failure": error.message, "cases": []})
    report = state.report
    assert report is not None
    if done:
        report = replace(report, python=done.python, notices=(*done.notices, *report.notices))
    busy = machine.cpu_busy_percent >= BUSY_PERCENT
    if not busy and (later := cpu_load()) >= BUSY_PERCENT:
        words = f"The CPU was {later:.0f}% busy after the run, so other work may have slowed it."
        busy, report = (
            True,
            replace(report, notices=(*report.notices, warning("cpu-in-use", words))),
        )
    report = replace(report, cpu_busy=busy)
    if report.device_kind == "cuda":
        report = _with_gpu(report, state.opened["uuid"], machine.snapshot, look_again())
    elif report.device_kind == "cpu":
        report = replace(report, undisturbed=not busy)
    return replace(report, recommendations=recommend(report)) if request.recommend else report


def _worded(error: GpuplanError) -> GpuplanError:
    kind = MissingError if error.code == "no-device" else type(error)
    return kind(error.code, error.message, error.hint)


def _with_gpu(
    report: BenchmarkReport, uuid: str, before: Snapshot, after: Snapshot
) -> BenchmarkReport:
    gpu = gpu_with(before, uuid)
    other = gpu and other_work(gpu, gpu_with(after, uuid))
    unknown = not other and (gpu is None or gpu.clients is None)
    notices = list(report.notices)
    if other:
        words = "which can lower these figures and change their order."
        notices.append(warning("gpu-in-use", f"{other}, {words}"))
    elif unknown:
        words = "The driver does not say whether another process was using the GPU."
        notices.append(note("gpu-users-unknown", words))
    return replace(
        report,
        gpu=gpu.index if gpu else None,
        gpu_uuid=gpu.uuid if gpu else None,
        undisturbed=None if unknown else not other,
        notices=tuple(notices),
    )
