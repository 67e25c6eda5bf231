"""A temporary copy of a project, bounded in size, with no way back into the original."""

import os
import shutil
import stat
from dataclasses import dataclass, field
from pathlib import Path

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.text import first_few
from ..core.units import format_size
from ..schema.common import Notice
from . import disk
from .projects import STATE, VERSION_CONTROL, is_shared

MOST_ENTRIES = 50_000
_SKIPPED = (STATE, *VERSION_CONTROL, "__pycache__", "node_modules", ".tox", ".nox")
_CACHES = (".mypy_cache", ".pytest_cache", ".ruff_cache", ".ipynb_checkpoints")
_NAMED = 4


@dataclass
class Inventory:
    """Paths are relative to `root`. `files` holds each one's size and time of change."""

    root: Path
    folders: list[Path] = field(default_factory=list)
    files: dict[Path, tuple[int, int]] = field(default_factory=dict)
    links: dict[Path, Path] = field(default_factory=dict)
    environments: list[Path] = field(default_factory=list)
    left_out: dict[str, list[Path]] = field(default_factory=dict)

    def leave(self, path: Path, why: str) -> None:
        self.left_out.setdefault(why, []).append(path)

    def notices(self) -> list[Notice]:
        return [
            Notice(
                code="not-copied",
                severity="warning",
                message=f"Left out of the trial's copy, {why}: {some(paths)}.",
            )
            for why, paths in self.left_out.items()
        ]

    def changed(self) -> list[Path]:
        """Files of the original that are no longer as they were."""
        return [path for path, stamp in self.files.items() if _stamp(self.root / path) != stamp]


def some(paths: list[Path]) -> str:
    return first_few([path.as_posix() for path in paths], _NAMED)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns


def _is_environment(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in ("pyvenv.cfg", "conda-meta"))


def _note(inventory: Inventory, entry: os.DirEntry[str], script: Path, shared: bool) -> None:
    whole = Path(entry.path)
    path = whole.relative_to(inventory.root)
    needed = path == script or path in script.parents
    if entry.name in (*_SKIPPED, *_CACHES) and not needed:
        return
    if entry.is_dir() and _is_environment(whole) and not needed:
        inventory.environments.append(path)
    elif shared and not needed and (entry.is_dir() or entry.name.startswith(".")):
        inventory.leave(path, "as the script is in a home or temporary folder, not a project")
    elif entry.is_symlink() or (entry.is_dir() and disk.real(whole) != whole):  # or a junction
        if (target := disk.real(whole)).is_relative_to(inventory.root):
            inventory.links[path] = target.relative_to(inventory.root)
        else:
            inventory.leave(path, "as links that lead outside the project")
    elif entry.is_dir():
        inventory.folders.append(path)
    elif entry.is_file() and (stamp := _stamp(whole)):
        inventory.files[path] = stamp
    else:
        inventory.leave(path, "as they are not ordinary files")


def survey(root: Path, script: Path, most_bytes: int, cancel: CancelToken) -> Inventory:
    """Past `most_bytes`, the largest files are left out: as a rule, weights and data."""
    inventory, seen, shared = Inventory(root, [Path()]), 0, is_shared(root)
    for folder in inventory.folders:  # which grows
        cancel.check()
        try:
            with os.scandir(root / folder) as entries:
                for entry in entries:
                    if (seen := seen + 1) > MOST_ENTRIES:
                        raise InputError(
                            "project-too-large",
                            f"{root} holds over {MOST_ENTRIES:,} files, too many to copy.",
                            "Move the data out of it, or use `apply --test`, which rolls back.",
                        )
                    _note(inventory, entry, script, shared)
        except OSError:
            inventory.leave(folder, "as they cannot be read")
    total = sum(size for size, _ in inventory.files.values())
    for path in sorted(inventory.files, key=lambda path: inventory.files[path], reverse=True):
        if total > most_bytes and path != script:
            total -= inventory.files.pop(path)[0]
            inventory.leave(path, f"to stay within {format_size(most_bytes)} (see --max-copy)")
    return inventory


def copy(inventory: Inventory, to: Path, cancel: CancelToken) -> None:
    for folder in inventory.folders:
        (to / folder).mkdir()
    for path in list(inventory.files):
        cancel.check()
        try:
            shutil.copy2(inventory.root / path, to / path)
        except (PermissionError, FileNotFoundError):
            del inventory.files[path]
            inventory.leave(path, "as they cannot be read")
    for path, target in list(inventory.links.items()):
        try:
            (to / path).symlink_to(to / target, (inventory.root / target).is_dir())
        except OSError:
            del inventory.links[path]
            inventory.leave(path, "as links cannot be made here")


def remove(folder: Path) -> None:
    """Read-only files too. Links are removed, never followed."""
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():
        for parent, folders, files in os.walk(folder):
            folders[:] = [n for n in folders if disk.real(Path(parent, n)) == Path(parent, n)]
            for path in (Path(parent, name) for name in (*folders, *files)):
                if not path.is_symlink():
                    path.chmod(stat.S_IRWXU)
        shutil.rmtree(folder)
