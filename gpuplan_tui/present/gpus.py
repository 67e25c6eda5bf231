"""The GPU catalogue as a table."""

from rich.console import Group
from rich.text import Text

from gpuplan_engine.core.units import GIB, format_size
from gpuplan_engine.schema.gpus import Gpu, GpuList

from .look import Look

_TITLES = ("GPU", "Memory", "Usable ", "CC", "GB/s", "Short name")


def _cells(gpu: Gpu) -> tuple[str, ...]:
    return (
        gpu.name,
        f"{gpu.memory_bytes // GIB} GB",
        format_size(gpu.usable_bytes) + (" " if gpu.usable_basis == "observed" else "*"),
        gpu.compute_capability or "-",
        f"{rate // 10**9:,}" if (rate := gpu.bandwidth_bytes_per_second) else "-",
        next((alias for alias in gpu.aliases if len(alias) <= len(gpu.name)), ""),
    )


def whole(report: GpuList, width: int, look: Look, *, details: bool) -> Group:
    """Padded here: Rich's table took as long as all the rest of the command."""
    rows = [_TITLES, *map(_cells, report.gpus)]
    first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
    titles, *lines = (
        "  ".join([name.ljust(first), *map(str.rjust, figures, widths), short])
        for name, *figures, short in rows
    )
    key = (
        "\nUsable is CUDA's total, before the context. * Derived from a similar card.\n"
        "CC is compute capability, which only NVIDIA cards have. --json gives the sources."
    )
    return Group(Text(titles, "bold"), Text("\n".join(lines)), Text(key, "dim"))
