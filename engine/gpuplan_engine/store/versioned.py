"""Reading one of our own JSON files, which may be absent, damaged or from a later gpuplan."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..core.files import patiently
from ..core.reading import TooLarge, read_limited
from ..core.text import decode

_T = TypeVar("_T")
NEWER, NO_FILE, DAMAGED = "is from a newer gpuplan", "is not a file", "is damaged"


class Versioned(msgspec.Struct, frozen=True):
    format: int


class Unusable(Exception):
    """Its text completes "The file ...". `damaged` means that the content is at fault."""

    def __init__(self, why: str, *, damaged: bool = False) -> None:
        super().__init__(why)
        self.damaged, self.newer = damaged, why == NEWER


def check_version(found: object, ours: int) -> None:
    if type(found) is int and found > ours:
        raise Unusable(NEWER)
    if type(found) is not int or found != ours:
        raise ValueError("no such version")


def decoded(text: str, version: int, kind: Any) -> Any:
    """The version is read first, as a later one may have any shape."""
    check_version(msgspec.json.decode(text, type=Versioned).format, version)
    return msgspec.json.decode(text, type=kind)


def read(
    path: Path, most_bytes: int, parse: Callable[[str], _T], decode: Callable[[bytes], str] = decode
) -> _T | None:
    """None if there is no such file. Raises `Unusable`, also for a `ValueError` from `parse`."""
    try:
        if path.exists() and not path.is_file():  # opening a pipe would wait for ever
            raise Unusable(NO_FILE)
        return parse(decode(patiently(lambda: read_limited(path, most_bytes))))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    except TooLarge as error:
        raise Unusable(str(error), damaged=True) from None
    except (ValueError, RecursionError, msgspec.DecodeError):
        raise Unusable(DAMAGED, damaged=True) from None


def set_aside(path: Path) -> Path:
    """Renames it, never over another file. Raises `OSError`."""
    names = (path.with_suffix(f".kept-{number}.json") for number in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))
