"""A line for each GPU and MIG instance, and the plots of a GPU's past.

What changes most is on the left, as Textual writes a line from its start to its last change.
"""

import time
from collections.abc import Mapping, Sequence

from gpuplan_engine.core.units import GIB, MIB, format_duration, format_size
from gpuplan_engine.monitor.notices import REASONS, slowed_by
from gpuplan_engine.monitor.tracking import HISTORY_SECONDS, Point
from gpuplan_engine.schema.devices import Instance
from gpuplan_engine.schema.monitor import GpuUse

from ..look import BAD, DOUBTFUL, Look
from .lines import BUSY, MEMORY, Level, Line, Span, bar, columns, fitted, plot, spark

History = Mapping[int, Sequence[Point]]

_FAULTS = {"lost": "LOST", "forbidden": "NO PERMISSION", "failed": "FAILED"}
_NEARLY_FULL = 0.92
_READINGS, _SIZES = 18, 16  # the widths of the figures after the busy plot, and before the bar


def short_name(gpu: GpuUse) -> str:
    if gpu.name is None:
        return "name unreadable" if gpu.unavailable.get("name") == "unreadable" else "-"
    return gpu.name.removeprefix("NVIDIA ").removeprefix("GeForce ").replace("Simulated", "Sim.")


def breakdown(gpu: GpuUse) -> str:
    parts = {
        "used": gpu.memory_used_bytes,
        "reserved": gpu.memory_reserved_bytes,
        "free": gpu.memory_free_bytes,
    }
    known = [f"{round(size / MIB)} {name}" for name, size in parts.items() if size is not None]
    return f"{', '.join(known)} (MiB)" if known else "no reading"


def most_free(gpus: Sequence[GpuUse]) -> GpuUse | None:
    """Of several. One that is split by MIG, or has no current reading, is not in the running."""
    known = [gpu for gpu in gpus if _free(gpu) is not None]
    return max(known, key=lambda gpu: _free(gpu) or 0) if len(known) > 1 else None


def _free(gpu: GpuUse) -> int | None:
    return gpu.memory_free_bytes if gpu.state == "ok" and not gpu.instances else None


def most_free_words(gpu: GpuUse, gpus: Sequence[GpuUse]) -> str:
    compared = sum(_free(each) is not None for each in gpus)
    among = f" of {compared} compared" * (compared < len(gpus))
    return f"most free{among}: GPU {gpu.index}, {format_size(gpu.memory_free_bytes)}"


def _figure(value: float | None, unit: str, width: int) -> str:
    return ("-" if value is None else f"{value:.0f}{unit}").rjust(width)


def _tag(gpu: GpuUse) -> str:
    return "SLOWED" if slowed_by(gpu) else "unified" if gpu.unified_memory else ""


def _total(gpu: GpuUse, points: Sequence[Point]) -> int | None:
    """A GPU that is lost keeps the scale of its past."""
    earlier = (point.total_bytes for point in reversed(points))
    return gpu.memory_total_bytes or next(filter(None, earlier), None)


def _memory_levels(gpu: GpuUse, points: Sequence[Point], width: int) -> list[Level]:
    total = _total(gpu, points) or max((p.used_bytes or 0 for p in points), default=0) or 1
    levels = [None if p.used_bytes is None else p.used_bytes / total for p in points]
    return columns([point.at for point in points], levels, width)


def _busy_levels(points: Sequence[Point], width: int) -> list[Level]:
    levels = [None if (busy := p.utilization_percent) is None else busy / 100 for p in points]
    return columns([point.at for point in points], levels, width, mean=True)


class Strips:
    """With a `history`, how busy a GPU is shows as a plot, and otherwise as a bar."""

    def __init__(
        self, gpus: Sequence[GpuUse], history: History | None, width: int, look: Look
    ) -> None:
        self._history, self._look = history, look
        self._tags = max((len(_tag(gpu)) + 1 for gpu in gpus if _tag(gpu)), default=0)
        longest = max((len(short_name(gpu)) for gpu in gpus), default=0)
        self._name = min(max(longest, 13), max(width // 5, 13))
        room = max(width - 6 - self._name - _SIZES - _READINGS - self._tags, 12)
        self._past = room // 4 if history and room >= 44 else 0
        self._busy = max((room - self._past) * 2 // 5, 6)
        self._bar = room - self._past - self._busy

    def header(self) -> Line:
        words = " GPU".ljust(5 + self._name) + "BUSY".ljust(self._busy + 5) + "  TEMP  POWER"
        return [(words + "MEMORY".rjust(_SIZES - 1), "dim")]

    def _memory(self, holder: GpuUse | Instance, before: str = "") -> list[Span]:
        used, total = holder.memory_used_bytes, holder.memory_total_bytes
        if used is None or not total:
            reason = holder.unavailable.get("memory_used_bytes") if type(holder) is GpuUse else None
            words = f"  unknown: {REASONS[reason]}" if reason else "  unknown"
            return [(before + fitted(words, self._bar + _SIZES, self._look), "")]
        free = holder.memory_free_bytes
        share = used / total if free is None else 1 - free / total if used else 0
        sizes = f"{used / GIB:.1f}/{total / GIB:.{int(total < 100 * GIB)}f} GiB"
        return [
            (f"{before}{sizes:>{_SIZES - 1}} ", ""),
            (bar(share, self._bar, self._look), DOUBTFUL if share >= _NEARLY_FULL else MEMORY),
        ]

    def of(self, gpu: GpuUse, *, marked: bool = False) -> Line:
        look, points = self._look, (self._history or {}).get(gpu.index, ())
        mark = look.sign("▸", ">") if marked else " "
        start = f"{mark}{gpu.index:>2} {fitted(short_name(gpu), self._name, look)} "
        if gpu.state in _FAULTS:
            return [(start, ""), (_FAULTS[gpu.state], f"bold {BAD}"), ("  no readings", "dim")]
        if gpu.state != "ok":
            age = gpu.stale_seconds
            words = "NOT RESPONDING"
            if age is not None:
                words = f"STALE {format_duration(max(age, 1))}, no answer"
            said = fitted(words, self._busy + _READINGS, look), f"bold {DOUBTFUL}"
            return [(start, ""), said, *((text, "dim") for text, _ in self._memory(gpu))]
        busy = gpu.utilization_percent
        if self._history:
            drawn = spark(_busy_levels(points, self._busy), look)
        else:
            drawn = " " * self._busy if busy is None else bar(busy / 100, self._busy, look)
        readings = (
            _figure(busy, "%", 5)
            + _figure(gpu.temperature_celsius, look.sign("°C", "C"), 6)
            + _figure(gpu.power_watts, " W", 7)
        )
        line = [(start, ""), (drawn, BUSY), *self._memory(gpu, readings)]
        if self._past:
            line.append(("  " + spark(_memory_levels(gpu, points, self._past - 2), look), MEMORY))
        if tag := _tag(gpu):
            line.append((f" {tag}", f"bold {DOUBTFUL}" if tag.isupper() else "dim"))
        return line

    def of_instances(self, gpu: GpuUse) -> list[Line]:
        lines: list[Line] = []
        for part in gpu.instances:
            name = f"{gpu.index}:{part.index} MIG {(part.name or '').rpartition('MIG ')[2]}"
            width = self._name + 1 + self._busy + _READINGS
            line = self._memory(part, f"    {fitted(name, width, self._look)}")
            lines.append(line if gpu.state == "ok" else [(text, "dim") for text, _ in line])
        return lines


def _span(points: Sequence[Point], taken_at: float) -> str:
    seconds = points[-1].at - points[0].at if points else 0
    if seconds >= HISTORY_SECONDS:
        return f"last {format_duration(HISTORY_SECONDS)}"
    return time.strftime("since %H:%M", time.localtime(taken_at - seconds))


def plots(
    gpu: GpuUse, points: Sequence[Point], taken_at: float, width: int, height: int, look: Look
) -> list[Line]:
    """Utilisation, beside memory from none to all of it. `height` includes the title."""
    left = (width - 13) * 3 // 8
    right = width - 13 - left
    name = f" GPU {gpu.index} "
    said = f"memory: {breakdown(gpu)}" if gpu.state == "ok" else "memory: no current reading"
    if len(said) > right + 4:
        said = said.removeprefix("memory: ")
    busy = _busy_levels(points, left)
    read = any(level is not None for level in busy)
    title = f"% busy, {_span(points, taken_at)}" if read else "% busy: no reading"
    title = fitted(title, left + 8 - len(name), look)
    lines: list[Line] = [[(name, "bold"), (f"{title} {fitted(said, right + 4, look)}", "dim")]]
    rows = height - 1
    total = _total(gpu, points)
    labels = {rows - 1: ("0", "0"), 0: ("100%", f"{total / GIB:.0f}G" if total else "")}
    drawn = plot(busy, rows, look), plot(_memory_levels(gpu, points, right), rows, look)
    axis = look.sign("│", "|")
    for row, (load, memory) in enumerate(zip(*drawn, strict=True)):
        first, second = labels.get(row, ("", ""))
        lines.append([(f"{first:>5}{axis}{load}", BUSY), (f"{second:>5}{axis}{memory}", MEMORY)])
    return lines
