"""The host, the software, and the table of what can be done."""

import time

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.doctor import DoctorReport, Host, Stack

from ..blocks import pairs
from ..look import BAD, DOUBTFUL, GOOD, Look

_ORIGINS = {
    "named": "as named",
    "active": "the active environment",
    "comfyui": "ComfyUI's embedded one",
    "own": "gpuplan's own",
    "found": "found on this machine",
}
_FAILURES = {
    "no-library": "not found",
    "not-loaded": "not loaded",
    "mismatch": "unlike its library",
    "no-permission": "forbidden",
    "timed-out": "not answering",
    "error": "failed",
}
_ANSWERS = {
    "yes": ("✓", GOOD),
    "partly": ("▲", DOUBTFUL),
    "no": ("✗", BAD),
    "unknown": ("?", "dim"),
}


def _listed(*parts: str | None) -> str:
    return ", ".join(filter(None, parts))


def _driver(report: DoctorReport) -> str:
    driver = report.driver
    return _FAILURES[driver.failure] if driver.failure else driver.version or "unknown"


def summary(report: DoctorReport) -> Text:
    torch, cuda, count = report.stack.torch, report.driver.cuda_version, len(report.gpus)
    only = report.request.gpu
    which = f"{count} GPU{'s' * (count > 1)}" if only is None else f"GPU {only} only"
    words = _listed(
        which if count else None,
        f"driver {_driver(report)}",
        cuda and f"CUDA {cuda}",
        f"torch {torch.version or 'of unknown version'}" if torch else None,
    )
    return Text(words[0].upper() + words[1:], "dim")


def clock(report: DoctorReport) -> str:
    return time.strftime("%H:%M:%S", time.localtime(report.taken_at))


def _ram(host: Host) -> str:
    available, limit, shm = host.memory_available_bytes, host.memory_limit_bytes, host.shm_bytes
    return _listed(
        format_size(host.memory_total_bytes) if host.memory_total_bytes else "unknown",
        None if available is None else f"{format_size(available)} available",
        None if limit is None else f"limited to {format_size(limit)}",
        None if shm is None else f"/dev/shm {format_size(shm)}",
    )


def _torch(stack: Stack) -> str:
    if not (torch := stack.torch):
        return "not installed" if stack.examined else "unknown"
    builds = {"cuda": f"CUDA {torch.cuda_version}", "cpu": "CPU only", "rocm": "ROCm", "xpu": "XPU"}
    return _listed(
        torch.version,
        builds.get(torch.build, "build unknown"),
        " ".join(torch.architectures or ()),
    )


def _cuda(report: DoctorReport) -> str:
    version, toolkit = report.driver.cuda_version, report.stack.toolkit_version
    return _listed(
        version and f"up to {version}",
        ("starts" if report.cuda.state == "ok" else "does not start") if report.cuda else None,
        f"toolkit {toolkit}" if toolkit else "no toolkit found",
        f"cuDNN {report.stack.cudnn_version or 'not found'}",
    )


def system(report: DoctorReport, *, details: bool = False) -> RenderableType:
    host, stack = report.host, report.stack
    cores = f"{host.cpu_cores} cores" if host.cpu_cores else None
    threads = f"{host.cpu_threads} threads" if host.cpu_threads else None
    others = [
        f"{name} {version}"
        for name, version in stack.packages.items()
        if name != "torch" and (details or not name.startswith("nvidia-"))
    ]
    inside = _listed("WSL" * host.wsl, host.container and f"in a {host.container} container")
    python = _listed(stack.python_version, _ORIGINS[stack.origin])
    rows = {
        "Host": _listed(host.os, host.machine, host.kernel and f"kernel {host.kernel}", inside),
        "CPU": _listed(host.cpu, cores, threads),
        "RAM": _ram(host),
        "Driver": _driver(report),
        "CUDA": _cuda(report),
        "Python": f"{python}: {stack.python}",
        "Torch": _torch(stack),
        "Also": _listed(*others),
    }
    return pairs((label, words) for label, words in rows.items() if words)


def abilities(report: DoctorReport, look: Look) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in report.abilities:
        mark, colour = _ANSWERS[row.available]
        answer = Text(look.sign(f"{mark} ", "") + row.available, colour)
        grid.add_row(Text(row.name), answer, Text(row.detail, "dim"))
    return grid
