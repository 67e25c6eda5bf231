"""What each change to a file does to the tree, with the errors that the system would give."""

from __future__ import annotations

import errno
import os
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .journal import Guard
from .tree import Node, Place, Tree, fail, real, rebase

LARGEST_COPY = 64 * 2**20
WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | getattr(os, "O_TEMPORARY", 0)
TOO_LARGE = f"it would have to copy more than {LARGEST_COPY // 2**20} MiB"


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


class Overlay:
    def __init__(self, scratch: str, guard: Guard) -> None:
        self.tree, self.guard = Tree(scratch), guard
        self.cwd: str | None = None  # only where the real one is another
        self.opened: dict[tuple[int, int], str] = {}  # the path of what a descriptor refers to
        self._handed: list[tuple[int, str]] = []
        self._renew_lock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew_lock)

    def _renew_lock(self) -> None:
        self._lock = threading.RLock()

    @contextmanager
    def at(self, path: Any, dir_fd: int | None = None, follow: bool = True) -> Iterator[Place]:
        """An error inside names `path`, as the script wrote it."""
        try:
            with self._lock:
                yield self.tree.find(self._absolute(path, dir_fd), follow)
        except OSError as error:
            error.filename = path if isinstance(path, int) else os.fspath(path)
            raise

    def _absolute(self, path: Any, dir_fd: int | None) -> str:
        if isinstance(path, int):
            return self._path_of(path)
        text = os.fsdecode(path) or fail(errno.ENOENT)
        if dir_fd is not None and not os.path.isabs(text):
            return os.path.join(self._path_of(dir_fd), text)
        if os.name == "nt":
            return os.path.abspath(os.path.join(self.cwd or "", text))
        return text if os.path.isabs(text) else os.path.join(self.cwd or real.getcwd(), text)

    def _path_of(self, descriptor: int) -> str:
        known = self.opened.get(identity(os.fstat(descriptor)))
        return known or str(real.readlink(f"/proc/self/fd/{descriptor}"))

    def is_large(self, path: Any) -> bool:
        """Whether changing it in place would take too large a copy."""
        with self.at(path) as place:
            return place.node is not None and self._to_copy(place.node) > LARGEST_COPY

    def _to_copy(self, node: Node) -> int:
        if self.tree.ours(node.backing):
            return node.head[1] if node.head else 0
        return int(real.lstat(node.backing).st_size)

    def to_read(self, path: Any) -> str:
        """The real path for a library that reads by itself."""
        text = os.fsdecode(path)
        if not self.tree.changed or self.is_handed(text) or "://" in text:
            return text
        with suppress(FileNotFoundError, NotADirectoryError), self.at(path) as place:
            backing = self.readable(place)
            return text if backing == os.path.abspath(text) and not self.cwd else backing
        deleted = real.access(text, os.F_OK)
        return os.path.join(self.tree.scratch, "gone", os.path.basename(text)) if deleted else text

    @contextmanager
    def handing(self, path: Any) -> Iterator[str]:
        """`to_read`, for a library that may also open the real path from Python."""
        behind = self.to_read(path)
        handed = [] if behind == os.fsdecode(path) else [(threading.get_ident(), behind)]
        self._handed += handed
        try:
            yield behind
        finally:
            for each in handed:
                self._handed.remove(each)

    def is_handed(self, path: str) -> bool:
        return (threading.get_ident(), path) in self._handed

    def to_write(self, path: Any, keep: bool = False) -> str:
        """The real path for a library that writes by itself, and makes the file if need be."""
        with self.at(path) as place:
            if keep and place.node and self._to_copy(place.node) > LARGEST_COPY:
                self.guard.refuse("change", place.path, TOO_LARGE)
            return self.writable(place, os.O_RDWR | os.O_CREAT | (0 if keep else os.O_TRUNC))

    def readable(self, place: Place) -> str:
        node = place.found
        if node.head:
            if node.head[1] > LARGEST_COPY:
                self.guard.refuse("read", place.path, f"it was changed, and {TOO_LARGE}")
            source, length = node.head
            with real.io_open(source, "rb") as start, real.io_open(node.backing, "r+b") as file:
                tail = file.read()
                file.seek(0)
                file.write(start.read(length))
                file.write(tail)
            node.head = None
        return node.backing

    def writable(self, place: Place, flags: int) -> str:
        """A real path of ours, which the caller opens with these flags."""
        node = place.node
        if node is None and flags & os.O_CREAT:
            self.guard.note_file("write", place.path)
            self.tree.put(place, Node(self.tree.room(place), stat.S_IFREG))
            return place.found.backing
        node = place.found
        if flags & os.O_CREAT and flags & os.O_EXCL:
            fail(errno.EEXIST)
        if node.kind == stat.S_IFDIR:
            fail(errno.EACCES if os.name == "nt" else errno.EISDIR)
        self.guard.note_file("append" if flags & os.O_APPEND else "write", place.path)
        self._take_over(place)
        if flags & os.O_TRUNC:
            node.head = None
        elif not flags & os.O_APPEND or (flags & os.O_RDWR and self._to_copy(node) <= LARGEST_COPY):
            self.readable(place)
        return node.backing

    def _take_over(self, place: Place) -> None:
        """Put an empty file of ours behind a user's, whose bytes are copied only when read."""
        node = place.found
        if self.tree.ours(node.backing):
            return
        status, backing = self.tree.status(node), self.tree.slot(place.name)
        os.close(real.open(backing, os.O_WRONLY | os.O_CREAT, 0o600))
        real.chmod(backing, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
        node.head = (node.backing, status.st_size) if status.st_size else None
        node.backing, node.kind, node.shown, node.changed = backing, stat.S_IFREG, {}, True
        self.tree.put(place, node)

    def truncate(self, place: Place, length: int) -> None:
        node = place.found
        backing = self.writable(place, os.O_WRONLY | os.O_APPEND)
        if node.head:
            node.head = (node.head[0], min(length, node.head[1]))
        real.truncate(backing, length - (node.head[1] if node.head else 0))

    def make(self, action: str, place: Place, kind: int, making: Callable[[str], Any]) -> None:
        if place.node:
            fail(errno.EEXIST)
        backing = self.tree.room(place)
        making(backing)
        self.tree.put(place, Node(backing, kind))
        self.guard.note_file(action, place.path)

    def link(self, source: Place, place: Place) -> None:
        node = source.found
        if place.node:
            fail(errno.EEXIST)
        if node.kind == stat.S_IFDIR:
            fail(errno.EPERM)
        if node.kind == stat.S_IFLNK:
            target = real.readlink(node.backing)
            self.make("link", place, node.kind, lambda new: real.symlink(target, new))
        elif self.tree.in_place(source):
            self.make("link", place, node.kind, lambda new: real.link(node.backing, new))
        else:
            node.changed = True
            self.tree.put(source, node)
            self.tree.put(place, node)
            self.guard.note_file("link", place.path)

    def remove(self, place: Place, folder: bool) -> None:
        self._discard(place, folder)
        self.guard.note_file("delete", place.path)

    def _discard(self, place: Place, folder: bool) -> None:
        node = place.found
        if folder != (node.kind == stat.S_IFDIR):
            fail(errno.ENOTDIR if folder else errno.EACCES if os.name == "nt" else errno.EISDIR)
        if folder and self.tree.names(node):
            fail(errno.ENOTEMPTY)
        if self.tree.in_place(place):
            (real.rmdir if folder else real.unlink)(node.backing)
        self.tree.put(place, None)

    def rename(self, source: Place, target: Any, dir_fd: int | None, replacing: bool) -> None:
        with self.at(target, dir_fd, follow=False) as place:
            node = source.found
            if os.path.normcase(source.path) == os.path.normcase(place.path) or node is place.node:
                return
            if place.node and not replacing:
                fail(errno.EEXIST)
            if place.path.startswith(source.path + os.sep):
                fail(errno.EINVAL)
            if source.path.startswith(place.path + os.sep):
                fail(errno.ENOTEMPTY)
            if place.node:
                self._discard(place, node.kind == stat.S_IFDIR)
            if self.tree.in_place(source):
                backing = self.tree.room(place)
                real.rename(node.backing, backing)
                rebase(node, backing)
            self.tree.put(source, None)
            self.tree.put(place, node)
            if self.tree.ours(source.path):  # a temporary file, moved into place
                self.guard.note_file("write", place.path)
            else:
                self.guard.note_file("rename", source.path)

    def chmod(self, place: Place, mode: int) -> None:
        node = place.found
        if os.name == "nt":  # which keeps only whether it is read-only
            mode = 0o444 | 0o222 * bool(mode & stat.S_IWRITE) | 0o111 * (node.kind == stat.S_IFDIR)
        if not self.tree.ours(node.backing):
            self._show(place, st_mode=node.kind | stat.S_IMODE(mode))
        elif node.kind != stat.S_IFLNK:  # a folder stays open to us, so that it can be removed
            real.chmod(node.backing, mode | (stat.S_IRWXU if node.kind == stat.S_IFDIR else 0))
        self.guard.note_file("chmod", place.path)

    def utime(self, place: Place, times: Any, ns: Any) -> None:
        node = place.found
        accessed, modified = ns or [round(each * 1e9) for each in times or [time.time()] * 2]
        if not self.tree.ours(node.backing):
            self._show(place, st_atime=accessed / 1e9, st_atime_ns=accessed)
            self._show(place, st_mtime=modified / 1e9, st_mtime_ns=modified)
        elif node.kind != stat.S_IFLNK:
            real.utime(node.backing, ns=(accessed, modified))
        self.guard.note_file("utime", place.path)

    def _show(self, place: Place, **fields: Any) -> None:
        place.found.shown |= fields
        place.found.changed = True
        self.tree.put(place, place.found)
