"""Writing a file so that a reader sees the old content or the new, never a part."""

import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from .errors import InputError

_ATTEMPTS = 20
_T = TypeVar("_T")


def patiently(work: Callable[[], _T]) -> _T:
    """Windows refuses to replace a file that is being read, and the other way round."""
    for _ in range(_ATTEMPTS if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            return work()
        time.sleep(0.05)
    return work()


def replace(source: Path | str, target: Path) -> None:
    patiently(lambda: os.replace(source, target))


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(".part", dir=path.parent)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
        if sys.platform != "win32":
            with contextlib.suppress(OSError):  # a file that is replaced keeps its permissions
                os.chmod(temporary, path.stat().st_mode & 0o777)
        replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise


def write_new(path: Path, data: bytes) -> Path:
    """Never over a file that is there. Returns the whole path, or raises `InputError`."""
    try:
        path = Path(os.path.expanduser(path)).absolute()
        with path.open("xb") as file:
            file.write(data)
    except FileExistsError as error:
        message = f"{path} exists, and was left as it is."
        raise InputError("file-exists", message, "Type another name.") from error
    except (OSError, ValueError) as error:
        message = f"{path} could not be written: {getattr(error, 'strerror', error)}."
        raise InputError("unwritable", message, "Type another name.") from error
    return path
