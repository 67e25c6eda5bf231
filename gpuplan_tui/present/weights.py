"""What a model file holds: its size, a bar for each component by dtype, and its metadata."""

import re
from collections import Counter
from string import ascii_uppercase
from types import SimpleNamespace

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.core.units import format_count, format_size
from gpuplan_engine.schema.weights import Component, InspectReport

from .bars import stack
from .blocks import notice_label, pairs, spaced
from .look import CONTEXT, TENSORS, Look, Part

_COLOURS = tuple(dict.fromkeys(part.colour for part in TENSORS))
_REST = Part("rest", "others", "o", CONTEXT.colour)
_FEW_KEYS = 8
_LONGEST_KEY = 32
_LONGEST_DETAIL = 400
_TELLING = re.compile(
    r"(?:^|[._])(?:name|title|architecture|model_type|size_label|context_length|license|author"
    r"|base_model_version|resolution|epoch|global_step)$"
)
_TRAITS = {
    "layers": "{:,} layer{}",
    "hidden_size": "{:,} wide",
    "experts": "{:,} expert{}",
    "rank": "rank {}",
    "scale": "{}x",
    "vace": "VACE",
    "latent_channels": "{} latent channels",
}


def _short(text: str, most: int) -> str:
    text = clean(text[: most + 1])
    if cell_len(text) <= most:
        return text
    while cell_len(text) > max(most - 3, 0):
        text = text[:-1]
    return f"{text}..."


def _headline(report: InspectReport) -> Text:
    count = report.parameters
    facts = [report.format, counted(report.tensor_count, "tensor")]
    if len(report.files) > 1:
        facts.append(counted(len(report.files), "file"))
    elif (name := re.split(r"[/\\]", report.files[0])[-1]) not in report.request.source:
        facts[0] = clean(name)
    if report.bits_per_parameter:
        facts.append(f"{report.bits_per_parameter:.3g} bits a parameter")
    return Text.assemble(
        (clean(report.request.source), "bold"),
        "\n",
        (f"{format_size(report.weight_bytes)} of weights", "bold"),
        ", ",
        ("parameters unknown" if count is None else f"{format_count(count)} parameters", "bold"),
        f" ({count:,})" if count and count >= 1000 else "",
        "\n",
        (", ".join(facts), "dim"),
    )


def _dtype_parts(report: InspectReport) -> dict[str, Part]:
    """The model's dtypes, largest first, and then those of its training state."""
    dtypes = dict.fromkeys(report.bytes_by_dtype)
    dtypes |= {dtype: None for each in report.components for dtype in each.bytes_by_dtype}
    return {
        dtype: Part(f"dtype{index}", _short(dtype, 16), ascii_uppercase[index], _COLOURS[index])
        if index < len(_COLOURS)
        else _REST
        for index, dtype in enumerate(dtypes)
    }


def _by_part(by_dtype: dict[str, int], parts: dict[str, Part]) -> Counter[Part]:
    sizes = Counter[Part]()
    for dtype, size in by_dtype.items():
        sizes[parts[dtype]] += size
    return sizes


def _about(component: Component) -> Text:
    if component.role == "optimizer":
        return Text("training state, not counted as weights", "dim")
    count, family = component.parameters, component.family
    facts = [f"{format_count(count)} parameters"] if count else []
    facts += filter(None, [component.quantization])
    facts += [
        words.format(component.traits[trait], "s" * (component.traits[trait] != 1))
        for trait, words in _TRAITS.items()
        if trait in component.traits and (trait != "latent_channels" or component.role == "vae")
    ]
    named = clean(family) if family else "family unknown" if count != 0 else "buffers"
    named = f"for {named}" if family and component.role in ("lora", "controlnet") else named
    return Text.assemble(
        (named, "bold" if family else "dim"), ("".join(f", {clean(f)}" for f in facts), "dim")
    )


def _components(report: InspectReport, parts: dict[str, Part], width: int, look: Look) -> Table:
    names = [_short(each.name.replace("_", " "), width // 4) for each in report.components]
    sizes = [format_size(each.weight_bytes) for each in report.components]
    room = max(width - max(map(cell_len, names)) - max(map(len, sizes)) - 2, 1)
    scale = (max(each.weight_bytes for each in report.components) or 1) / room
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(no_wrap=True, justify="right")
    grid.add_column(overflow="fold")
    for name, size, component in zip(names, sizes, report.components, strict=True):
        shares = _by_part(component.bytes_by_dtype, parts)
        holder = SimpleNamespace(**{f"{part.key}_bytes": share for part, share in shares.items()})
        bar = stack(holder, list(shares), scale, look)
        lines = [bar, _about(component)] if bar else [_about(component)]
        grid.add_row(Text(name), Text(size, "bold"), Text("\n").join(lines))
    return grid


def _legend(report: InspectReport, parts: dict[str, Part], width: int, look: Look) -> Text:
    sizes, lines = _by_part(report.bytes_by_dtype, parts), [Text()]
    for part in dict.fromkeys(parts.values()):
        size = f" {format_size(sizes[part])}" if sizes[part] else ""
        cell = Text.assemble(look.swatch(part), f" {part.label}", (size, "bold"))
        if lines[-1] and lines[-1].cell_len + 3 + cell.cell_len > width:
            lines.append(Text())
        lines[-1].append("   " if lines[-1] else "").append(cell)
    if report.buffer_bytes and 100 * report.buffer_bytes >= report.weight_bytes:
        words = f"{format_size(report.buffer_bytes)} of that is scales, masks or tied copies."
        lines.append(Text(words, "dim"))
    return Text("\n").join(lines)


def _metadata(report: InspectReport, width: int, details: bool) -> RenderableType | None:
    keys = [key for key in report.metadata if details or key.rpartition(".")[2] != "format"]
    if not keys:
        return None
    shown = keys if details else sorted(keys, key=lambda k: not _TELLING.search(k))[:_FEW_KEYS]
    labels = [
        _short(key, width // 2 if details else min(_LONGEST_KEY, width // 2)) for key in shown
    ]
    room = _LONGEST_DETAIL if details else width - max(map(cell_len, labels)) - 1
    rows = pairs(zip(labels, (_short(report.metadata[key], room) for key in shown), strict=True))
    if more := len(keys) - len(shown):
        return Group(rows, Text(f"and {counted(more, 'more key')}: --details shows them", "dim"))
    return rows


def _tensors(report: InspectReport) -> Text | None:
    """Plain lines, since a table of many thousands of rows takes seconds to lay out."""
    rows = [
        (format_size(t.size_bytes), clean(t.dtype), "x".join(map(str, t.shape)) or "-", t.name)
        for tensors in (report.tensors or {}).values()
        for t in tensors
    ]
    if not rows:
        return None
    size, dtype, shape = (max(len(row[column]) for row in rows) for column in range(3))
    lines = (f"{r[0]:>{size}} {r[1]:{dtype}} {r[2]:{min(shape, 24)}} {clean(r[3])}" for r in rows)
    return Text("\n".join(lines), overflow="fold")


def whole(report: InspectReport, width: int, look: Look, *, details: bool) -> RenderableType:
    parts = _dtype_parts(report)
    notices = [(notice_label(notice), notice.message) for notice in report.notices]
    return spaced(
        [
            _headline(report),
            _components(report, parts, width, look),
            _legend(report, parts, width, look) or None,
            _metadata(report, width, details),
            Text("\n".join(map(clean, report.files)), "dim", overflow="fold") if details else None,
            _tensors(report),
            pairs(notices) if notices else None,
        ]
    )
