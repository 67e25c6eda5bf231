"""The app's state: one JSON file. Each app writes only what it changed, so two can be open."""

import json
from pathlib import Path
from typing import Any

import msgspec

from ..core.files import write_atomically
from ..core.text import clean
from ..schema.app_state import AppState
from ..schema.common import Notice
from . import versioned
from .locks import taking_turns
from .paths import data_folder

FORMAT = 1
LARGEST_BYTES = 1 << 20


def path() -> Path:
    return data_folder() / "app-state.json"


def _parsed(text: str) -> tuple[dict[str, Any], AppState]:
    document = json.loads(text)
    versioned.check_version(document.get("format") if isinstance(document, dict) else None, FORMAT)
    return document, msgspec.convert(document, AppState)


def _read(file: Path) -> tuple[dict[str, Any], AppState]:
    """The document too, as it may have keys that a later gpuplan added."""
    return versioned.read(file, LARGEST_BYTES, _parsed) or ({"format": FORMAT}, AppState())


def _warning(code: str, message: str) -> tuple[Notice, ...]:
    return (Notice(code=code, severity="warning", message=clean(message)),)


def _not_used(file: Path, why: versioned.Unusable) -> tuple[Notice, ...]:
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
    except versioned.Unusable as why:
        return AppState(), _not_used(file, why)


def update(changes: dict[str, Any], file: Path | None = None) -> tuple[Notice, ...]:
    """Replace those fields of `AppState`, and leave the rest. A failure is a notice."""
    file, notices = file or path(), tuple[Notice, ...]()
    try:
        with taking_turns(file.with_suffix(".lock")):
            try:
                document = _read(file)[0]
            except versioned.Unusable as why:
                if not why.damaged:
                    return _not_used(file, why)
                kept = versioned.set_aside(file)
                notices = _warning("state-set-aside", f"The damaged state is kept as {kept}.")
                document = {"format": FORMAT}
            document |= msgspec.to_builtins(changes)
            # The json module can write a path that is not UTF-8.
            write_atomically(file, json.dumps(document, indent=1).encode() + b"\n")
    except OSError as error:
        message = f"{file} cannot be written ({error.strerror}), so changes are not remembered."
        return notices + _warning("state-unwritable", message)
    return notices
