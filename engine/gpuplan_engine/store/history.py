"""Results that the user asked to keep. Only `add` and `keep` create the file.

Everything but `keep` raises `InputError` for a history that is newer, locked or out of reach.
"""

import datetime
import sqlite3
from collections.abc import Collection
from typing import Any

import msgspec

from ..core import clock
from ..core.errors import InputError
from ..core.text import clean
from ..schema.common import Notice
from ..schema.history import Entry, Kind, NewEntry
from . import history_file

LARGEST_BYTES = 16 << 20
_LARGEST_ID = (1 << 63) - 1
_UNREADABLE = (ValueError, TypeError, OverflowError, RecursionError, msgspec.MsgspecError)


def _encodable(value: Any) -> Any:
    """A file's name may hold bytes that are no text, which JSON cannot carry."""
    if isinstance(value, str):
        return value.encode("utf-8", "backslashreplace").decode()
    if isinstance(value, dict):
        return {_encodable(key): _encodable(item) for key, item in value.items()}
    return [_encodable(item) for item in value] if isinstance(value, list | tuple) else value


def _entry(number: int, created_at: bytes, entry: bytes, result: bytes) -> Entry:
    fields = msgspec.json.decode(entry, type=dict[str, Any])
    when = datetime.datetime.fromisoformat(str(created_at, "ascii"))
    if when.tzinfo is None or not 1971 <= when.year < 3000:
        raise ValueError("its date is not valid")
    fields |= {
        "id": number,
        "created_at": when.astimezone(datetime.UTC).isoformat(),
        "result": msgspec.json.decode(result),
    }
    found = msgspec.convert(fields, Entry)
    return msgspec.structs.replace(
        found,
        title=clean(found.title),
        summary=clean(found.summary),
        device=found.device and clean(found.device),
    )


def add(entry: NewEntry) -> tuple[Entry, tuple[Notice, ...]]:
    """Raises `InputError` if it was not saved. `keep` gives a warning instead."""
    now = clock.now()
    try:
        own = {name: getattr(entry, name) for name in NewEntry.__struct_fields__}
        fields = _encodable(msgspec.to_builtins(own))
        result = msgspec.json.encode(fields.pop("result"))
        rest = msgspec.json.encode(fields)
        if len(result) + len(rest) > LARGEST_BYTES:
            raise ValueError("it is larger than 16 MiB")
        stored = _entry(0, now.encode(), rest, result)
    except _UNREADABLE as error:
        message = f"The history cannot hold this result: {error}."
        raise InputError("history-entry", message, "Keep it as a file, with --json.") from error

    def insert(db: sqlite3.Connection) -> int:
        number = db.execute(
            "INSERT INTO entries (created_at, kind, entry, result) VALUES (?, ?, ?, ?)",
            (now, entry.kind, rest.decode(), result.decode()),
        ).lastrowid
        assert number is not None
        history_file.note_id(number)
        return number

    number, notices = history_file.use("create", insert)
    return msgspec.structs.replace(stored, id=number), notices


def keep(entry: NewEntry) -> tuple[Entry | None, tuple[Notice, ...]]:
    """`add`, but a failure is None and a warning, so that the result can still be shown."""
    try:
        return add(entry)
    except InputError as error:
        message = f"The result was not saved. {error}"
        return None, (Notice(code="history-not-saved", severity="warning", message=message),)


def _usable(ids: Collection[int]) -> list[int]:
    return sorted({number for number in ids if 0 < number <= _LARGEST_ID})


def entries(
    kind: Kind | None = None,
    *,
    ids: Collection[int] | None = None,
    results: bool = True,
    readonly: bool = False,
) -> tuple[list[Entry], tuple[Notice, ...]]:
    """Oldest first. Without `results`, each `result` is empty, which is quicker.

    With `readonly`, a damaged file is an error and is not set aside.
    """
    query = (
        f"SELECT id, created_at, entry, {'result' if results else '?2'} FROM entries "
        "WHERE (?1 IS NULL OR kind = ?1) AND ?2 IS NOT NULL"
    )

    def select(db: sqlite3.Connection) -> list[Any]:
        if ids is None:
            return db.execute(f"{query} ORDER BY id", (kind, "{}")).fetchall()
        one = f"{query} AND id = ?3"
        return [row for number in _usable(ids) for row in db.execute(one, (kind, "{}", number))]

    rows, notices = history_file.use("look" if readonly else "read", select)
    found, unreadable = [], []
    for row in rows or ():
        try:
            found.append(_entry(*row))
        except _UNREADABLE:
            unreadable.append(str(row[0]))
    if unreadable:
        names = ", ".join(unreadable[:20]) + (" and more" if len(unreadable) > 20 else "")
        subject = f"Entries {names} are" if len(unreadable) > 1 else f"Entry {names} is"
        message = f"{subject} in the history but cannot be read: damaged, or from a newer gpuplan."
        notices += (Notice(code="history-entry-unreadable", severity="warning", message=message),)
    return found, notices


def numbers() -> tuple[list[int], tuple[Notice, ...]]:
    """Every id, those of unreadable entries too."""
    rows, notices = history_file.use(
        "read", lambda db: db.execute("SELECT id FROM entries ORDER BY id").fetchall()
    )
    return [row[0] for row in rows or ()], notices


def delete(ids: Collection[int]) -> tuple[list[int], tuple[Notice, ...]]:
    """Returns the ids that were there. Their text is erased from the file."""

    def remove(db: sqlite3.Connection) -> list[int]:
        query = "DELETE FROM entries WHERE id = ?"
        return [number for number in _usable(ids) if db.execute(query, (number,)).rowcount]

    gone, notices = history_file.use("change", remove)
    return gone or [], notices
