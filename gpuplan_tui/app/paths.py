"""Paths as people give them to a terminal, and which files the app reads."""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from urllib.parse import unquote

from gpuplan_engine.core.paths import typed_path

# By suffix. A .json may be a workflow or a model's config.
KINDS = {
    ".json": "json",
    ".py": "python",
    **dict.fromkeys((".png", ".apng", ".webp"), "image"),
    **dict.fromkeys((".mp4", ".mov", ".m4v", ".webm", ".mkv"), "video"),
    **dict.fromkeys((".safetensors", ".sft", ".gguf", ".ckpt", ".pt", ".pth", ".bin"), "weights"),
}
_CODE = {".py": "python", ".pyw": "python", ".ipynb": "notebook", "": "file"}
_LONGEST_DROP = 2000
_MOST_SCANNED, _MOST_OFFERED = 20_000, 50
_FILE_URI = re.compile(r"file://(?:localhost)?(?:/(?=[A-Za-z]:)|(?=/))(.+)", re.IGNORECASE)
_QUOTED = re.compile(r"\"([^\"]+)\"|'([^']+)'|(\S+)")


def kind_of(name: str) -> str | None:
    return KINDS.get(name[name.rfind(".") :].lower())


def code_kind_of(name: str) -> str | None:
    """A file with no suffix may be a script."""
    return _CODE.get(os.path.splitext(name)[1].lower())


def _readings(text: str) -> Iterator[Sequence[str]]:
    yield [text]
    yield re.split(r"\s*[;\r\n]\s*", text.rstrip(";"))
    text = text.removeprefix("& ")  # PowerShell's call operator
    with contextlib.suppress(ValueError):  # a quote that is not closed
        yield shlex.split(text)
    yield ["".join(groups) for groups in _QUOTED.findall(text)]  # Windows: a backslash is no escape


def _path(word: str) -> str:
    uri = _FILE_URI.fullmatch(word)
    return unquote(uri[1], errors="surrogateescape") if uri else typed_path(word)


def existing(text: str) -> tuple[str, ...]:
    """The files or folders that `text` names, bare, quoted, escaped or as URIs; else nothing."""
    if len(text) > _LONGEST_DROP or "\0" in text:
        return ()
    for words in _readings(text.strip()):
        paths = tuple(map(_path, words))
        if paths and all(map(os.path.exists, paths)):
            return paths
    return ()


def named(text: str) -> tuple[str, ...]:
    """As `existing`, but what is not there is kept, for an error to name."""
    words = (word.strip().strip("\"'") for word in text.replace("\0", "").split(";"))
    return existing(text) or tuple(_path(word) for word in words if word)


def whole(path: str) -> str:
    """Absolute, unless the working folder has been deleted."""
    try:
        return os.path.abspath(path)
    except OSError:
        return path


def brief(path: str) -> str:
    """From the working folder or the home folder, if it is inside one."""
    full = whole(path)
    for root, sign in ((whole(""), ""), (os.path.expanduser("~"), "~" + os.sep)):
        if root and full.startswith(root + os.sep):
            return sign + full[len(root) + 1 :]
    return full


def listed(found: Sequence[str]) -> str:
    """As `existing` reads it back."""
    names = [*map(brief, found)]
    return shlex.join(found) if len(names) > 1 and ";" in "".join(names) else "; ".join(names)


def nearby(
    typed: str, *, folders: bool = False, kind: Callable[[str], str | None] = kind_of
) -> list[str]:
    """Completions of a path: the files that the app reads, or else the folders."""
    start = max(typed.rfind("/"), typed.rfind(os.sep)) + 1
    folder, part = typed[:start], typed[start:].lower()
    try:
        with os.scandir(typed_path(folder) or os.curdir) as entries:
            found = [
                folder + entry.name + "/" * folders
                for entry in islice(entries, _MOST_SCANNED)
                if part in entry.name.lower()
                and not entry.name.startswith(".")
                and (entry.is_dir() if folders else kind(entry.name) and not entry.is_dir())
            ]
    except (OSError, ValueError):
        return []
    return sorted(found, key=lambda name: (not name.startswith(typed), name))[:_MOST_OFFERED]
