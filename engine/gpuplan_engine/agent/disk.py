"""Reading files that may not be what they seem, and writing ones that must outlast a crash."""

import contextlib
import errno
import hashlib
import os
import secrets
import stat
import sys
from pathlib import Path

from ..core.errors import InputError
from ..core.files import replace
from ..core.units import format_size

LARGEST_FILE = 128 << 20
BINARY: int = getattr(os, "O_BINARY", 0)
NO_FOLLOW: int = getattr(os, "O_NOFOLLOW", 0)
NO_WAIT: int = getattr(os, "O_NONBLOCK", 0)  # opening a named pipe would hang


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def read(path: Path, limit: int = LARGEST_FILE) -> bytes:
    """An ordinary file's bytes. A link, a device or a huge file raises `OSError`."""
    found = path.lstat()
    if not stat.S_ISREG(found.st_mode):
        raise OSError(errno.EINVAL, "it is not an ordinary file", str(path))
    if found.st_size > limit:
        raise OSError(errno.EFBIG, f"it is over {format_size(limit)}", str(path))
    with open(os.open(path, os.O_RDONLY | BINARY | NO_FOLLOW | NO_WAIT), "rb") as file:
        return file.read()


def read_if_there(path: Path) -> bytes | None:
    try:
        return read(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def fill(handle: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(handle, rest) :]


def write(path: Path, data: bytes, mode: int = 0o666) -> None:
    """Atomic, on the disk when it returns, and never through a link."""
    temporary = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        handle = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL | BINARY, mode)
        try:
            fill(handle, data)
            os.fsync(handle)
        finally:
            os.close(handle)
        replace(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(temporary)
        raise
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    if sys.platform == "win32":
        return
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network file systems
            raise
    finally:
        os.close(handle)


def reason(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def refusal(error: OSError) -> InputError:
    """A failed write, as an error to show."""
    where = f" in {Path(error.filename).parent}" if isinstance(error.filename, str) else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return InputError("disk-full", f"The disk is full{where}.", "Free some space, then retry.")
    return InputError(
        "unwritable",
        f"A write failed{where}: {reason(error)}.",
        "Check the folder's permissions, then retry.",
    )
