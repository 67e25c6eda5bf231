"""The verdict, the bars and the tables of a transfer test."""

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.units import format_bandwidth, format_duration, format_size
from gpuplan_engine.schema.bench import Copy, TransferReport

from ..look import BAD, DOUBTFUL, GOOD, Look
from .kinds import CROSSING, KINDS, limit_of, link_name, short_size

NEUTRAL = "#6b7280"
_VERDICTS = {
    "healthy": ("✓", "HEALTHY LINK", GOOD),
    "slow": ("▲", "SLOW LINK", DOUBTFUL),
    "narrow": ("▲", "NARROW LINK", DOUBTFUL),
    "errors": ("✗", "LINK ERRORS", BAD),
    None: ("", "MEASURED", NEUTRAL),
}
_LABEL, _BEST_FROM = 21, 90


def badge(words: str, colour: str, look: Look) -> Text:
    return Text.assemble(
        (f" {words} ", f"bold #ffffff on {colour}" if look.colour else "bold reverse")
    )


def _share(copy: Copy) -> str:
    """Rounded down, so that a share under the bar never reads as the bar."""
    return "-" if copy.link_share is None else f"{int(copy.link_share * 100)}%"


def headline(report: TransferReport, look: Look) -> Text:
    sign, word, colour = _VERDICTS[report.link_verdict]
    line = badge(f"{look.sign(sign, '')} {word}".strip(), colour, look)
    if copy := report.copy_of("h2d", "pinned") or report.copy_of("h2d", "pageable"):
        line.append(f" {format_bandwidth(copy.bytes_per_second)} to the GPU", "bold")
        if copy.host_memory == "pageable":
            line.append(", pageable")
        if copy.link_share is not None:
            line.append(f", {_share(copy)} of {link_name(report)}")
        elif report.unified_memory:
            line.append(", within unified memory")
    return line


def gpu_name(index: int, name: str | None) -> str:
    return f"GPU {index}" + (f", {name}" if name else "")


def provenance(report: TransferReport) -> str:
    if report.simulated:
        return "Simulated figures, not stored"
    when = report.measured_at[:16].replace("T", " ")
    return f"{'Quick test' if report.quick else 'Measured'} {when} UTC"


def _bar(share: float, width: int, colour: str, look: Look, track: str = " ") -> Text:
    halves = max(round(min(share, 1) * width * 2), 1)
    full, half = divmod(halves, 2)
    filled = look.sign("━" * full + "╸" * half, "#" * (full + half))
    return Text.assemble((filled, f"bold {colour}"), (track * (width - len(filled)), "dim"))


def bars(report: TransferReport, width: int, look: Look) -> Text:
    """A whole bar is the link's limit, or where that is unknown, the fastest copy."""
    limit, best = limit_of(report), width >= _BEST_FROM

    def columns(median: str, fastest: str, share: str, each: str, size: str) -> tuple[str, str]:
        return f"{median:>11}", f"{fastest:>11}" * best + f"{share:>9}{each:>9}{size:>9}"

    heading = "".join(columns("median", "best", "of link", "per GiB", "size"))
    room = max(width - _LABEL - len(heading), 4)
    rates = [copy.bytes_per_second for kind in CROSSING if (copy := kind.of(report))]
    lines = [Text(" " * (_LABEL + room) + heading, "dim")]
    for kind in KINDS:
        line, copy = kind.title(look), kind.of(report)
        line.align("left", _LABEL)
        if copy is None:
            lines.append(line.append(" " * room + "".join(columns(*"-----")), "dim"))
            continue
        rate = copy.bytes_per_second
        if kind.memory:
            track = look.sign("·", ".") if limit else " "
            line.append(_bar(rate / (limit or max(rates)), room, kind.colour, look, track))
        else:
            line.append("crosses no link".ljust(room)[:room], "dim")
        median, rest = columns(
            format_bandwidth(rate),
            format_bandwidth(copy.best_bytes_per_second),
            _share(copy),
            format_duration(copy.seconds_per_gib),
            short_size(copy.size_bytes),
        )
        lines.append(line.append(median, "bold").append(rest))
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def offloading_row(report: TransferReport, width: int) -> Text:
    """The models side by side, as many as fit."""
    shown = report.offloading[: max((width - _LABEL) // 11, 0)]
    cell = (width - _LABEL) // max(len(shown), 1)

    def row(label: str, cells: list[str]) -> str:
        return label.ljust(_LABEL) + "".join(words.rjust(cell) for words in cells)

    names = row("Offloading, per pass", [one.label.replace(",", "") for one in shown])
    lines = (
        Text.assemble((names[:_LABEL], "bold"), (names[_LABEL:], "dim")),
        Text(row("  pinned", [format_duration(one.pinned_seconds) for one in shown])),
        Text(row("  pageable", [format_duration(one.pageable_seconds) for one in shown])),
    )
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def offloading_bars(report: TransferReport, width: int, look: Look) -> Text:
    room = max(width - _LABEL - 23, 4)
    times = [one.pinned_seconds or one.pageable_seconds or 0 for one in report.offloading]
    title, heading = "Offloaded weights add to every pass", f"{'pinned':>11}{'pageable':>11}"
    lines = [Text.assemble((title.ljust(_LABEL + 1 + room), "bold"), (heading, "dim"))]
    for one, seconds in zip(report.offloading, times, strict=True):
        colour = CROSSING[0 if one.pinned_seconds else 2].colour
        lines.append(
            Text.assemble(
                f"{one.label:<12}",
                (f"{format_size(one.weight_bytes):>9} ", "dim"),
                _bar(seconds / max(times), room, colour, look),
                (f"{format_duration(one.pinned_seconds):>11}", "bold"),
                f"{format_duration(one.pageable_seconds):>11}",
            )
        )
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def every_size(report: TransferReport) -> RenderableType:
    table = Table(box=None, padding=(0, 0, 0, 2), pad_edge=False, header_style="dim")
    table.add_column("GB/s: median\n(best)", justify="right")
    measured = []
    for kind in KINDS:
        if copy := kind.of(report):
            table.add_column(
                kind.label.replace(", ", "\n").replace(" the", "\nthe"), justify="right"
            )
            measured.append({point.size_bytes: point for point in copy.sizes})
    for size in sorted({size for points in measured for size in points}):
        cells = (
            f"{format_bandwidth(point.bytes_per_second)} "
            f"({format_bandwidth(point.best_bytes_per_second)})"
            if (point := points.get(size))
            else "-"
            for points in measured
        )
        table.add_row(short_size(size), *(cell.replace(" GB/s", "") for cell in cells))
    return table
