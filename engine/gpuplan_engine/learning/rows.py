"""Outcomes as rows: which measurements are speeds, and which devices are the same."""

import math
import re
from collections.abc import Iterable, Mapping

from ..core.text import counted
from ..schema.common import Notice
from ..schema.history import Entry
from ..schema.learning import Row
from ..schema.measuring import Measurement
from .features import digest

MOST_FEATURES = 64
NAME = re.compile(r"[a-z][a-z0-9_:-]{0,59}")
_RATES = frozenset("throughput speed fps qps tps flops gflops tflops".split())
_TIMES = frozenset("time runtime latency duration elapsed s ms us sec secs second seconds".split())
_BRANDS = re.compile(r"^((nvidia|geforce|tesla)\s+)+")


def note(code: str, message: str) -> Notice:
    return Notice(code=code, severity="note", message=message)


def device_key(name: str) -> str:
    """One spelling for `NVIDIA GeForce RTX 4090` and `rtx-4090`."""
    return re.sub(r"[\W_]", "", _BRANDS.sub("", name.strip().lower()))


def is_speed(metric: str, unit: str | None) -> bool:
    """A better loss, accuracy or memory figure is no speed-up."""
    words = set(re.findall(r"[a-z]+", f"{metric} {unit or ''}".lower()))
    return bool(words & (_RATES | _TIMES))


def numbers(features: Mapping[str, object]) -> dict[str, float]:
    """Only numbers and flags under plain names, since any text could be a path or code."""
    kept = [
        (name, float(value))
        for name, value in sorted(features.items())
        if NAME.fullmatch(name) and isinstance(value, int | float) and abs(value) <= 1e15
    ]
    return dict(kept[:MOST_FEATURES])


def sane(ratio: float | None) -> float | None:
    return ratio if ratio is not None and math.isfinite(ratio) and 1e-6 <= ratio <= 1e6 else None


def identity(workload: str, rules: Iterable[str], device: str | None, run: str) -> str:
    return digest(workload, *rules, device_key(device or ""), run)


def samples(measured: Measurement) -> str:
    return f"{measured.before.samples} {measured.after.samples}"


def from_history(entries: Iterable[Entry], *, demos: bool) -> tuple[list[Row], list[Notice]]:
    rows, hidden, other = [], 0, 0
    for entry in entries:
        if (outcome := entry.outcome) is None:
            continue
        measured = outcome.measurement
        if entry.kind == "demo" and not demos:
            hidden += 1
            continue
        if measured and not (is_speed(measured.metric, measured.unit) and sane(measured.ratio)):
            other += 1
            continue
        rules, workload = tuple(sorted(set(outcome.rules))), outcome.workload
        if not re.fullmatch("[0-9a-f]{16}", workload):
            workload = digest(workload)
        run = samples(measured) if measured else entry.created_at
        rows.append(
            Row(
                id=identity(workload, rules, entry.device, run),
                source="demo" if entry.kind == "demo" else "history",
                workload=workload,
                device=entry.device and entry.device[:100],
                rules=rules,
                features=numbers(outcome.features),
                label=measured.verdict if measured else "failed",
                ratio=measured.ratio if measured else None,
                ratio_low=sane(measured.ratio_low) if measured else None,
                ratio_high=sane(measured.ratio_high) if measured else None,
                single_sample=bool(measured and measured.single_sample),
            )
        )
    notices = []
    if hidden:
        words = f"Left out: {counted(hidden, 'demo run')}. --demos takes them in."
        notices.append(note("demos-left-out", words))
    if other:
        words = f"Left out: {counted(other, 'run')} with no ratio of times or of rates."
        notices.append(note("not-a-speed", words))
    return rows, notices


def distinct(rows: Iterable[Row]) -> list[Row]:
    """In the order of their ids, so that nothing depends on the order of collection."""
    found: dict[str, Row] = {}
    for row in rows:
        found.setdefault(row.id, row)
    return [found[key] for key in sorted(found)]
