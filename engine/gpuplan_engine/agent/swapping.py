"""Replacing a user's file in one step, without losing what an editor writes at that moment.

No lock binds an editor, and a hash checked before a rename is already old. So the rename keeps the
file that it displaces, under a name that recovery knows, until its content has been accounted for.
"""

import contextlib
import ctypes
import errno
import os
import sys
from pathlib import Path

from ..core.files import replace
from ..schema.agent import Saved
from . import attributes, disk
from .records import PATCHED, Run

_HERE, _EXCHANGE = -100, 2
_NO_EXCHANGE = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EPERM)


class Changed(Exception):
    """The file no longer held what was expected, and was not touched."""


def _spare(run: Run, role: str) -> Path:
    """`part` is ours and may be half written. `swap` and `held` may be the user's."""
    return run.target.with_name(f".gpuplan-{run.id}.{role}")


def exchange(one: Path, other: Path) -> bool:
    """Trade two files' names atomically. False where the system or the file system cannot."""
    if sys.platform == "win32":
        return False
    libc, names = ctypes.CDLL(None, use_errno=True), (os.fsencode(one), os.fsencode(other))
    if hasattr(libc, "renameat2"):
        failed = libc.renameat2(_HERE, names[0], _HERE, names[1], _EXCHANGE)
    elif hasattr(libc, "renamex_np"):
        failed = libc.renamex_np(*names, _EXCHANGE)
    else:
        return False
    if failed and (number := ctypes.get_errno()) not in _NO_EXCHANGE:
        raise OSError(number, os.strerror(number), str(other))
    return not failed


def _write_like(target: Path | None, path: Path, data: bytes, mode: int) -> None:
    flags = os.O_CREAT | os.O_EXCL
    if sys.platform == "win32" and target:
        from . import windows

        windows.copy_file(target, path)
        flags = 0  # truncating on opening would drop the other streams
    handle = os.open(path, os.O_WRONLY | disk.BINARY | flags, 0o600)
    try:
        disk.fill(handle, data)
        os.ftruncate(handle, len(data))
        if target:
            attributes.carry(target, handle, path)
        else:
            os.chmod(path, mode)
        os.fsync(handle)
    finally:
        os.close(handle)


def swap(run: Run, data: bytes, expected: bytes | None) -> bytes | None:
    """Put `data` in place of `expected` (None: of no file), and return what was really there.

    The record must be in a working state, so that recovery will `sweep` after a crash.
    """
    target = run.target
    part, ready, held = (_spare(run, role) for role in ("part", "swap", "held"))
    sweep(run)
    try:
        _write_like(None if expected is None else target, part, data, run.record.mode or 0o644)
        replace(part, ready)
        if disk.read_if_there(target) != expected:
            raise Changed
        if expected is not None and exchange(ready, target):
            held = ready
        else:
            with contextlib.suppress(OSError):  # no file to hold, or no hard links here
                os.link(target, held)
            replace(ready, target)
    except (Changed, FileNotFoundError) as error:
        sweep(run)
        raise Changed from error
    disk.sync_folder(target.parent)
    displaced = disk.read_if_there(held)
    sweep(run)
    return expected if displaced is None else displaced


def keep(run: Run, data: bytes) -> None:
    """Save content that is about to be overwritten, and note where."""
    digest = disk.sha256(data)
    edited = digest != run.plan.after_sha256
    path = run.store(f"edited-{digest[:12]}.bak" if edited else PATCHED, data)
    copy = Saved(path=run.project.relative(path), sha256=digest, edited=edited)
    if copy not in run.record.saved:
        message = f"Saved the {'edited' if edited else 'patched'} file as {path.name}."
        run.log(run.record.state, message, saved=(*run.record.saved, copy))


def sweep(run: Run) -> None:
    """Remove our spare files, first saving any content that exists nowhere else."""
    for role in ("part", "swap", "held"):
        path = _spare(run, role)
        if not os.path.lexists(path):
            continue
        if role != "part":
            data = disk.read(path)
            planned = disk.sha256(data) in (run.plan.before_sha256, run.plan.after_sha256)
            if not planned and data != disk.read_if_there(run.target):
                keep(run, data)
        os.unlink(path)
