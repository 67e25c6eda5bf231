"""Finding the scripts and notebooks under some paths, and reading them without blocking."""

import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.paths import typed_path
from ..schema.review import LeftOut
from . import documents
from .settings import Finder, Settings
from .source import Unreadable

_SUFFIXES = (".py", ".pyw", ".ipynb")
_INSTALLED = frozenset(("site-packages", "dist-packages", "node_modules", "__pypackages__"))
_BUILT = frozenset(("build", "_build", "dist", "__pycache__"))
_VIRTUAL = frozenset(("venv", "virtualenv"))
_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class Target(NamedTuple):
    """`path` is as the user would type it. `problem` is set for a folder that cannot be listed."""

    path: str
    real: str
    settings: Settings
    problem: Unreadable | None = None


def _failure(error: OSError) -> Unreadable:
    return Unreadable(f"it cannot be read ({error.strerror or error})")


def read_bytes(path: str) -> bytes:
    """Raises `Unreadable` for a pipe, a device, and a file over the limit."""
    limit = documents.most_bytes(path)
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise Unreadable("it is not a regular file")
        if status.st_size > limit:
            raise documents.too_large(limit)
        with open(os.open(path, _FLAGS), "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise _failure(error) from None


def _starts_python(path: str) -> bool:
    try:
        with open(os.open(path, _FLAGS), "rb", buffering=0) as file:
            first = (file.read(200) or b"").partition(b"\n")[0]
    except OSError:
        return False
    return first.startswith(b"#!") and (b"python" in first or b"uv run" in first)


def _why_not_folder(entry: os.DirEntry[str]) -> str | None:
    def holds(name: str) -> bool:
        return os.path.lexists(os.path.join(entry.path, name))

    name = entry.name.lower()
    if entry.is_symlink() or getattr(entry, "is_junction", bool)():
        return "link to a folder"
    if holds("pyvenv.cfg") or holds("conda-meta"):
        return "virtual environment"
    if name.startswith("."):
        return "hidden"
    if name in _INSTALLED:
        return "installed packages"
    if name in _VIRTUAL and not holds("__init__.py"):
        return "virtual environment"
    if (name in _BUILT or name.endswith(".egg-info")) and not holds("__init__.py"):
        return "build folder"
    return None


def _is_code(entry: os.DirEntry[str]) -> bool:
    if entry.name.lower().endswith(_SUFFIXES):
        return True
    return "." not in entry.name and os.path.isfile(entry.path) and _starts_python(entry.path)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that loops
        return False


class Walk:
    def __init__(self, cancel: CancelToken | None) -> None:
        self.left_out: list[LeftOut] = []
        self._finder, self._cancel = Finder(), cancel

    def _folder(self, top: str) -> Iterator[Target]:
        named = os.path.abspath(top)
        waiting = [(top, named, os.path.realpath(top))]
        while waiting:
            folder, whole, real = waiting.pop()
            if self._cancel:
                self._cancel.check()
            try:
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
            except OSError as error:
                yield Target(folder, real, Settings(), _failure(error))
                continue
            settings, below = self._finder.of(whole), []
            for entry in entries:
                if not (is_folder := _is_folder(entry)) and not _is_code(entry):
                    continue
                path = entry.name if folder == os.curdir else entry.path
                inner, inner_real = os.path.join(whole, entry.name), os.path.join(real, entry.name)
                reason = _why_not_folder(entry) if is_folder else "hidden" * (entry.name[0] == ".")
                if reason or settings.excludes(inner, named):
                    self.left_out.append(LeftOut(path=path, reason=reason or "excluded"))
                elif is_folder:
                    below.append((path, inner, inner_real))
                else:
                    link = entry.is_symlink()
                    yield Target(path, os.path.realpath(path) if link else inner_real, settings)
            waiting += reversed(below)

    def _named(self, path: str) -> Iterator[Target]:
        if os.path.isdir(path):
            yield from self._folder(path)
        elif os.path.lexists(path):
            settings = self._finder.of(os.path.dirname(os.path.abspath(path)))
            yield Target(path, os.path.realpath(path), settings)
        else:
            hint = "Name a script, a notebook or a folder."
            raise InputError("not-found", f"There is no file or folder '{path}'.", hint)

    def targets(self, paths: Sequence[str]) -> list[Target]:
        """Each file once. One that is named is read whatever its name or folder."""
        found: dict[str, Target] = {}
        for path in paths:
            for target in self._named(typed_path(path)):
                first = found.setdefault(target.real, target)
                if first is not target and os.path.islink(first.path):
                    found[target.real], first, target = target, target, first
                if first is not target and os.path.islink(target.path):
                    self.left_out.append(LeftOut(path=target.path, reason="link to a file read"))
        read = {os.path.abspath(t.path) for t in found.values()} if self.left_out else set()
        read.update(map(os.path.abspath, paths if self.left_out else ()))
        unique = dict.fromkeys(self.left_out)
        self.left_out = [each for each in unique if os.path.abspath(each.path) not in read]
        return list(found.values())
