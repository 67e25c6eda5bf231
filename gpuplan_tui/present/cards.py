"""A saved card, a validation, a comparison and a bundle, as their commands print them."""

import shlex

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import counted
from gpuplan_engine.core.units import format_bandwidth, format_size
from gpuplan_engine.schema.cards import (
    BundleReport,
    CardGpu,
    CompareReport,
    Row,
    SaveCardReport,
    ValidateReport,
    Value,
)

from .blocks import notice_label, pairs, spaced
from .look import BAD, DOUBTFUL, GOOD, Look

Report = SaveCardReport | ValidateReport | CompareReport | BundleReport
Sections = list[RenderableType | None]
_UNITS = {"_bytes_per_second": "", "_bytes": "", "_mhz": " MHz", "_watts": " W", "_bits": " bits"}
_WORDS = {
    "h2d": "to GPU,",
    "d2h": "from GPU,",
    "d2d": "within GPU",
    **{word.lower(): word for word in "CUDA cuDNN OS WSL CPU RAM PCI ECC MIG OOM BAR1".split()},
}
_MASKED = {
    "uuid": "UUIDs",
    "serial": "serial numbers",
    "user": "user names",
    "host": "host names",
    "home": "home folders",
    "path": "Python's path",
    "ip": "IP addresses",
    "mac": "MAC addresses",
}


def _badge(word: str, colour: str, words: str, look: Look) -> Text:
    style = f"bold #ffffff on {colour}" if look.colour else "bold reverse"
    return Text.assemble((f" {word} ", style), " ", words, overflow="fold")


def _gpu(gpu: CardGpu) -> Text:
    line = Text(gpu.name or "Name unknown", "bold")
    if gpu.state != "ok":
        return Text.assemble(line, (f"  {gpu.state}", BAD))
    free, total = map(format_size, (gpu.memory_free_bytes, gpu.memory_total_bytes))
    words = f"  {free} free of {total}" + " unified" * bool(gpu.unified_memory)
    words += f" in {counted(len(gpu.instances), 'MIG instance')}" * bool(gpu.instances)
    if gpu.bandwidth and (rate := gpu.bandwidth.h2d_pinned_bytes_per_second):
        words += f"; {format_bandwidth(rate)} measured"
    return Text.assemble(line, words)


def _saved(report: SaveCardReport, look: Look) -> Sections:
    card, software, target = report.card, report.card.software, shlex.quote(report.target)
    rows: list[tuple[str, Text | str]] = [(f"GPU {gpu.index}", _gpu(gpu)) for gpu in card.gpus]
    driver = f"{software.driver_version or '-'}, CUDA {software.cuda_version or '-'}"
    no_torch = "not installed" if software.torch_installed is False else "unknown"
    rows += [
        ("Driver", driver if software.driver_works else "none that works"),
        ("torch", software.torch_version or no_torch),
        ("Host", f"{card.host.os_version}, {format_size(card.host.ram_bytes)} of RAM"),
    ]
    uses = [("Fit a job", f"gpuplan estimate MODEL --gpu {target}")] * bool(card.gpus)
    uses += [
        ("See changes", f"gpuplan compare {target}"),
        ("Share it", f"gpuplan bundle --card {target}"),
    ]
    word = "REPLACED" if report.replaced else "SAVED"
    return [_badge(word, GOOD, report.path, look), pairs(rows), pairs(uses)]


def _validation(report: ValidateReport, look: Look) -> Sections:
    word, colour = ("VALID", GOOD) if report.valid else ("INVALID", BAD)
    words = report.path + (f" ({report.schema[:40]})" if report.schema else "")
    issues = [
        (
            Text(
                f"{issue.level.capitalize()}:",
                f"bold {BAD if issue.level == 'error' else DOUBTFUL}",
            ),
            Text.assemble((f"{issue.field}  " * bool(issue.field), "bold"), issue.message),
        )
        for issue in report.issues
    ]
    return [_badge(word, colour, words, look), pairs(issues) if issues else None]


def _figure(field: str, value: Value) -> str:
    if value is None or isinstance(value, str | bool):
        return value if isinstance(value, str) else {None: "-", True: "yes", False: "no"}[value]
    if field.endswith("_per_second"):
        return f"{format_bandwidth(value)}"
    if field.endswith("_bytes"):
        return format_size(int(value))
    return f"{value:,g}" + next((unit for end, unit in _UNITS.items() if field.endswith(end)), "")


def _label(row: Row) -> str:
    if row.section == "Findings":
        return row.field
    stem = next(
        (row.field.removesuffix(end) for end in _UNITS if row.field.endswith(end)), row.field
    )
    return " ".join(_WORDS.get(word, word) for word in stem.split("_"))


def _table(rows: list[Row], width: int) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="bold")
    grid.add_column("", no_wrap=True)
    longest = max(len(_label(row)) for row in rows)
    grid.add_column("", overflow="fold", width=min(longest, width // 4) if width >= 80 else None)
    for title in ("Left", "Right"):
        grid.add_column(title, overflow="fold")
    grid.add_column("Change", justify="right", no_wrap=True)
    for before, row in zip([None, *rows], rows, strict=False):
        change = "changed" if row.changed else "?" if None in (row.left, row.right) else ""
        if row.delta:
            change = "+" * (row.delta > 0) + _figure(row.field, row.delta)
        grid.add_row(
            Text("" if before and before.section == row.section else row.section, "dim"),
            Text(_label(row)),
            Text(_figure(row.field, row.left)),
            Text(_figure(row.field, row.right), "bold" if row.changed else ""),
            Text(change, DOUBTFUL if row.changed else "dim"),
        )
    return grid


def _comparison(report: CompareReport, width: int, look: Look, details: bool) -> Sections:
    unknown = sum(None in (row.left, row.right) for row in report.rows)
    words = counted(report.total_rows - unknown, "row")
    words = f"{report.changed_rows} of {words}" if report.changed_rows else words
    word, colour = ("CHANGED", DOUBTFUL) if report.changed else ("NO CHANGE", GOOD)
    sides = [
        (side, Text.assemble(name, (f"  {when[:16].replace('T', ' ')}", "dim")))
        for side, name, when in (
            ("Left", report.left, report.left_generated_at),
            ("Right", report.right, report.right_generated_at),
        )
    ]
    rows = [row for row in report.rows if details or row.changed]
    hint = f"{counted(unknown, 'more row')} known on one side only{' (?)' * details}. " * bool(
        unknown
    )
    hint += "--details shows every row." * (not details)
    return [
        Group(_badge(word, colour, f"in {words}", look), pairs(sides)),
        _table(rows, width) if rows else None,
        Text(hint, "dim") if hint else None,
    ]


def _bundle(report: BundleReport, look: Look) -> Sections:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True)
    grid.add_column(justify="right", no_wrap=True)
    for file in report.files:
        grid.add_row(Text(file.name, "bold"), format_size(file.size_bytes), Text(file.holds, "dim"))
    found = ", ".join(f"{_MASKED[kind]} ({count:,})" for kind, count in report.masked.items())
    rows = [
        ("Masked", found or "Nothing was found to mask."),
        ("Kept", "GPU and CPU models, versions, PCI addresses and models' file names."),
    ]
    advice = Text("Nothing was sent. Read the files before you share them.", "dim")
    return [_badge("SAVED", GOOD, report.path, look), grid, pairs(rows), advice]


def whole(report: Report, width: int, look: Look, *, details: bool) -> Group:
    match report:
        case SaveCardReport():
            sections = _saved(report, look)
        case ValidateReport():
            sections = _validation(report, look)
        case CompareReport():
            sections = _comparison(report, width, look, details)
        case BundleReport():
            sections = _bundle(report, look)
    notices = [(notice_label(notice), notice.message) for notice in report.notices]
    return spaced([*sections, pairs(notices) if notices else None])
