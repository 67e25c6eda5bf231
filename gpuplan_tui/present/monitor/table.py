"""The table of processes: its rows, their order, and finding among them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rich.cells import cell_len

from gpuplan_engine.core.units import GIB, MIB
from gpuplan_engine.monitor.notices import REASONS
from gpuplan_engine.monitor.tracking import Place, place_of
from gpuplan_engine.schema.monitor import GpuProcess, GpuUse, ProcessesReport, Unowned

from ..look import DOUBTFUL, Look
from .lines import Line, columns, fitted, spark

# A GPU stands for its processes when they cannot be listed.
Row = GpuProcess | Unowned | GpuUse

_UNNAMED = {
    "absent": "(not visible here)",
    "unverified": "(unverified pid)",
}
_PAST = 12


def gpu_of(row: Row) -> int:
    return row.index if isinstance(row, GpuUse) else row.gpu


def key_of(row: Row) -> tuple[object, ...]:
    """The same for a process before and after it exits."""
    if isinstance(row, GpuProcess):
        return row.gpu, row.instance, row.pid, row.started_at
    return (row.gpu, row.instance) if isinstance(row, Unowned) else (row.index,)


def words_of(row: Row, *, whole: bool = False) -> str:
    if isinstance(row, Unowned):
        return "(no owner, stale)" if row.state == "stale" else "(no owner)"
    if isinstance(row, GpuUse):
        return f"(processes unknown: {REASONS[row.unavailable.get('process_count', 'error')]})"
    words = row.command or row.name or _UNNAMED.get(row.origin, "-")
    if not whole and row.command and words.startswith("/"):
        program, space, rest = words.partition(" ")
        words = program.rpartition("/")[2] + space + rest
    return words


def _where(row: Row) -> str:
    instance = getattr(row, "instance", None)
    return str(gpu_of(row)) if instance is None else f"{gpu_of(row)}:{instance}"


def _mib(size: int) -> str:
    return str(round(size / MIB))


def _change(size: int) -> str:
    return f"{round(size / MIB):+}" if abs(size) >= MIB else "flat"


def _ram(size: int) -> str:
    return f"{size / GIB:.{int(size < 99 * GIB)}f}G" if size >= 1000 * MIB else f"{_mib(size)}M"


@dataclass(frozen=True)
class Column:
    """Numbers sort largest first."""

    title: str
    width: int
    field: str
    write: Callable[[Any], str] = str
    is_text: bool = False


GPU, PID = Column("GPU", 3, "gpu"), Column("PID", 7, "pid")
USER, COMMAND = Column("USER", 7, "user", is_text=True), Column("COMMAND", 0, "command", str, True)
VRAM, PEAK = (
    Column("VRAM MiB", 8, "memory_bytes", _mib),
    Column("PEAK", 6, "peak_memory_bytes", _mib),
)
SHARED = Column("IN RAM", 6, "shared_memory_bytes", _mib)
TREND = Column("TREND", 6, "change_bytes", _change)
SHARE = Column("GPU%", 4, "utilization_percent")
CPU = Column("CPU%", 4, "cpu_percent", "{:.0f}".format)
RAM = Column("RAM", 5, "ram_bytes", _ram)
ORDERS = (VRAM, PEAK, TREND, SHARE, CPU, RAM, COMMAND, GPU, PID, USER)


def descends(column: Column) -> bool:
    return not column.is_text and column not in (GPU, PID)


def _matches(row: Row, wanted: list[str]) -> bool:
    about = words_of(row, whole=True)
    if isinstance(row, GpuProcess):
        about += f" {row.pid} {row.user or ''} {row.name or ''} {row.state}"
    about = about.casefold()
    return all(
        word[1:] not in about if word[0] == "-" and word[1:2].isalnum() else word in about
        for word in wanted
    )


def _value(row: Row, column: Column) -> Any:
    """Memory without an owner has no peak of its own, and must not sink under the smallest."""
    return getattr(
        row, (VRAM if column is PEAK and isinstance(row, Unowned) else column).field, None
    )


def rows_of(
    report: ProcessesReport,
    order: Column = VRAM,
    *,
    reverse: bool = False,
    find: str = "",
    gpu: int | None = None,
) -> list[Row]:
    """What has no value to sort on comes after what has, and what has exited comes last."""
    wanted = find.casefold().split()
    unlisted = [one for one in report.gpus if one.process_count is None]

    def arranged(rows: Sequence[Row], column: Column) -> list[Row]:
        if wanted or gpu is not None:
            rows = [r for r in rows if gpu in (None, gpu_of(r)) and _matches(r, wanted)]
        valued = [(_value(row, column), row) for row in rows]
        known = [pair for pair in valued if pair[0] is not None]
        known.sort(
            key=(lambda pair: pair[0].casefold()) if column.is_text else (lambda pair: pair[0]),
            reverse=descends(column) != reverse,
        )
        return [row for _, row in known] + [row for value, row in valued if value is None]

    return [
        *arranged((*report.processes, *report.unowned), order),
        *(one for one in unlisted if gpu in (None, one.index)),
        *arranged(report.exited, order),
    ]


class Table:
    """Leaves out the columns that need a second sample, if `still`."""

    def __init__(
        self,
        report: ProcessesReport,
        width: int,
        look: Look,
        *,
        still: bool = False,
        highs: Mapping[Place, Sequence[int]] | None = None,
    ) -> None:
        self._look, self._highs = look, highs if width >= 140 else None
        self._width, self._still = width, still
        shared = width >= 96 and any(row.shared_memory_bytes for row in report.processes)
        user = Column("USER", 12, "user", is_text=True) if width >= 100 else USER
        chosen = (GPU, PID, user, VRAM, PEAK, *[SHARED] * shared, TREND, SHARE, CPU, RAM)
        self._columns = [c for c in chosen if not (still and c in (PEAK, TREND, CPU))]
        taken = sum(column.width + 1 for column in self._columns) + 2
        self._rest = max(width - taken - (0 if self._highs is None else _PAST + 1), 8)
        self._growing = {(g.gpu, g.instance, g.pid) for g in report.growth}

    def header(self, order: Column | None = None, *, reverse: bool = False) -> Line:
        down = order is not None and descends(order) != reverse
        arrow = self._look.sign("▼", "v") if down else self._look.sign("▲", "^")
        words = " "
        for column in (*self._columns, COMMAND):
            sign = arrow if order and column.field == order.field else " "
            if column is COMMAND:
                words += " " + "LAST 5 MIN".ljust(_PAST + 1) * (self._highs is not None)
            if column.is_text:
                words += (column.title + sign).ljust(column.width + 1)
            else:
                words += column.title.rjust(column.width) + sign
        return [(words, "bold")]

    def cuts(self, row: Row) -> bool:
        return isinstance(row, GpuProcess) and cell_len(words_of(row)) > self._rest

    def _cell(self, row: GpuProcess | Unowned, column: Column) -> str:
        if column is GPU:
            return _where(row).rjust(column.width)
        if isinstance(row, Unowned):
            return (_mib(row.memory_bytes) if column is VRAM else "").rjust(column.width)
        value = getattr(row, column.field)
        words = "-" if value is None else column.write(value)
        if column is TREND and row.state != "running":
            words = row.state
        return (
            fitted(words, column.width, self._look) if column.is_text else words.rjust(column.width)
        )

    def _past(self, row: Row) -> str:
        if self._highs is None:
            return ""
        if not isinstance(row, GpuProcess) or row.state != "running" or not row.peak_memory_bytes:
            return " " * (_PAST + 1)
        sizes = (*self._highs.get(place_of(row), ()), row.memory_bytes or 0)
        low = min(sizes)  # so that a size that never moves is a thin line
        span = max(max(sizes) - low, row.peak_memory_bytes / 10)
        levels = [(size - low) / span for size in sizes]
        return spark(columns(range(len(levels)), levels, _PAST), self._look) + " "

    def of(self, row: Row, *, selected: bool = False) -> Line:
        """In one style, as each change of style costs more bytes than the figures do."""
        if isinstance(row, GpuUse):
            words = fitted(f" {row.index:>3}  {words_of(row)}", self._width, self._look)
            return [(words, "reverse" if selected else DOUBTFUL)]
        said = words_of(row)
        if isinstance(row, GpuProcess) and row.state != "running" and self._still:
            said = f"({row.state}) {said}"
        live = row if isinstance(row, GpuProcess) and row.state == "running" else None
        growing = live and place_of(live) in self._growing
        cells = " ".join([self._cell(row, column) for column in self._columns])
        mark = self._look.sign("▲", "!") if growing else " "
        words = f"{mark}{cells}  {self._past(row)}{fitted(said, self._rest, self._look)}"
        style = DOUBTFUL if growing else "" if live else "dim"
        return [(words, "reverse" if selected else style)]
