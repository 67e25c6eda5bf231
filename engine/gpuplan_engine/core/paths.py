"""A path as people type or paste it. Every path that a user gives goes through `typed_path`."""

import os
import re
from pathlib import Path

_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
_AROUND = " \t\r\n\u202a\u202c\ufeff"  # Windows' file properties put U+202A before a copied path


def _unquoted(text: str) -> str:
    text = text.strip(_AROUND)
    return text[1:-1] if len(text) > 2 and _QUOTES.get(text[0]) == text[-1] else text


def _at_home(text: str) -> str:
    try:
        return os.path.expanduser(text)
    except ValueError:  # no user has such a name
        return text


def typed_path(text: str | os.PathLike[str], *, folder: str = "", new: bool = False) -> str:
    """The first spelling that exists, so a file that really has such a name wins. Never raises.

    It is tried as typed; without quotes around it and with `~` expanded; with backslashes as
    separators; without a shell's escapes; and without a separator at the end. If none exists, only
    the quotes and `~` are dealt with, so a hub id or a saved name passes through. For a file that
    may be `new`, backslashes then are separators too. A relative path is looked for in `folder`.
    """
    typed = os.fspath(text)

    def exists(path: str) -> bool:
        return bool(path) and os.path.lexists(os.path.join(folder, path))

    if exists(typed):
        # So that nothing takes a real `~` for the home folder later.
        return os.path.join(os.curdir, typed) if _at_home(typed) != typed else typed
    if not (bare := _unquoted(typed)):
        return typed
    plain, slashed = _at_home(bare), _at_home(bare.replace("\\", os.sep))
    dragged = _at_home(re.sub(r"\\([^\w.])", r"\1", bare))  # as a terminal pastes a dropped file
    # On Windows, the last backslash of "C:\models\" escapes the quote, which stays in the path.
    trimmed = slashed.strip("\"'").rstrip("/" + os.sep)
    for path in (plain, slashed, dragged, trimmed) if os.sep == "/" else (plain, trimmed):
        if exists(path):
            return path
    parent, name = os.path.split(plain)
    return slashed if new and ("\\" in name or not exists(parent)) else plain


def in_any_case(path: Path) -> Path:
    """The file itself, else one beside it that differs only in case, as on Windows and macOS."""
    if os.path.lexists(path):
        return path
    try:
        names = [name for name in os.listdir(path.parent) if name.lower() == path.name.lower()]
    except (OSError, ValueError):
        return path
    return path.parent / min(names) if names else path
