"""The app's state: one JSON file. Each app writes only what it changed, so two can be open."""

import itertools
import json
from pathlib import Path
from typing import Any

import msgspec

from ..core.files import write_atomically
from ..core.text import clean, decode
from ..schema.app_state import AppState
from ..schema.common import Notice
from .locks import taking_turns
from .paths import data_folder

FORMAT = 1
LARGEST_BYTES = 1 << 20


class _Unusable(Exception):
    """Its text completes "The file ...". Only a damaged file may be set aside."""

    def __init__(self, why: str, *, damaged: bool = False) -> None:
        super().__init__(why)
        self.damaged = damaged


def path() -> Path:
    return data_folder() / "app-state.json"


def _read(file: Path) -> tuple[dict[str, Any], AppState]:
    """The document too, as it may have keys that a later gpuplan added."""
    try:
        if file.exists() and not file.is_file():  # opening a pipe would wait for ever
            raise _Unusable("is not a file")
        with file.open("rb") as stream:
            data = stream.read(LARGEST_BYTES + 1)
        document = json.loads(decode(data)) if len(data) <= LARGEST_BYTES else None
        version = document.get("format") if isinstance(document, dict) else None
        if type(version) is int and version > FORMAT:
            raise _Unusable("is from a newer gpuplan")
        if not isinstance(document, dict) or version != FORMAT:
            raise _Unusable("is damaged", damaged=True)
        return document, msgspec.convert(document, AppState)
    except (FileNotFoundError, NotADirectoryError):
        return {"format": FORMAT}, AppState()
    except OSError as error:
        raise _Unusable(f"cannot be read ({error.strerror})") from None
    except (ValueError, RecursionError, msgspec.ValidationError):
        raise _Unusable("is damaged", damaged=True) from None


def _warning(code: str, message: str) -> tuple[Notice, ...]:
    return (Notice(code=code, severity="warning", message=clean(message)),)


def _not_used(file: Path, why: _Unusable) -> tuple[Notice, ...]:
    then = (
        "It is set aside at the first change."
        if why.damaged
        else "It is left as it is, and nothing is remembered."
    )
    return _warning("state-unusable", f"The app's state, {file}, {why} and is not used. {then}")


def load(file: Path | None = None) -> tuple[AppState, tuple[Notice, ...]]:
    """Takes no lock and writes nothing. A file of no use gives an empty state and a notice."""
    file = file or path()
    try:
        return _read(file)[1], ()
    except _Unusable as why:
        return AppState(), _not_used(file, why)


def update(changes: dict[str, Any], file: Path | None = None) -> tuple[Notice, ...]:
    """Replace those fields of `AppState`, and leave the rest. A failure is a notice."""
    file, notices = file or path(), tuple[Notice, ...]()
    try:
        with taking_turns(file.with_suffix(".lock")):
            try:
                document = _read(file)[0]
            except _Unusable as why:
                if not why.damaged:
                    return _not_used(file, why)
                names = (file.with_suffix(f".kept-{count}.json") for count in itertools.count(1))
                kept = file.rename(next(name for name in names if not name.exists()))
                notices = _warning("state-set-aside", f"The damaged state is kept as {kept}.")
                document = {"format": FORMAT}
            document |= msgspec.to_builtins(changes)
            # The json module can write a path that is not UTF-8.
            write_atomically(file, json.dumps(document, indent=1).encode() + b"\n")
    except OSError as error:
        message = f"{file} cannot be written ({error.strerror}), so changes are not remembered."
        return notices + _warning("state-unwritable", message)
    return notices
