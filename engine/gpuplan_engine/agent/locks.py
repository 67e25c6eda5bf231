"""A lock that the system holds for us, so that it ends with the process however that dies."""

import errno
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..store.locks import try_lock
from . import disk

_POLL_SECONDS = 0.02


class Busy(Exception):
    """Another process, or another thread, holds the lock."""


@contextmanager
def held(path: Path, patience: float) -> Iterator[None]:
    """The file is never deleted: two holders could then lock two files of one name."""
    if path.is_symlink():
        raise OSError(errno.ELOOP, f"the lock {path.name} is a link", str(path))
    handle = os.open(path, os.O_RDWR | os.O_CREAT | disk.NO_FOLLOW | disk.NO_WAIT, 0o666)
    try:
        deadline = time.monotonic() + patience
        while not try_lock(handle):
            if time.monotonic() >= deadline:
                raise Busy
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        os.close(handle)
