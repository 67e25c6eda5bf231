"""Rows from every source, once each, and their summary."""

import statistics
from collections import Counter, defaultdict
from pathlib import Path

from ..core.paths import typed_path
from ..core.text import clean
from ..schema.common import Notice
from ..schema.learning import DatasetReport, DatasetRequest, Row, RuleSummary
from ..store import history
from . import files, pairs
from .rows import device_key, distinct, from_history


def _from_file(name: str) -> tuple[list[Row], list[Notice]]:
    path = Path(typed_path(name))
    document = files.read_json(path, "bad-dataset", files.HINT)
    if isinstance(document, dict) and document.get("format") == files.FORMAT:
        return files.dataset_rows(document, path), []
    return pairs.pair_rows(document, path)


def _groups(rows: list[Row]) -> tuple[RuleSummary, ...]:
    groups = defaultdict(list)
    for row in rows:
        groups[device_key(row.device or ""), row.rules].append(row)
    summaries = []
    for (_, rules), group in sorted(groups.items(), key=lambda pair: (pair[0][0], -len(pair[1]))):
        ratios = [row.ratio for row in group if row.ratio is not None]
        summary = RuleSummary(
            rules=rules,
            device=group[0].device and clean(group[0].device),
            rows=len(group),
            workloads=len({row.workload for row in group}),
            ratio=statistics.median(ratios) if ratios else None,
        )
        summaries.append(summary)
    return tuple(summaries)


def collect(request: DatasetRequest) -> DatasetReport:
    found: list[Row] = []
    notices: list[Notice] = []
    if request.history or (request.history is None and not request.files):
        entries, said = history.entries(results=False)
        found, left = from_history(entries, demos=request.demos)
        notices = [*said, *left]
    for name in request.files:
        more, remarks = _from_file(name)
        found += more
        notices += remarks
    rows = distinct(found)
    return DatasetReport(
        rows=tuple(rows),
        workloads=len({row.workload for row in rows}),
        duplicates=len(found) - len(rows),
        single_samples=sum(row.single_sample for row in rows),
        labels=dict(Counter[str](row.label for row in rows).most_common()),
        sources=dict(Counter[str](row.source for row in rows).most_common()),
        groups=_groups(rows),
        notices=tuple(notices),
    )
