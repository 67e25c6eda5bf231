"""The history's SQLite file: opening it, its version, and setting it aside when it is damaged."""

import contextlib
import itertools
import os
import re
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypeVar

from ..core.errors import InputError
from ..core.files import write_atomically
from ..core.text import clean
from ..schema.common import Notice
from .locks import taking_turns
from .paths import data_folder

FORMAT = 1
WAIT_SECONDS = 15.0

# `look` moves nothing, `read` may set a damaged file aside, and only `create` makes a file.
Access = Literal["look", "read", "change", "create"]
_T = TypeVar("_T")

_MAGIC = b"SQLite format 3\0"
_COMPANIONS = ("-journal", "-wal", "-shm")
_COLUMNS = ["id", "created_at", "kind", "entry", "result"]
_TABLE = """CREATE TABLE entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    created_at TEXT NOT NULL,
    kind TEXT NOT NULL,
    entry TEXT NOT NULL,
    result TEXT NOT NULL
)"""


class _Damaged(Exception):
    """Its text says what is wrong with the file."""


def path() -> Path:
    return data_folder().absolute() / "history.sqlite3"


def note_id(number: int) -> None:
    """The last id is also kept beside the file, so that a new file does not use it again."""
    if number > _last_id():
        with contextlib.suppress(OSError):
            write_atomically(path().with_suffix(".last-id"), b"%d\n" % number)


def _last_id() -> int:
    try:
        with path().with_suffix(".last-id").open("rb") as file:
            return max(0, int(file.read(15)))
    except (OSError, ValueError):
        return 0


def _refuse_newer(version: int) -> None:
    if version > FORMAT:
        message = (
            f"The history, {path()}, is from a newer gpuplan (format {version}; this one reads "
            f"{FORMAT}). It was left as it is."
        )
        raise InputError("history-newer", message, "Upgrade gpuplan.")


def _check_header(file: Path) -> None:
    """Before SQLite opens it, which would play back or delete a journal."""
    with file.open("rb") as opened:
        header = opened.read(100)
    if header and not header.startswith(_MAGIC):
        raise _Damaged("it is not a database")
    _refuse_newer(int.from_bytes(header[60:64], signed=True))


def _begin(db: sqlite3.Connection, access: Access) -> bool:
    """Starts a transaction. False if the file has no table yet."""
    writing = access in ("change", "create")
    db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    _refuse_newer(version)
    if version == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchall():
        if access != "create":
            return False
        db.execute(_TABLE)
        db.execute(f"PRAGMA user_version = {FORMAT}")
        db.execute("INSERT INTO sqlite_sequence VALUES ('entries', ?)", (_last_id(),))
        db.execute("COMMIT")
        return _begin(db, access)
    columns = [
        row[1].decode("utf-8", "replace") for row in db.execute("PRAGMA table_info(entries)")
    ]
    if version != FORMAT or columns != _COLUMNS:
        raise _Damaged("it does not hold gpuplan's table")
    if db.execute("PRAGMA quick_check(1)").fetchone()[0] != b"ok":
        raise _Damaged("it fails SQLite's check")
    return True


def _code(error: sqlite3.Error) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _transact(file: Path, access: Access, work: Callable[[sqlite3.Connection], _T]) -> _T | None:
    _check_header(file)
    uri = re.sub("^file://(?!/)", "file:////", file.as_uri())  # No host, even for a share.
    db = sqlite3.connect(f"{uri}?mode=rw", WAIT_SECONDS, isolation_level=None, uri=True)
    with contextlib.closing(db):
        db.text_factory = bytes  # Text that is not UTF-8 spoils its own row only.
        try:
            db.execute("PRAGMA secure_delete = ON")
            if not _begin(db, access):
                return None
            answer = work(db)
            db.execute("COMMIT")
        except UnicodeDecodeError:  # SQLite's own message quotes the damaged schema.
            raise _Damaged("its schema cannot be read") from None
        except sqlite3.DatabaseError as error:
            unknown_format = str(error) == "unsupported file format"
            if unknown_format or _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise _Damaged(str(error)[:200]) from None
            raise
    return answer


def _move(file: Path) -> Path:
    """To a name that nothing has. The journal goes first: SQLite would delete it if left alone."""
    for number in itertools.count(1):
        kept = file.with_name(f"{file.stem}.damaged-{number}{file.suffix}")
        if not any(os.path.lexists(f"{kept}{end}") for end in _COMPANIONS):
            with contextlib.suppress(FileExistsError):
                kept.open("xb").close()
                break
    with contextlib.ExitStack() as undo:
        undo.callback(kept.unlink)
        for end in _COMPANIONS:
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{file}{end}", f"{kept}{end}")
                undo.callback(os.rename, f"{kept}{end}", f"{file}{end}")
        os.replace(file, kept)
        undo.pop_all()
    return kept


def _set_aside(file: Path, seen: os.stat_result, why: str, access: Access) -> tuple[Notice, ...]:
    start = f"The history, {file}, is damaged ({why})"
    hint = "Move that file away to start a new history."
    if access == "look":
        raise InputError("history-damaged", f"{start}. It was left as it is.", hint)
    try:
        if not os.path.samestat(seen, file.stat()):
            return ()  # Another process has set it aside, and has said so.
        kept = _move(file.resolve())
    except FileNotFoundError:
        return ()
    except OSError as error:
        message = f"{start} and could not be set aside: {error.strerror}."
        raise InputError("history-damaged", message, hint) from error
    message = f"{start}. It is set aside as {kept}, and the history starts again, empty."
    return (Notice(code="history-set-aside", severity="warning", message=clean(message)),)


def _failure(error: OSError | sqlite3.Error, access: Access) -> InputError:
    if isinstance(error, sqlite3.Error) and _code(error) == sqlite3.SQLITE_BUSY:
        message = f"The history, {path()}, is locked by another program."
        return InputError("history-locked", message, "Close that program, or try again.")
    verb = "written" if access in ("change", "create") else "read"
    why = getattr(error, "strerror", None) or error
    return InputError(
        "history-unwritable" if verb == "written" else "history-unreadable",
        f"The history, {path()}, could not be {verb}: {why}.",
        "Check the folder's permissions and free space, or set GPUPLAN_HOME to another folder.",
    )


def use(
    access: Access, work: Callable[[sqlite3.Connection], _T]
) -> tuple[_T | None, tuple[Notice, ...]]:
    """Runs `work` in one transaction. None if there is no history. Raises `InputError`.

    SQLite's locks keep the writers apart. Ours keeps a file from being moved while it is open.
    """
    file = path()
    notices: tuple[Notice, ...] = ()
    try:
        if access == "create":
            file.parent.mkdir(parents=True, exist_ok=True)
        else:
            file.stat()
        with taking_turns(file.with_suffix(".lock")):
            for _ in range(2):
                if access == "create" and not file.exists():
                    os.close(os.open(file, os.O_CREAT | os.O_WRONLY, 0o600))
                seen = file.stat()
                try:
                    return _transact(file, access, work), notices
                except _Damaged as why:
                    notices += _set_aside(file, seen, str(why), access)
    except (OSError, sqlite3.Error) as error:
        if access != "create" and isinstance(error, FileNotFoundError | NotADirectoryError):
            return None, notices
        failure = _failure(error, access)
        said = " ".join([*(notice.message for notice in notices), failure.message])
        raise InputError(failure.code, said, failure.hint) from error
    message = " ".join([*(n.message for n in notices), "The new history was damaged at once."])
    raise InputError("history-damaged", message, "Check the disk.")
