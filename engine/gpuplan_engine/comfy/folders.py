"""Finding a workflow's files where ComfyUI would look. No file is opened.

folders = open_folders(models_dirs, extra_model_paths, near=workflow.path)
if folders.searched and folders.find(model.name, model.folder) is None: ...  # it is missing
"""

import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.common import Notice
from . import extra_paths

# The folders of a kind, in ComfyUI's order. Any other kind has one folder, of its own name.
_FOLDERS = {
    "diffusion_models": ("unet", "diffusion_models"),
    "text_encoders": ("text_encoders", "clip"),
    "controlnet": ("controlnet", "t2i_adapter"),
}
_KINDS = {name: kind for kind, names in _FOLDERS.items() for name in names} | {
    "unet_gguf": "diffusion_models",
    "clip_gguf": "text_encoders",
}
# What ComfyUI's saving nodes write under output/, and its loaders list.
_SAVED = {
    "checkpoints": "checkpoints",
    "clip": "text_encoders",
    "vae": "vae",
    "diffusion_models": "diffusion_models",
    "loras": "loras",
}
_SIGNS = frozenset({*_SAVED, *_KINDS, "upscale_models", "clip_vision"})
_GENERIC = re.compile(r"(diffusion_|adapter_)?(pytorch_)?(model|lora_weights)\b")
_MOST_ENTRIES, _MOST_DEPTH, _MOST_ABOVE = 200_000, 24, 8


class Found(NamedTuple):
    """`doubt` says why ComfyUI itself may not find the file under the workflow's name."""

    path: Path
    doubt: str | None = None


def _key(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _parts(name: str) -> list[str] | None:
    """None for a name that would leave its folder."""
    parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
    outside = name.startswith(("/", "\\")) or any(re.match(r"[A-Za-z]:", part) for part in parts)
    climbs = any(not part.strip(". ") for part in parts)  # Windows drops trailing spaces
    return None if not parts or outside or climbs or "\0" in name else parts


def _children(folder: Path) -> dict[str, Path]:
    """Its folders, by name in lower case."""
    try:
        names = sorted(os.listdir(folder))
    except (OSError, ValueError):
        return {}
    return {name.lower(): folder / name for name in names if os.path.isdir(folder / name)}


def _models_under(folder: Path) -> Path | None:
    """The models folder of an install, or of a portable folder above one."""
    inside = _children(folder)
    if "models" not in inside and "comfyui" in inside:
        inside = _children(inside["comfyui"])
    return inside.get("models")


def _holds_models(folder: Path) -> bool:
    return not _SIGNS.isdisjoint(_children(folder))


def _nearby(near: str | None) -> Path | None:
    starts = [Path(os.path.abspath(typed_path(near)))] if near else []
    for start in (*starts, Path(os.path.abspath("."))):
        for folder in (start, *start.parents)[:_MOST_ABOVE]:
            if (models := _models_under(folder)) and _holds_models(models):
                return models
    return None


class Folders:
    """`searched` is False when there was nowhere to look. `notices` grow as folders are listed."""

    def __init__(self) -> None:
        self.models_dirs: list[Path] = []
        self.notices: list[Notice] = []
        self._roots: dict[str, list[Path]] = {}
        self._listed: dict[Path, dict[str, Path]] = {}

    @property
    def searched(self) -> bool:
        return bool(self.models_dirs or self._roots)

    def note(self, code: str, message: str, *, warning: bool = True) -> None:
        self.notices.append(
            Notice(code=code, severity="warning" if warning else "note", message=clean(message))
        )

    def _add(self, kind: str, path: Path, *, first: bool = False) -> None:
        roots = self._roots.setdefault(_KINDS.get(kind, kind), [])
        roots.insert(0 if first else len(roots), path)

    def add_models(self, models: Path) -> None:
        self.models_dirs.append(models)
        inside = _children(models)
        for name in sorted(inside, key=lambda name: name not in ("unet", "text_encoders")):
            self._add(name, inside[name])
        for name, path in _children(models.parent / "output").items():
            if name in _SAVED:
                self._add(name, path)

    def add_flat(self, kind: str, folder: Path) -> None:
        """Without what is below it: it may be anyone's home folder."""
        self._add(kind, folder)
        self._listed[folder] = dict(self._walk(folder, 0))

    def add_extra(self, file: Path) -> None:
        extras = extra_paths.read_extra_paths(file)
        there = [extra for extra in extras if os.path.isdir(extra.path)]
        for kind, path, first in there:
            if kind != "custom_nodes":
                self._add(kind, path, first=first)
        if extras and not there:
            message = f"None of the folders in {file} exists here, such as {extras[0].path}."
            self.note("model-paths-absent", message)

    def _walk(self, root: Path, depth: int = _MOST_DEPTH) -> Iterator[tuple[str, Path]]:
        """Shallowest first, following links, and each folder once."""
        waiting, seen, count = deque([(root, "")]), set(), 0
        while waiting:
            folder, prefix = waiting.popleft()
            if (real := os.path.realpath(folder)) in seen:
                continue
            seen.add(real)
            try:
                names = sorted(os.listdir(folder))
            except OSError as error:
                self.note("folder-unreadable", f"{folder} cannot be listed: {error.strerror}.")
                continue
            if (count := count + len(names)) > _MOST_ENTRIES:
                message = f"{root} holds over {_MOST_ENTRIES:,} entries; not all were searched."
                self.note("folder-too-large", message)
                return
            for name in names:
                if os.path.isfile(path := folder / name):
                    yield prefix + name, path
                elif os.path.isdir(path) and name != ".git" and prefix.count("/") < depth:
                    waiting.append((path, f"{prefix}{name}/"))

    def _listing(self, roots: Iterable[Path]) -> Iterator[tuple[str, Path]]:
        for root in roots:
            if root not in self._listed:
                self._listed[root] = dict(self._walk(root))
            yield from self._listed[root].items()

    def _of(self, folder: str | None) -> list[Path]:
        if folder is None:
            return [*(root for roots in self._roots.values() for root in roots), *self.models_dirs]
        return self._roots.get(_KINDS.get(folder.lower(), folder.lower()), [])

    def files(self, folder: str | None) -> Iterator[tuple[str, Path]]:
        """What a loader of that kind would offer: each name with its path."""
        return self._listing(self._of(folder))

    def find(self, name: str, folder: str | None = None) -> Found | None:
        """By the exact name, then in another case, then by the file's name in any folder."""
        if (parts := _parts(name)) is None:
            return None
        for root in self._of(folder):
            path = root.joinpath(*parts)
            if os.path.isfile(path) or (folder == "diffusers" and os.path.isdir(path)):
                return Found(path)
        whole, last = _key("/".join(parts)), _key(parts[-1])
        for listed, path in self.files(folder):
            if _key(listed) == whole:
                return Found(path, f"is spelled {listed} on disk")
        if _GENERIC.match(last):  # many models share such a name
            return None
        for kind in dict.fromkeys((folder, None)):
            alike = {
                os.path.realpath(path): path
                for _, path in self.files(kind)
                if _key(path.name) == last
            }
            if len(alike) == 1:
                (path,) = alike.values()
                return Found(path, f"is at {path}, where its loader does not look")
            if alike:
                return None
        return None


def open_folders(
    models_dirs: Sequence[str] = (),
    extra_model_paths: Sequence[str] = (),
    near: str | None = None,
) -> Folders:
    """Raises `InputError` for a named folder or file that is absent or unreadable.

    With no `models_dirs`, a models folder is looked for above `near` and the working folder.
    """
    folders = Folders()
    for typed in models_dirs:
        given = Path(os.path.abspath(typed_path(typed.replace("\0", "?"))))
        if not typed.strip() or not os.path.isdir(given):
            raise InputError(
                "no-models-folder",
                f"'{typed[:200]}' is {'a file' if os.path.isfile(given) else 'no folder'}.",
                "Give --models-dir ComfyUI's models folder, or the folder of the install.",
            )
        below = _models_under(given)
        nested = below and (_holds_models(below) or not _holds_models(given))
        folders.add_models(below if below and nested else given)
    if not models_dirs and (nearby := _nearby(near)):
        folders.add_models(nearby)
        message = f"Models are looked for in {nearby}. --models-dir names another folder."
        folders.note("models-folder-found", message, warning=False)
    named = [Path(os.path.abspath(typed_path(typed))) for typed in extra_model_paths]
    beside = (models.parent / extra_paths.NAME for models in folders.models_dirs)
    for file in dict.fromkeys((*filter(os.path.isfile, beside), *named)):
        try:
            folders.add_extra(file)
        except InputError as error:
            if file in named:
                raise
            folders.note(error.code, f"{error.message} Its folders are not searched.")
    return folders
