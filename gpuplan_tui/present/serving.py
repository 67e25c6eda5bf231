"""A serving report: the verdict, a bar against the card, a bar for each context, and the words."""

import ast
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from rich.cells import cell_len
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import counted
from gpuplan_engine.core.units import KIB, MIB, format_size
from gpuplan_engine.schema.serving import CachePart, ContextPoint, KvCacheReport, ServingBreakdown

from .bars import against_card, room_word, stack
from .blocks import VERDICTS, notice_label, pairs, spaced, verdict_line
from .look import BAD, CONTEXT, TENSORS, Look, Part

_NAMED = {part.key: part for part in TENSORS}
_CACHE = _NAMED["kv_cache"]
_WORKING = Part("working", "working", "A", _NAMED["activations"].colour)
_PARTS = (replace(CONTEXT, label="CUDA context"), _NAMED["weights"], _WORKING, _CACHE)
_KINDS = {
    "full": "full attention",
    "sliding": "sliding window",
    "latent": "latent (MLA)",
    "cross": "cross attention",
    "state": "recurrent state",
}
_LENGTHS = ((MIB, "M"), (KIB, "K"), (1, ""))
_STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_PYTHON_ARGUMENT = re.compile(f"(?:{_STRING}|[^,(])+[,(]?")
_PLACEHOLDER = re.compile(r"(?: serve | -m |\(')MODEL\b")
_LEGEND_CELL = 23
_NARROWEST_BAR = 8
_WIDE = 70


def _lines(lines: Iterable[Text]) -> Text:
    return Text("\n").join(lines)


def job_line(report: KvCacheReport) -> Text:
    request = report.request
    return Text.assemble(
        (report.engine, "bold"),
        ", ",
        (str(request.kv_dtype), "bold"),
        f" cache; {counted(request.batch_size, 'user')} x {request.seq_len:,} tokens",
        f"; {request.quant} weights" if request.quant else "",
    )


def model_line(report: KvCacheReport) -> Text:
    request, parts = report.request, [report.architecture]
    if report.weight_bytes:
        parts.append(f"{format_size(report.weight_bytes)} of weights")
    if request.gpus > 1:
        parts.append(f"on {request.gpus} GPUs, with figures for each")
    return Text(", ".join(parts))


def headline(report: KvCacheReport, look: Look) -> Text:
    """With the range beneath it."""
    if not report.layout:
        return Text.assemble((" NO CACHE ", "bold reverse"), " an encoder keeps none")
    if report.verdict is None or report.headroom_bytes is None:
        size = (format_size(report.kv_cache_bytes), "bold")
        each = " a GPU" * (report.request.gpus > 1)
        first = Text.assemble((" KV CACHE ", "bold reverse"), " ", size, each)
        if report.total_bytes:
            first.append(f", of {format_size(report.total_bytes)} in all")
    else:
        total = report.total_bytes
        assert total is not None
        first = verdict_line(report.verdict, total, report.headroom_bytes, look)
    low = format_size(report.total_low_bytes or report.kv_cache_low_bytes)
    high = format_size(report.total_high_bytes or report.kv_cache_high_bytes)
    words = f"Range {low} to {high}" if low != high else "The cache alone"
    return _lines([first, Text(f"{words}, by {report.method}", "dim")])


def _limit(report: KvCacheReport) -> tuple[int, str] | None:
    if not (report.gpu and report.capacity_bytes):
        return None
    share, gpus = report.request.gpu_memory_utilization, report.request.gpus
    name = f"each of {gpus} {report.gpu.name}" if gpus > 1 else report.gpu.name
    portion = f"at {share:.0%}" if share else room_word(report.gpu)
    return report.capacity_bytes, f"{name}: {format_size(report.capacity_bytes)} {portion}"


def card(report: KvCacheReport, width: int, look: Look) -> Text | None:
    """The parts, a whisker to the top of the range, the card beneath, and a legend."""
    parts, high = report.breakdown, report.total_high_bytes
    if parts is None or high is None:
        return None
    lines = [against_card(parts, _PARTS, high, _limit(report), width, look)]
    cells = [
        Text.assemble(
            look.swatch(part),
            f" {part.label} ",
            (format_size(part.of(parts)).rjust(_LEGEND_CELL - 3 - len(part.label)), "bold"),
        )
        for part in sorted(_PARTS, key=lambda part: -part.of(parts))
    ]
    columns = next((n for n in (4, 2) if n * (_LEGEND_CELL + 2) - 2 <= width), 1)
    gap, rows = " " * (3 if columns * (_LEGEND_CELL + 3) - 3 <= width else 2), len(cells) // columns
    return _lines(lines + [Text(gap).join(cells[row::rows]) for row in range(rows)])


def limits(report: KvCacheReport) -> Text | None:
    """The most that fits, each way."""
    users, longest, request = report.max_users, report.max_seq_len, report.request
    if users is None or longest is None:
        return None
    if not any(point.max_users_tight for point in report.sweep) and not longest:
        return Text(f"Not one user fits, even at {report.sweep[0].seq_len:,} tokens")
    tokens, asked = f"{request.seq_len:,} tokens", counted(request.batch_size, "user")
    first = Text.assemble("Up to ", (counted(users, "user"), "bold"), f" at {tokens}")
    if report.max_users_limit == "engine":
        first.append(" (engine's limit)", "dim")
    elif (perhaps := report.max_users_tight or 0) > users:
        first.append(f" ({perhaps:,} may fit)", "dim")
    second = Text.assemble("Up to ", (f"{longest:,} tokens", "bold"), f" for {asked}")
    if report.max_seq_len_limit == "model":
        second.append(" (model's limit)", "dim")
    return _lines(
        [
            first if users else Text(f"No user is sure to fit at {tokens}"),
            second if longest else Text(f"No context is sure to fit for {asked}"),
        ]
    )


def _length(tokens: int) -> str:
    unit, name = next((unit, name) for unit, name in _LENGTHS if tokens % unit == 0)
    return f"{tokens // unit:,}{name}"


def _sweep_bar(point: ContextPoint, scale: float, edge: int, width: int, look: Look) -> Text:
    """`edge` is the cell that marks the card's end, if that is within `width`."""
    if point.breakdown:
        shown, left = {}, (width + 1) * scale  # a job may be a million cards long
        for part in _PARTS:
            shown[f"{part.key}_bytes"] = size = int(min(part.of(point.breakdown), left))
            left -= size
        bar = stack(ServingBreakdown(**shown), _PARTS, scale, look)
    else:
        bar = stack(point, [_CACHE], scale, look)
    bar.plain = bar.plain.replace("█", "▇")  # so that rows stand apart
    if edge >= width:
        return Text.assemble(bar[:width], " " * (width - len(bar)))
    over, inside = look.sign("╌", "!") * max(len(bar) - edge, point.verdict == "no"), bar[:edge]
    if len(over) >= width - edge:
        over = over[: width - edge - 2] + look.sign("▸", ">")
    spare = look.sign("·", ".") * (edge - len(inside)) + look.sign("│", "|")
    return Text.assemble(inside, (spare, "dim"), (over.ljust(width - edge - 1), BAD))


def _nearest(points: Sequence[ContextPoint], asked: int | None, count: int) -> list[ContextPoint]:
    """The length asked for and the longer ones come first."""
    at = next(index for index, point in enumerate(points) if point.seq_len == asked)
    start = max(min(at - (count > 3), len(points) - count), 0)
    return list(points[start : start + count])


def sweep(report: KvCacheReport, width: int, rows: int, look: Look) -> Text | None:
    """A bar for each of at most `rows` lengths, against the card, under a line of titles."""
    if not report.sweep:
        return None
    asked, capacity = report.request.seq_len, report.capacity_bytes
    points = _nearest(report.sweep, asked, max(rows, 1))
    columns = {"Cache": [Text(format_size(point.kv_cache_bytes)) for point in points]}
    if report.total_bytes:
        columns = columns if width >= _WIDE else {}
        columns["Total"] = [Text(format_size(point.total_bytes)) for point in points]
    if capacity:
        verdicts = [point.verdict or "no" for point in points]
        columns[""] = [Text(word.ljust(5), VERDICTS[word][2]) for word in verdicts]
        most = [Text(f"{point.max_users or 0:,}") for point in points]
        columns["Most users" if width >= _WIDE else "Users"] = most
    widths = [max(len(title), *map(len, cells)) for title, cells in columns.items()]
    labels = [_length(point.seq_len) for point in points]
    margin = max(map(len, labels)) + 2
    gap = 2 if width >= _WIDE else 1
    room = max(width - margin - sum(widths) - gap * len(widths), _NARROWEST_BAR)
    largest = max(point.total_bytes or point.kv_cache_bytes for point in points)
    edge = room - max(room // 6, 3) if capacity else room
    scale = max(capacity or largest, 1) / edge
    title = f"Context, for {counted(report.request.batch_size, 'user')}"
    title = title if len(title) <= margin + room else "Context"
    titles = "".join(name.rjust(size + gap) for name, size in zip(columns, widths, strict=True))
    lines = [Text.assemble((title.ljust(margin + room), "bold"), (titles, "dim"))]
    for row, (point, label) in enumerate(zip(points, labels, strict=True)):
        chosen = point.seq_len == asked
        mark = look.sign("▸", ">") if chosen else " "
        line = Text.assemble((mark + label.rjust(margin - 2), "bold" if chosen else "dim"), " ")
        line.append(_sweep_bar(point, scale, edge, room, look))
        for cells, size in zip(columns.values(), widths, strict=True):
            cell = Text.assemble(" " * (size + gap - len(cells[row])), cells[row])
            cell.stylize("bold" if chosen else "")
            line.append(cell)
        lines.append(line)
    return _lines(lines)


def _part_words(part: CachePart) -> str:
    room = f", {part.tokens:,} tokens a user" if part.tokens is not None else ""
    layers = f"{counted(part.layers, 'layer')} of {_KINDS[part.kind]}"
    return f"{format_size(part.size_bytes)} in {layers}{room}."


def _facts(report: KvCacheReport) -> Table:
    words = [*map(_part_words, report.layout)]
    if report.bytes_per_token:
        words.append(
            f"Each further token of a long context: {format_size(report.bytes_per_token)}."
        )
    if report.request.gpus > 1:
        words.append(f"On all GPUs together: {format_size(report.kv_cache_all_gpus_bytes)}.")
    return pairs([("Cache:", "\n".join(words)), ("Range:", report.range_basis)])


def alerts(report: KvCacheReport) -> list[tuple[Text, str]]:
    """Warnings first."""
    notices = sorted(report.notices, key=lambda notice: notice.severity != "warning")
    return [(notice_label(notice), notice.message) for notice in notices]


def _chunks(word: str, quote: Callable[[str], str], width: int) -> list[str]:
    """`word` as quoted pieces of at most `width` cells."""
    pieces = [""]
    for char in word:
        if pieces[-1] and cell_len(quote(pieces[-1] + char)) > width:
            pieces.append("")
        pieces[-1] += char
    return [*map(quote, pieces)]


def shell_lines(command: str, width: int) -> list[str]:
    first, *words = shlex.split(command)
    options = [[first]]
    for word in words:
        options += [[]] * word.startswith("-")
        options[-1] = [*options[-1], word]
    lines = [""]
    for option in options:
        if lines[-1] and cell_len(f"{lines[-1]} {shlex.join(option)} \\") > width:
            lines[-1:] = [lines[-1] + " \\", " "]
        for word in option:
            lines[-1] += " " * bool(lines[-1])
            head, *rest = _chunks(word, shlex.quote, width - cell_len(lines[-1]) - 2)
            lines[-1] += head
            for piece in rest:
                lines[-1:] = [lines[-1] + "\\", piece]
    return lines


def _python_lines(statement: str, width: int) -> list[str]:
    lines: list[str] = []
    for piece in _PYTHON_ARGUMENT.findall(statement):
        pieces = [piece]
        if cell_len(piece) > width - 4 and (named := re.fullmatch(f"({_STRING}),", piece)):
            pieces = _chunks(ast.literal_eval(named[1]), repr, width - 5)
            pieces[-1] += ","
        for part in pieces:
            if lines and cell_len(lines[-1] + part) <= width and len(pieces) == 1:
                lines[-1] += part
            else:
                lines.append("    " * bool(lines) + part.lstrip())
    return lines


def pasteable(report: KvCacheReport, width: int) -> Text:
    """Broken where the shell or Python allows it, so that it can be copied from the screen."""
    broken = _python_lines if report.engine == "transformers" else shell_lines
    statements = (report.engine_flags or "").splitlines()
    return Text("\n".join(line for statement in statements for line in broken(statement, width)))


def explanation(report: KvCacheReport, width: int) -> Group:
    """All that follows the sweep."""
    sections: list[RenderableType] = [pairs(alerts(report))] * bool(report.notices)
    if report.layout:
        blank = " (fill in MODEL)" * bool(_PLACEHOLDER.search(report.engine_flags or ""))
        assumed = pairs(("-", assumption) for assumption in report.assumptions)
        sections += [
            Group(Text.assemble(("To run it", "bold"), (blank, "dim")), pasteable(report, width)),
            _facts(report),
            Group(Text("Assumptions", "bold"), assumed),
        ]
    return spaced(sections)


def whole(report: KvCacheReport, width: int, look: Look, *, details: bool = False) -> Group:
    title = [model_line(report), *[job_line(report)] * bool(report.layout)]
    return spaced(
        [
            Group(*title, headline(report, look)),
            card(report, width, look),
            limits(report),
            sweep(report, width, len(report.sweep), look),
            explanation(report, width),
        ]
    )
