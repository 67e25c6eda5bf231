"""The series in a saved result: ours, and gpuboost's three shapes."""

import math
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.reading import Fault, parse_json, read_limited, unreadable
from ..core.text import clean
from ..core.units import MIB
from ..schema.common import Notice
from ..schema.measuring import Measurement, Series, conditions_of
from .conditions import Conditions
from .metrics import direction

LARGEST_BYTES = 32 * MIB
MOST_FILES = 200
_LARGEST_NUMBER = 1e300
_OURS = re.compile(r"gpuplan\.(benchmark|compare|history[\w.-]*)/(\d{1,9})")
_CARDS = ("gpuplan.card/", "vramcard@")
# gpuboost names a workload's result after its variant.
_VARIANT = re.compile(r":(baseline|optimized)$")
_HINT = "Name what `gpuplan benchmark --json`, `history export` or gpuboost wrote."


@dataclass(frozen=True)
class Saved:
    """`device` is a GPU's name, `cpu`, or None if the file does not say."""

    series: tuple[Series, ...]
    notices: tuple[Notice, ...] = ()
    device: str | None = None
    conditions: tuple[Conditions, ...] = ()


def _bad(path: Path, why: str) -> InputError:
    return InputError("bad-result", f"{path} {why}", _HINT)


def _json(path: Path) -> Any:
    try:
        if not path.is_file():
            raise InputError("no-such-result", f"{path} is no file.", _HINT)
        return parse_json(read_limited(path, LARGEST_BYTES))
    except OSError as error:
        raise unreadable(path, error) from error
    except Fault as fault:
        raise _bad(path, f"{fault}.") from None


def _looks_like_one(data: Any) -> bool:
    if not isinstance(data, dict):
        return False
    if isinstance(schema := data.get("schema"), str):
        return bool(_OURS.fullmatch(schema))
    return isinstance(data.get("results"), list) or isinstance(data.get("benchmark"), dict)


def kind_of(path: str | Path) -> Literal["result", "card"] | None:
    """What a file means to be, sound or not. None for anything else."""
    try:
        data = _json(Path(typed_path(path)))
    except (InputError, ValueError):
        return None
    if _looks_like_one(data):
        return "result"
    schema = data.get("schema") if isinstance(data, dict) else None
    return "card" if isinstance(schema, str) and schema.startswith(_CARDS) else None


class _Metric(msgspec.Struct):
    name: str
    value: Any = None
    unit: str | None = None


class _Result(msgspec.Struct):
    name: str = ""
    status: str = "ok"
    metrics: list[_Metric] = []


class _Suite(msgspec.Struct):
    results: list[_Result]
    gpu_name: str | None = None
    cuda_available: bool | None = None
    metadata: dict[str, Any] | None = None

    def device(self) -> str | None:
        about = self.metadata or {}
        used = about.get("actual_device") or about.get("device")
        if used == "cpu" or about.get("cuda_available", self.cuda_available) is False:
            return "cpu"
        name = self.gpu_name or about.get("gpu_name") or used
        return name if isinstance(name, str) and name != "auto" else None


def _gpuboost(data: dict[str, Any], path: Path) -> Saved:
    suite = msgspec.convert(data.get("benchmark", data), _Suite)
    series, seen = [], Counter[str]()
    lone = len(suite.results) == 1
    for result in (result for result in suite.results if result.status.lower() == "ok"):
        prefix = "" if lone or not result.name else f"{_VARIANT.sub('', result.name)}: "
        for metric in result.metrics:
            if type(metric.value) in (int, float):
                name = prefix + metric.name
                seen[name] += 1
                name += f" ({seen[name]})" * (seen[name] > 1)
                higher = direction(metric.name, metric.unit)
                value = float(metric.value) if abs(metric.value) <= _LARGEST_NUMBER else math.inf
                series.append(
                    Series(name=name, unit=metric.unit, higher_is_better=higher, samples=(value,))
                )
    notices = []
    if left := [result for result in suite.results if result.status.lower() != "ok"]:
        names = ", ".join(f"{result.name[:40]} ({result.status[:20]})" for result in left[:8])
        notices.append(_warning("results-left-out", f"{path} has no figures for {names}."))
    return Saved(tuple(series), tuple(notices), suite.device())


def series_of(found: Measurement) -> Series:
    """What a comparison leaves to compare with later: its `after` side."""
    return Series(
        name=found.metric,
        unit=found.unit,
        higher_is_better=found.higher_is_better,
        samples=found.after.samples,
    )


class _Ours(msgspec.Struct):
    """A command's result, or an entry of the history."""

    series: tuple[Series, ...] = ()
    measurements: tuple[Measurement, ...] = ()
    entries: tuple["_Ours", ...] = ()
    entry: "_Ours | None" = None
    device: str | dict[str, Any] | None = None
    conditions: dict[str, Any] = {}
    result: dict[str, Any] = {}


def _ours(data: dict[str, Any], path: Path) -> Saved:
    if int(data["schema"].rpartition("/")[2]) > 1:
        message = f"{path} is of a newer format, {data['schema']}."
        raise InputError("newer-format", message, "Upgrade gpuplan.")
    if data.get("ok") is False:
        raise _bad(path, "holds a command's error, and no result.")
    raw: Any = data.get("result") if "ok" in data else data
    top = msgspec.convert(raw, _Ours)
    parts = []
    for part in top.entries or (top.entry or top,):
        device = part.device.get("name") if isinstance(part.device, dict) else part.device
        series, notices = part.series, []
        if part.measurements and not series:
            series = tuple(map(series_of, part.measurements))
            message = clean(f"{path} is a comparison: its `after` side is used.")
            notices.append(Notice(code="after-side", severity="note", message=message))
        known = conditions_of(part.conditions or part.result or raw)
        device = device if isinstance(device, str) else None
        parts.append(Saved(series, tuple(notices), device, (known,)))
    return _joined(parts, path)


def _warning(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=clean(message))


def _joined(parts: list[Saved], path: Path) -> Saved:
    notices = [notice for part in parts for notice in part.notices]
    if len(parts) > 1:
        message = clean(f"The {len(parts)} results in {path} are taken as repeats of one thing.")
        notices.append(Notice(code="repeats", severity="note", message=message))
    devices = sorted({part.device for part in parts if part.device and part.series})
    if len(devices) > 1:
        notices.append(_warning("devices-differ", f"{path} mixes {' and '.join(devices[:4])}."))
    series = tuple(each for part in parts for each in part.series)
    conditions = tuple(each for part in parts if part.series for each in part.conditions)
    return Saved(series, tuple(notices), ", ".join(devices) or None, conditions)


def _file(path: Path) -> Saved:
    if not _looks_like_one(data := _json(path)):
        raise _bad(path, "is not a benchmark result.")
    try:
        saved = (_ours if isinstance(data.get("schema"), str) else _gpuboost)(data, path)
    except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
        raise _bad(path, f"is not a sound result: {str(error)[:200]}.") from None
    series, notices = [], list(saved.notices)
    for each in saved.series:
        if all(abs(sample) <= _LARGEST_NUMBER for sample in each.samples):
            unit = each.unit and clean(each.unit)
            series.append(msgspec.structs.replace(each, name=clean(each.name), unit=unit))
        else:
            message = f"{path}: {each.name[:60]} is left out, as it is not a finite number."
            notices.append(_warning("results-left-out", message))
    if not any(each.samples for each in series):
        why = "".join(f" {notice.message}" for notice in notices[:1])
        raise _bad(path, f"holds no measured figure.{why}")
    device = saved.device and clean(saved.device)
    return Saved(tuple(series), tuple(notices), device, saved.conditions)


def read(path: str | os.PathLike[str]) -> Saved:
    """A file, or a folder in which each .json file is a run. Raises `InputError`."""
    place = Path(typed_path(path))
    if not os.path.isdir(place):
        return _file(place)
    files = sorted(place.glob("*.[jJ][sS][oO][nN]"))
    if not 0 < len(files) <= MOST_FILES:
        raise _bad(place, f"holds {len(files)} .json files, where 1 to {MOST_FILES} are read.")
    return _joined([_file(file) for file in files], place)
