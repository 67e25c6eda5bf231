"""Saved results: listing, showing, comparing, exporting and deleting them."""

import datetime
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from ..core.errors import InputError
from ..core.files import write_atomically, write_new
from ..core.paths import typed_path
from ..measuring.conditions import doubts, withheld
from ..measuring.results import compare_series
from ..schema.common import Notice
from ..schema.history import (
    Deleted,
    Entry,
    Exported,
    HistoryComparison,
    HistoryFilter,
    HistoryList,
    Listed,
    ShownEntry,
)
from ..schema.measuring import DRIFT, TOLERANCE
from ..store import history, history_export, history_file

_EVERYTHING = HistoryFilter()
_HOURS = {"h": 1, "d": 24, "w": 168}
_SEE_LIST = "`gpuplan history list` shows what is saved."


def _listed(entry: Entry) -> Listed:
    return Listed(**{name: getattr(entry, name) for name in Listed.__struct_fields__})


def _moment(since: str) -> datetime.datetime:
    try:
        if age := re.fullmatch(r"(\d{1,5}) ?([hdw])", since.strip().lower()):
            hours = int(age[1]) * _HOURS[age[2]]
            return datetime.datetime.now(datetime.UTC) - datetime.timedelta(hours=hours)
        return datetime.datetime.fromisoformat(since.strip().upper()).astimezone(datetime.UTC)
    except (ValueError, OverflowError, OSError):
        message = f"'{since[:40]}' is neither a date nor an age."
        raise InputError("bad-date", message, "Try 2026-03-01, 12h, 7d or 2w.") from None


def matches(entry: Entry | Listed, search: str) -> bool:
    """Each word is the entry's id, or is in its kind, title, summary or device."""
    line = f"{entry.kind} {entry.title} {entry.summary} {entry.device or ''}".casefold()
    words = search.casefold().split()
    return all(word in line or word.removeprefix("#") == str(entry.id) for word in words)


def _squeezed(name: str | None) -> str:
    return re.sub(r"[\s_-]", "", name or "").casefold()


def _chosen(entries: Sequence[Entry], only: HistoryFilter) -> list[Entry]:
    since = None if only.since is None else _moment(only.since)
    return [
        entry
        for entry in entries
        if only.kind in (None, entry.kind)
        and _squeezed(only.device) in _squeezed(entry.device)
        and matches(entry, only.search or "")
        and (since is None or datetime.datetime.fromisoformat(entry.created_at) >= since)
    ]


def _require(ids: Collection[int], there: Collection[int], notices: Sequence[Notice]) -> None:
    """The notices go in the error, since they may be the only word of a damaged file."""
    if missing := sorted({*ids} - {*there}):
        said = [notice.message for notice in notices]
        if any(notice.code == "history-entry-unreadable" for notice in notices):
            raise InputError("history-entry-unreadable", " ".join(said), _SEE_LIST)
        said.append(f"The history has no entry {', '.join(map(str, missing[:20]))}.")
        raise InputError("unknown-entry", " ".join(said), _SEE_LIST)


def _find(
    ids: Collection[int], *, readonly: bool = False
) -> tuple[dict[int, Entry], tuple[Notice, ...]]:
    entries, notices = history.entries(ids=ids, readonly=readonly)
    found = {entry.id: entry for entry in entries}
    _require(ids, found, notices)
    return found, notices


def list_history(
    only: HistoryFilter = _EVERYTHING, *, limit: int | None = None, readonly: bool = False
) -> HistoryList:
    """With `readonly`, here and below, a damaged history is an error and is not set aside."""
    if limit is not None and limit < 1:
        raise InputError("bad-limit", f"The limit is {limit}.", "Give 1 or more.")
    _chosen((), only)  # A bad filter is refused first, so that it cannot swallow a notice.
    entries, notices = history.entries(results=False, readonly=readonly)
    chosen = _chosen(entries, only)
    return HistoryList(
        entries=tuple(map(_listed, chosen[::-1][:limit])),
        matching=len(chosen),
        total=len(entries),
        path=str(history_file.path()),
        notices=notices,
    )


def show_history(entry_id: int, *, readonly: bool = False) -> ShownEntry:
    found, notices = _find([entry_id], readonly=readonly)
    return ShownEntry(**msgspec.structs.asdict(found[entry_id]), notices=notices)


def _differences(before: Entry, after: Entry) -> list[Notice]:
    said = {}
    if before.device is None or after.device is None:
        said["device-unknown"] = "It is not known whether both ran on the same device."
    elif _squeezed(before.device) != _squeezed(after.device):
        said["devices-differ"] = (
            f"Entry {before.id} ran on {before.device} and entry {after.id} on {after.device}, "
            "so this compares the devices too."
        )
    if before.kind != after.kind:
        said["kinds-differ"] = f"The entries are of two kinds: {before.kind} and {after.kind}."
    elif before.outcome and after.outcome and before.outcome.workload != after.outcome.workload:
        said["workloads-differ"] = "The entries measured different workloads."
    elif before.kind != "benchmark" and before.title != after.title:
        said["titles-differ"] = "The titles differ: check that both measured the same work."
    found = [Notice(code=code, severity="warning", message=text) for code, text in said.items()]
    found += doubts([before.result], [after.result], (f"entry {before.id}", f"entry {after.id}"))
    if {before.kind, after.kind} & {"comparison", "apply", "demo"}:
        message = "An entry that is itself a before-and-after stands for its after side."
        found.append(Notice(code="after-sides", severity="note", message=message))
    return found


def compare_history(
    before_id: int,
    after_id: int,
    *,
    tolerance: float = TOLERANCE,
    drift: float = DRIFT,
    readonly: bool = False,
) -> HistoryComparison:
    """Compares the series that both entries have."""
    if before_id == after_id:
        message = f"Both sides are entry {before_id}."
        raise InputError("same-entry", message, "Name two different entries.")
    found, notices = _find([before_id, after_id], readonly=readonly)
    before, after = found[before_id], found[after_id]
    for entry in (before, after):
        if not any(series.samples for series in entry.series):
            message = f"Entry {entry.id} holds no samples to compare."
            raise InputError("no-samples", message, f"See `gpuplan history show {entry.id}`.")
    report = compare_series(before.series, after.series, tolerance=tolerance, drift=drift)
    same = before.device if _squeezed(before.device) == _squeezed(after.device) else None
    own: dict[str, Any] = {
        "device": None if same == "cpu" else same,
        "notices": (*notices, *_differences(before, after), *report.notices),
    }
    report = withheld(msgspec.structs.replace(report, **own))
    return HistoryComparison(
        **msgspec.structs.asdict(report), before=_listed(before), after=_listed(after)
    )


def _write(file: str, data: bytes, force: bool) -> Path:
    target = Path(typed_path(file, new=True)).absolute()
    try:
        real, ours = target.resolve(), history_file.path()
        if real == ours.resolve() or (
            real.parent == ours.parent.resolve() and "sqlite3" in real.suffix.lower()
        ):
            raise InputError("unwritable", f"{target} is the history's own.", "Type another name.")
        if not os.path.lexists(target):
            return write_new(target, data)
        if not real.is_file():
            raise InputError("unwritable", f"{target} is not a file.", "Type another name.")
        if not force:
            message = f"{target} exists, and was left as it is."
            raise InputError("file-exists", message, "Type another name, or add --force.")
        write_atomically(real, data)
    except (OSError, ValueError, RuntimeError) as error:
        message = f"{target} could not be written: {getattr(error, 'strerror', error)}."
        raise InputError("unwritable", message, "Type another name.") from error
    return target


def export_history(
    file: str | None = None,
    *,
    ids: Collection[int] = (),
    only: HistoryFilter = _EVERYTHING,
    format: Literal["json", "csv"] | None = None,
    full: bool = False,
    force: bool = False,
) -> Exported:
    """Oldest first. The format follows the file's name unless it is given."""
    if file and file[0] == file[-1] and file[0] in "\"'":
        file = file[1:-1]
    format = format or ("csv" if file and file.lower().endswith(".csv") else "json")
    _chosen((), only)
    entries, notices = history.entries(ids=ids or None, results=full or format == "json")
    _require(ids, [entry.id for entry in entries], notices)
    if not (chosen := _chosen(entries, only)):
        why = "No entry matches" if entries else "The history is empty"
        said = [*(notice.message for notice in notices), f"{why}, so nothing was exported."]
        raise InputError("nothing-to-export", " ".join(said), _SEE_LIST)
    text = (history_export.as_csv if format == "csv" else history_export.as_json)(chosen, full)
    return Exported(
        format=format,
        ids=tuple(entry.id for entry in chosen),
        full=full,
        holds=history_export.holds(format, full),
        path=None if file is None else str(_write(file, text.encode(), force)),
        text=text if file is None else None,
        notices=notices,
    )


def delete_history(ids: Collection[int]) -> Deleted:
    """Deletes none unless all are there. An entry that cannot be read can be deleted."""
    there, notices = history.numbers()
    _require(ids, there, notices)
    gone, later = history.delete(ids)
    return Deleted(deleted=tuple(gone), notices=notices + later)
