"""Reads the settings file, and changes one key of it while keeping the user's comments."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.text import clean, decode
from ..schema.common import Notice
from ..schema.settings import MEANINGS, TAB_NAMES, Settings, SettingsReport
from .paths import settings_file

VERSION = 1
MOST_BYTES = 1 << 16
_DEFAULTS = Settings()
_SPELLINGS = {"models_dir": "models_dirs", "read_only": "readonly", "price_files": "prices"}
_TRUTHS = dict.fromkeys(("true", "yes", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("false", "no", "off", "0"), False)
# As typed, "C:\temp" would hold a tab, and "C:\Users" would not parse.
_STRING = re.compile(
    r"""\#[^\n]* | '[^'\n]*'
    | "(?P<windows>(?:[A-Za-z]:|~|\.\.?)\\[^\\"'\n][^"'\n]*)"
    | "(?:\\.|[^"\\\n])*"? """,
    re.VERBOSE,
)
_KEY = re.compile(r"""\s*["']?([\w-]+)["']?\s*=""")


def _bad(path: Path, cause: str, hint: str = "Correct it") -> InputError:
    return InputError("bad-settings", f"{path}: {cause}.", f"{hint}, or use gpuplan --no-settings.")


def _name(key: str) -> str:
    plain = key.lower().replace("-", "_")
    return _SPELLINGS.get(plain, plain)


def _nearest(key: str) -> str:
    import difflib

    near = difflib.get_close_matches(_name(key)[:40], MEANINGS, 1)
    return f"Did you mean {near[0]}?" if near else f"The settings are {', '.join(MEANINGS)}."


def _text(path: Path) -> str | None:
    try:
        if path.exists() and not path.is_file():
            raise _bad(path, "it is not a file", "Move it away")
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise _bad(path, f"it could not be read: {error.strerror}") from error
    if len(data) > MOST_BYTES:
        raise _bad(path, f"it is over the limit of {MOST_BYTES >> 10} KiB")
    return decode(data)


def _parsed(text: str) -> dict[str, Any]:
    """Raises `ValueError`."""
    import tomllib

    text = re.sub(r"\r\n?", "\n", text)
    text = _STRING.sub(lambda it: f"'{it['windows']}'" if it["windows"] else it[0], text)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise ValueError("its lists are nested too deeply") from error


def _table(path: Path, text: str) -> dict[str, Any]:
    try:
        table = _parsed(text)
    except ValueError as error:
        hint = 'Write each setting as name = "value"'
        raise _bad(path, f"it is not valid TOML: {error}", hint) from error
    named = {_name(key): value for key, value in table.items()}
    if len(named) < len(table):
        twice = next(name for name in named if [*map(_name, table)].count(name) > 1)
        raise _bad(path, f"it sets {twice} twice")
    version = named.pop("version", VERSION)
    if type(version) is not int or version < 1:
        raise _bad(path, f"version must be a whole number, such as {VERSION}")
    if version > VERSION:
        raise _bad(path, f"a newer gpuplan wrote it (version {version})", "Upgrade gpuplan")
    return named


def _checked(name: str, value: object) -> Any:
    """Raises `ValueError` with what it should have been."""
    default = getattr(_DEFAULTS, name)
    if isinstance(default, bool):
        if (truth := _TRUTHS.get(str(value).lower())) is None:
            raise ValueError(f"{name} must be true or false")
        return truth
    if name == "gpu" and type(value) is int:  # gpu = 4090
        value = str(value)
    several = isinstance(default, tuple)
    items: list[Any] = value if several and isinstance(value, list) else [value]
    if not all(isinstance(item, str) and item.strip() for item in items):
        raise ValueError(f"{name} must be {'a list of paths' if several else 'text'}, in quotes")
    if any(re.search(r"[\x00-\x1f\x7f\ud800-\udfff]", item) for item in items):
        raise ValueError(f"{name} holds a control character: put a path in 'single quotes'")
    if name == "tab" and items[0].lower() not in TAB_NAMES:
        raise ValueError(f"tab must be one of {', '.join(TAB_NAMES)}")
    return tuple(items) if several else items[0].lower() if name in ("tab", "theme") else items[0]


def anchored(name: str, value: Any, folder: Path) -> Any:
    """With `~` expanded, and a relative path taken from `folder`."""
    if isinstance(value, tuple):
        return tuple(anchored(name, item, folder) for item in value)
    is_path = name in ("models_dirs", "prices")
    if name in ("python", "gpu"):  # or else a program on PATH, or a card's name
        is_path = bool(re.search(r"[/\\]|^[~.]|\.(json|vramcard)$", value, re.I))
        is_path |= name == "python" and os.path.isdir(folder / value)
    return os.path.abspath(folder / os.path.expanduser(value)) if is_path else value


def load() -> SettingsReport:
    """No file means the defaults. Raises `InputError` for one that cannot be understood."""
    path = settings_file()
    if (text := _text(path)) is None:
        return SettingsReport(path=str(path), exists=False)
    values, notices = {}, []
    for name, value in _table(path, text).items():
        if name in MEANINGS:
            try:
                values[name] = anchored(name, _checked(name, value), path.parent)
            except ValueError as error:
                raise _bad(path, str(error)) from error
        else:
            what = f"the section [{name[:40]}]" if isinstance(value, dict) else name[:40]
            message = clean(f"{path}: {what} is no setting, and is ignored. {_nearest(name)}")
            notices.append(Notice(code="unknown-setting", severity="warning", message=message))
    return SettingsReport(
        path=str(path),
        exists=True,
        settings=Settings(**values),
        set=tuple(values),
        notices=tuple(notices),
    )


def known_name(key: str) -> str:
    if (name := _name(key)) not in MEANINGS:
        raise InputError("unknown-setting", f"There is no setting '{key[:40]}'.", _nearest(key))
    return name


def typed_value(name: str, words: Sequence[str]) -> Any:
    """What was typed for a setting, with paths taken from the working folder."""
    several = isinstance(getattr(_DEFAULTS, name), tuple)
    try:
        return anchored(name, _checked(name, [*words] if several else " ".join(words)), Path())
    except ValueError as error:
        raise InputError("bad-setting", f"{error}.", "Nothing was changed.") from error


def toml_value(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        return f"[{', '.join(map(toml_value, value))}]"
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _statements(text: str) -> list[str]:
    """The file in pieces that each parse alone, so that a list over several lines is one."""
    pieces, held = [], ""
    for line in re.findall(r"[^\r\n]*(?:\r\n?|\n)", text):
        held += line
        try:
            _parsed(held)
        except ValueError:
            continue
        pieces.append(held)
        held = ""
    return pieces


def change(name: str, value: object | None) -> None:
    """Set a key, or with None remove it. The rest of the file stays, and is saved as UTF-8."""
    from ..core.files import write_atomically

    path = settings_file()
    if (text := _text(path)) is None and value is None:
        return
    text = text or f"# `gpuplan settings` lists what can be set.\nversion = {VERSION}\n"
    _table(path, text)
    newline = "\r\n" if "\r\n" in text else "\n"
    pieces = _statements(text if text.endswith(("\n", "\r")) else text + newline)
    end = next((i for i, it in enumerate(pieces) if it.lstrip().startswith("[")), len(pieces))
    keys = [_name(found[1]) if (found := _KEY.match(it)) else None for it in pieces[:end]]
    line = "" if value is None else f"{name} = {toml_value(value)}{newline}"
    if name in keys:
        old = _STRING.finditer(pieces[keys.index(name)])
        remarks = " ".join(it[0].rstrip() for it in old if it[0].startswith("#"))
        kept = f"{line.rstrip()}  {remarks}".strip() + newline
        pieces[keys.index(name)] = kept if remarks else line
    else:
        pieces.insert(end, line)
    try:
        write_atomically(path.resolve(), "".join(pieces).encode())
    except OSError as error:
        message = f"{path} could not be written: {error.strerror}."
        raise InputError("unwritable", message, "Nothing was changed.") from error
