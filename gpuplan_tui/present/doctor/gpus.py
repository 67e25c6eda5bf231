"""A GPU as one line, as a card with bars, and with every reading."""

from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from gpuplan_engine.core.units import format_size
from gpuplan_engine.schema.devices import Device, Instance
from gpuplan_engine.schema.doctor import DoctorReport

from ..blocks import pairs, spaced
from ..look import BAD, DOUBTFUL, GOOD, Look
from .findings import BLUE, clipped, sign

_STATES = {
    "lost": "lost",
    "forbidden": "no permission",
    "not-responding": "not responding",
    "failed": "cannot be opened",
}
_GREY, _VIOLET = "#9aa3b2", "#9b7be0"
_LABEL, _GAUGE_WORDS, _MEMORY_WORDS = 7, 14, 22
_WIDE_LINE = 72  # from which a GPU's line has room for its load and heat
_NOT_LISTED = ("index", "instances", "clients", "client_utilization", "unavailable")


def bar(share: float | None, width: int, colour: str, look: Look, *, thick: bool = False) -> Text:
    """Unknown has a track of its own, so that it cannot be read as zero."""
    if share is None:
        return Text(look.sign("╌", "?") * width, "dim")
    filled = min(max(round(share * width), share > 0.005), width)
    full, empty = "█░" if thick or not look.colour else "━─"
    return Text.assemble(
        (look.sign(full, "#") * filled, colour),
        (look.sign(empty, ".") * (width - filled), "dim"),
    )


def _share(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None


def _missing(gpu: Device, field: str) -> str:
    return gpu.unavailable.get(field, "unknown").replace("-", " ")


def _has(report: DoctorReport, gpu: Device, *codes: str) -> bool:
    return any(found.gpu == gpu.index and found.code in codes for found in report.findings)


def _name(report: DoctorReport, gpu: Device, look: Look, chosen: bool, width: int = 0) -> Text:
    own = (found.severity for found in report.findings if found.gpu == gpu.index)
    worst = next((severity for severity in own if severity != "note"), "ok")
    name = gpu.name or f"(name {'unknown' if gpu.state != 'ok' else _missing(gpu, 'name')})"
    short = name.removeprefix("NVIDIA ").removeprefix("GeForce ")
    label = Text(
        f"GPU {gpu.index}  {short if width else name}", "bold reverse" if chosen else "bold"
    )
    if width:
        label = clipped(label, width, look)
    return Text.assemble(sign(worst, look), " ", label, " " * (width - label.cell_len))


def _state(gpu: Device) -> Text:
    old = f", readings {gpu.stale_seconds:.0f} s old" if gpu.stale_seconds else ""
    colour = BAD if gpu.state in ("lost", "failed") else DOUBTFUL
    return Text(_STATES[gpu.state] + old if gpu.state in _STATES else "", f"bold {colour}")


def _memory(holder: Device | Instance, width: int, look: Look, *, thick: bool = False) -> Text:
    used, total = holder.memory_used_bytes, holder.memory_total_bytes
    share = _share(used, total)
    words = "unknown" if share is None else f"{format_size(used)} of {format_size(total)}"
    colour = DOUBTFUL if (share or 0) >= 0.9 else BLUE
    return Text.assemble(
        bar(share, max(width - _MEMORY_WORDS, 4), colour, look, thick=thick),
        words.rjust(_MEMORY_WORDS),
    )


def line(report: DoctorReport, gpu: Device, width: int, look: Look, *, chosen: bool) -> Text:
    name = _name(report, gpu, look, chosen, 26)
    wide = width >= _WIDE_LINE
    if gpu.state != "ok" and not (wide and gpu.memory_total_bytes):
        return clipped(Text.assemble(name, " ", _state(gpu)), width, look)
    readings = ((gpu.utilization_percent, "%"), (gpu.temperature_celsius, _degrees(look)))
    tail = Text("".join(("-" if n is None else f"{n}{unit}").rjust(7) for n, unit in readings))
    if gpu.state != "ok":
        tail = Text(" not answering", f"bold {DOUBTFUL}")
    tail = tail if wide else Text()
    memory = _memory(gpu, width - name.cell_len - tail.cell_len - 1, look)
    return clipped(Text.assemble(name, " ", memory, tail), width, look)


def _owners(gpu: Device) -> str:
    words = [f"{format_size(gpu.memory_free_bytes)} free"] * (gpu.memory_free_bytes is not None)
    if gpu.unified_memory:
        words.append("unified memory: the system's RAM")
    elif gpu.instances:
        words.append("over all its instances")
    elif gpu.memory_reserved_bytes is not None:
        words.append(f"{format_size(gpu.memory_reserved_bytes)} reserved")
    if gpu.clients is None:
        return ", ".join([*words, f"processes: {_missing(gpu, 'clients')}"])
    count = len(gpu.clients)
    unknown = " of unknown size" * any(client.memory_bytes is None for client in gpu.clients)
    return ", ".join([*words, f"{count} process{'es' * (count != 1)}{unknown}"])


def _link(report: DoctorReport, gpu: Device) -> Text:
    if gpu.unified_memory:
        return Text("none to judge, on unified memory", "dim")
    if not gpu.link_width:
        return Text(_missing(gpu, "link_width"), "dim")

    def spelt(generation: int | None, width: int | None) -> str:
        return f"Gen{generation or '?'} x{width or '?'}"

    now = spelt(gpu.link_generation, gpu.link_width)
    most = spelt(gpu.link_generation_max, gpu.link_width_max)
    if _has(report, gpu, "link-narrow", "link-downgraded", "link-replays"):
        replays = f", {gpu.link_replays:,} replays" if gpu.link_replays else ""
        return Text(f"PCIe {now} of {most}{replays}", DOUBTFUL)
    slower = (gpu.link_generation or 0) < (gpu.link_generation_max or 0)
    return Text.assemble(
        f"PCIe {now}",
        f" of {most}" * (now != most),
        ("; a link slows down when idle" * slower, "dim"),
    )


def _degrees(look: Look) -> str:
    return look.sign("°C", "C")


def _gauges(report: DoctorReport, gpu: Device, width: int, look: Look) -> list[Text]:
    hot = _has(report, gpu, "thermal-throttle")
    slowed = hot or _has(report, gpu, "power-brake", "hardware-slowdown")
    hottest = gpu.slowdown_celsius or 100
    gauges: Sequence[tuple[str, str, str, float | None, str]] = (
        ("Busy", "utilization_percent", "%", 100, GOOD),
        ("Power", "power_watts", " W", gpu.power_limit_watts, _VIOLET),
        ("Temp", "temperature_celsius", _degrees(look), hottest, BAD if hot else _GREY),
        ("Clock", "clock_mhz", " MHz", gpu.clock_max_mhz, DOUBTFUL if slowed else _GREY),
    )
    half, drawn = (width - 3) // 2, []
    for label, field, unit, most, colour in gauges:
        value = getattr(gpu, field)
        limit = f"/{most:.0f}" if most and label in ("Power", "Clock") else ""
        words = _missing(gpu, field) if value is None else f"{value:.0f}{limit}{unit}"
        cells = max(half - _LABEL - _GAUGE_WORDS, 3)
        unscaled = value is not None and not most
        drawn.append(
            Text.assemble(
                (label.ljust(_LABEL), "dim"),
                " " * cells if unscaled else bar(_share(value, most), cells, colour, look),
                (words.rjust(_GAUGE_WORDS), "dim" * (value is None)),
            )
        )
    return [Text(" " * (width - 2 * half)).join(drawn[at : at + 2]) for at in (0, 2)]


def card(
    report: DoctorReport, gpu: Device, width: int, look: Look, *, chosen: bool = False
) -> list[Text]:
    """Lines that never wrap. A GPU with no readings has its first line alone."""
    traits = [
        gpu.compute_capability and f"capability {gpu.compute_capability}",
        gpu.driver_model and gpu.driver_model.upper(),
        None if gpu.ecc is None else f"ECC {'on' if gpu.ecc else 'off'}",
        "MIG on" if gpu.mig else None,
    ]
    about = Text(", ".join(filter(None, traits)), "dim")
    title = Text("  ").join(filter(None, (_name(report, gpu, look, chosen), _state(gpu), about)))
    inner = width - 2

    def row(label: str, words: Text) -> Text:
        return Text.assemble((label.ljust(_LABEL), "dim"), words)

    rows = [
        row("Memory", _memory(gpu, inner - _LABEL, look, thick=True)),
        row("", Text(_owners(gpu), "dim")),
        *(
            row(f"MIG {part.index}", _instance(part, inner - _LABEL, look))
            for part in gpu.instances
        ),
        *_gauges(report, gpu, inner, look),
        row("Link", _link(report, gpu)),
    ]
    shown = rows if gpu.state == "ok" or gpu.memory_total_bytes else []
    return [clipped(text, width, look) for text in (title, *(Text("  ") + r for r in shown))]


def _instance(part: Instance, width: int, look: Look) -> Text:
    profile = (part.name or "").rpartition("MIG ")[2][:11].ljust(12)
    return Text(profile) + _memory(part, width - len(profile), look)


def _value(field: str, value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ", ".join(value) or "none"
    if isinstance(value, int) and field.endswith("_bytes"):
        return format_size(value)
    return f"{value:.1f}" if isinstance(value, float) else str(value)


def everything(report: DoctorReport, gpu: Device, width: int, look: Look) -> RenderableType:
    """Under the names that the JSON has."""
    values = {name: getattr(gpu, name) for name in gpu.__struct_fields__ if name not in _NOT_LISTED}
    rows: list[tuple[str, Text | str]] = [
        (f"  {name}", Text(_missing(gpu, name), "dim") if value is None else _value(name, value))
        for name, value in values.items()
        if value is not None or name in gpu.unavailable
    ]
    rows += [(f"  MIG {part.index}", part.uuid or "unknown") for part in gpu.instances]
    return spaced([Group(*card(report, gpu, width, look)), pairs(rows)])
