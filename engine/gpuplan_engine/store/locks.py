"""A lock between processes, which the system drops when its holder ends."""

import contextlib
import errno
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_WAIT_SECONDS = 5.0


def try_lock(handle: int) -> bool:
    """False while another holds it. Raises `OSError` where the disk has no locks."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(handle, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        if sys.platform != "win32" and error.errno not in (errno.EAGAIN, errno.EACCES):
            raise
        return False
    return True


@contextlib.contextmanager
def taking_turns(path: Path) -> Iterator[None]:
    """Goes on without the lock where the disk has none, or its holder is stuck."""
    deadline = time.monotonic() + _WAIT_SECONDS
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            handle = stack.enter_context(path.open("ab")).fileno()
            while not try_lock(handle) and time.monotonic() < deadline:
                time.sleep(0.01)
        yield
