"""gpuboost's pairs files as rows. None of their text is kept but a device's name."""

import re
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean, counted
from ..measuring import results
from ..schema.common import Notice
from ..schema.learning import Row
from ..schema.measuring import Measurement
from .features import digest
from .files import HINT
from .rows import NAME, device_key, identity, is_speed, note, numbers, samples, sane

MOST_PAIRS = 5000
_MOST_NAMED = 10
_EDIT = "optimization_"
_NO_NAME = re.compile(r"auto|none|null|unknown|gpu|cuda\d*|")
_DEVICE = re.compile(r"[\w ()+-]{1,100}")
# A feature that gives the answer away would make any model look good.
_ANSWER = re.compile(
    r"(.*_)?(after|optimized|delta|speedup|ratio|label|verdict|improved|regressed)(_.*)?"
)


class _Pair(msgspec.Struct):
    baseline_json_path: str
    optimized_json_path: str
    row_id: str | int | None = None
    workload_name: str | None = None
    hardware: dict[str, Any] | None = None
    features: dict[str, Any] | None = None


def _unusable(why: str) -> InputError:
    return InputError("bad-pair", why, HINT)


def _named(device: object) -> str | None:
    if isinstance(device, str) and _DEVICE.fullmatch(device):
        return None if _NO_NAME.fullmatch(device_key(device)) else device
    return None


def _device(pair: _Pair, before: results.Saved, after: results.Saved) -> str | None:
    """Where the results say that they ran counts for more than the machine's GPU."""
    said = [saved.device for saved in (before, after) if saved.device]
    named = [name for name in map(_named, said) if name]
    if len(set(map(device_key, named))) > 1 or ("cpu" in said and set(said) != {"cpu"}):
        raise _unusable(f"It ran on two devices: {said[0][:60]} and {said[1][:60]}.")
    return named[0] if named else _named((pair.hardware or {}).get("gpu_name"))


def _speed(before: results.Saved, after: results.Saved) -> Measurement:
    """The middle one of several, with a verdict only if they all agree."""
    speeds = [
        each
        for each in results.compare_series(before.series, after.series).measurements
        if is_speed(each.metric, each.unit) and each.higher_is_better is not None
        if sane(each.ratio)
    ]
    if not speeds:
        raise _unusable("Its results have no time or rate in common.")
    middle = sorted(speeds, key=lambda each: each.ratio or 0)[(len(speeds) - 1) // 2]
    agreed = len({each.verdict for each in speeds}) == 1
    return middle if agreed else msgspec.structs.replace(middle, verdict="cannot-tell")


def _row(item: Any, folder: Path) -> tuple[Row, int]:
    """With the number of its features that were dropped."""
    try:
        pair = msgspec.convert(item, _Pair)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise _unusable(f"{str(error)[:200]}.") from None
    paths = [p.replace("\\", "/") for p in (pair.baseline_json_path, pair.optimized_json_path)]
    if not all(paths):
        raise _unusable("A path is empty.")
    before, after = (results.read(folder / typed_path(path, folder=str(folder))) for path in paths)
    device, measured, given = _device(pair, before, after), _speed(before, after), pair.features
    kept = {n: v for n, v in numbers(given or {}).items() if not _ANSWER.fullmatch(n)}
    edits = [f"gpuboost:{n.removeprefix(_EDIT)}" for n in kept if n.startswith(_EDIT) and kept[n]]
    rules = tuple(filter(NAME.fullmatch, edits)) or ("gpuboost:unnamed",)
    workload = digest("gpuboost", str(pair.workload_name or pair.row_id or paths[0]))
    row = Row(
        id=identity(workload, rules, device, samples(measured)),
        source="gpuboost",
        workload=workload,
        device=device,
        rules=rules,
        features={name: value for name, value in kept.items() if not name.startswith(_EDIT)},
        label=measured.verdict,
        ratio=measured.ratio,
        ratio_low=sane(measured.ratio_low),
        ratio_high=sane(measured.ratio_high),
        single_sample=measured.single_sample,
    )
    return row, len(given or {}) - len(kept)


def pair_rows(document: Any, path: Path) -> tuple[list[Row], list[Notice]]:
    """A pair that cannot be used is named in a warning, or in an error if none can be."""
    items = document.get("pairs") if isinstance(document, dict) else document
    if not isinstance(items, list):
        raise InputError("bad-dataset", f"{path} is neither a dataset nor a pairs file.", HINT)
    if not 0 < len(items) <= MOST_PAIRS:
        message = f"{path} lists {len(items):,} pairs, where 1 to {MOST_PAIRS:,} are read."
        raise InputError("bad-dataset", message, HINT)
    rows, dropped, problems = [], 0, []
    for number, item in enumerate(items, 1):
        try:
            row, lost = _row(item, path.parent)
        except (InputError, RuntimeError) as error:  # a `~name` that is no user's
            problems.append(f"Pair {number}: {getattr(error, 'message', error)}")
        else:
            rows.append(row)
            dropped += lost
    if not rows:
        message = f"No pair in {path} can be used. {' '.join(problems[:3])}"
        raise InputError("bad-pairs", message, "Paths count from the pairs file's folder.")
    said = [f"Left out of {path}: {problem}" for problem in problems[:_MOST_NAMED]]
    if more := len(problems) - len(said):
        said.append(f"Also left out of {path}: {counted(more, 'pair')}.")
    notices = [Notice(code="pair-left-out", severity="warning", message=clean(s)) for s in said]
    if dropped:
        words = f"Dropped from {path}: {counted(dropped, 'feature')} holding text or the outcome."
        notices.append(note("features-dropped", clean(words)))
    if unknown := sum(row.device is None for row in rows):
        words = f"The device of {counted(unknown, 'pair')} in {path} is not named."
        notices.append(note("device-unknown", clean(f"{words} No model will learn from them.")))
    return rows, notices
