"""Files that are read in pieces, and folders of them: the same on a disk and on the hub."""

import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.paths import in_any_case
from ..core.reading import Fault, parse_json, unreadable
from ..core.units import KIB, MIB, format_size

AGAIN = "Download or convert it again."
MOST_FILES = 20_000
DEEPEST_FOLDER = 3
LARGEST_JSON_BYTES = 100 * MIB
LARGEST_STREAM_BYTES = 256 * MIB

Result = TypeVar("Result")


class Blob(Protocol):
    """`name` is for messages, and `address` finds the file again."""

    name: str
    address: str
    size: int

    def read(self, offset: int, count: int) -> bytes:
        """Fewer than `count` bytes only at the file's end."""


class Shelf(Protocol):
    """A folder or repository. Its files are named from its top, with forward slashes."""

    name: str

    def names(self) -> list[str]: ...

    def open(self, name: str) -> Blob | None:
        """None if there is no such file."""

    def each(self, read: Callable[[str], Result], names: Sequence[str]) -> list[Result]: ...


class LocalBlob:
    """Holds no handle between reads. Raises `OSError` if the file is not there."""

    def __init__(self, path: Path, name: str, cancel: CancelToken | None = None) -> None:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            kinds = {stat.S_IFIFO: "a pipe (FIFO)", stat.S_IFDIR: "a folder"}
            kind = kinds.get(stat.S_IFMT(found.st_mode), "a device or socket")
            message = f"{name} is {kind}, not a regular file."
            raise InputError("not-a-file", message, "Name a model file that is on a disk.")
        self.name, self.address, self.size, self._cancel = name, str(path), found.st_size, cancel

    def read(self, offset: int, count: int) -> bytes:
        if self._cancel:
            self._cancel.check()
        if (count := min(count, self.size - offset)) <= 0:
            return b""
        try:
            with open(self.address, "rb") as file:
                file.seek(offset)
                data = file.read(count)
        except OSError as error:
            raise unreadable(self.name, error) from error
        if len(data) < count:
            message = f"{self.name} became shorter while it was read."
            raise InputError("unreadable", message, "Try again.")
        return data


class LocalShelf:
    def __init__(self, root: Path, name: str, cancel: CancelToken | None = None) -> None:
        self._root, self.name, self._cancel = root, name, cancel

    def names(self) -> list[str]:
        """Nearest first, to `DEEPEST_FOLDER` levels and `MOST_FILES` entries. None is hidden."""
        names: list[str] = []
        folders, seen = [""], 0
        for folder in folders:
            try:
                with os.scandir(self._root / folder) as entries:
                    for entry in entries:
                        if (seen := seen + 1) > MOST_FILES:
                            return sorted(names)
                        if entry.name.startswith("."):
                            continue
                        if not os.path.isdir(entry):
                            names.append(folder + entry.name)
                        elif folder.count("/") < DEEPEST_FOLDER:
                            folders.append(f"{folder}{entry.name}/")
            except OSError as error:
                if not folder:
                    raise unreadable(self.name, error) from error
        return sorted(names)

    def open(self, name: str) -> Blob | None:
        shown, path = os.path.join(self.name, name), self._root / name
        if name.lower().endswith(".json"):
            path = in_any_case(path)
        try:
            return LocalBlob(path, shown, self._cancel)
        except (FileNotFoundError, NotADirectoryError, ValueError):
            return None
        except OSError as error:
            raise unreadable(shown, error) from error

    def each(self, read: Callable[[str], Result], names: Sequence[str]) -> list[Result]:
        return [read(name) for name in names]


class Stream:
    """A blob as a file. It reads further ahead the longer it is read in order, and refuses to
    read more than a header can hold."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._position, self._spent = blob, 0, 0
        self._start, self._held = 0, b""

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("a place before the start of the file")
        self._position = position
        return position

    def ahead(self, least: int) -> tuple[bytes, int]:
        """Bytes, and this position in them. `least` of them follow it, unless the file ends."""
        skip = self._position - self._start
        least = min(least, max(self._blob.size - self._position, 0))
        if skip < 0 or skip + least > len(self._held):
            in_order = 0 <= skip <= len(self._held)
            kept = self._held[skip:] if in_order else b""
            more = min(2 * len(self._held), 4 * MIB) if in_order else 0
            count = max(least - len(kept), more, 64 * KIB)
            self._spent += count
            if self._spent > LARGEST_STREAM_BYTES:
                most = format_size(LARGEST_STREAM_BYTES)
                message = f"{self._blob.name} is damaged: its header is over {most}."
                raise InputError("header-too-large", message, AGAIN)
            self._held = kept + self._blob.read(self._position + len(kept), count)
            self._start, skip = self._position, 0
        return self._held, skip

    def read(self, count: int = -1) -> bytes:
        count = self._blob.size if count < 0 else count
        held, skip = self.ahead(count)
        data = held[skip : skip + count]
        self._position += len(data)
        return data

    def readline(self) -> bytes:
        held, skip = self.ahead(4 * KIB)
        end = held.find(b"\n", skip, skip + 4 * KIB)
        return self.read(end + 1 - skip if end >= 0 else 4 * KIB)


def read_object(blob: Blob) -> dict[str, Any]:
    """An index or a config, however it was saved."""

    def refuse(problem: str) -> InputError:
        return InputError("bad-index", f"{blob.name} {problem}.", AGAIN)

    if blob.size > LARGEST_JSON_BYTES:
        raise refuse(f"is over {format_size(LARGEST_JSON_BYTES)}, too large for an index")
    try:
        found = parse_json(blob.read(0, blob.size))
    except Fault as fault:
        raise refuse(str(fault)) from None
    if not isinstance(found, dict):
        raise refuse("holds no JSON object")
    return found
