"""`[tool.gpuplan.review]`, from the nearest pyproject.toml that has it."""

import difflib
import fnmatch
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..core.errors import InputError
from ..core.reading import Fault, read_limited
from ..core.text import decode
from . import selecting
from .rules import RULES

_KEYS = ("select", "ignore", "exclude")
_MOST = 2**20


def _matches(pattern: Sequence[str], parts: Sequence[str]) -> bool:
    """Whether the pattern names the path, or a folder above it."""
    reached = {0}
    for piece in pattern:
        if piece == "**":
            reached = set(range(min(reached), len(parts) + 1))
        else:
            ahead = (at for at in reached if at < len(parts))
            reached = {at + 1 for at in ahead if fnmatch.fnmatch(parts[at], piece)}
        if not reached:
            return False
    return True


@dataclass(frozen=True)
class Settings:
    """With no `file`, the defaults. Each of `exclude` is a pattern's parts."""

    file: str | None = None
    select: tuple[str, ...] | None = None
    ignore: tuple[str, ...] = ()
    exclude: tuple[tuple[str, ...], ...] = ()

    def rules(self, named: Sequence[str] = (), ignored: Sequence[str] = ()) -> tuple[str, ...]:
        """Rules that are named win over the file. Those `ignored` never run."""
        chosen = named or (RULES if self.select is None else self.select)
        dropped = {*ignored, *(() if named else self.ignore)}
        return tuple([rule for rule in RULES if rule in chosen and rule not in dropped])

    def excludes(self, path: str, named: str) -> bool:
        """Both are absolute. A pattern does not count if the folder that was `named` fits it."""
        if not self.exclude or self.file is None:
            return False
        base = os.path.dirname(self.file)
        parts, top = (os.path.relpath(each, base).split(os.sep) for each in (path, named))
        below = top[0] not in (os.curdir, os.pardir)
        return any(_matches(p, parts) and not (below and _matches(p, top)) for p in self.exclude)


def _pattern(text: str) -> tuple[str, ...]:
    """As in .gitignore: a name with no slash inside it matches at any depth."""
    text = text.replace("\\", "/").rstrip("/")
    parts = tuple(part for part in text.split("/") if part not in ("", "."))
    return parts if "/" in text else ("**", text)


def _refused(file: str, words: str, hint: str = "Mend it, and try again.") -> InputError:
    return InputError("bad-settings", f"{file}: {words}.", hint)


def _table(file: str) -> Any:
    try:
        data = read_limited(file, _MOST)
    except OSError as error:
        raise _refused(file, f"it cannot be read ({error.strerror})") from None
    except Fault:
        raise _refused(file, "it is over the limit of 1 MiB") from None
    if "gpuplan" not in (text := decode(data)):
        return None
    import tomllib

    try:
        table: Any = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _refused(file, f"it is not valid TOML ({error})") from None
    for key in "tool", "gpuplan":
        table = table.get(key) if isinstance(table, dict) else None
    if not isinstance(table, dict):
        return None
    for key in table.keys() - {"review"}:
        if key in (*_KEYS, "analyze") or difflib.get_close_matches(key, ["review"]):
            hint = "These settings go under [tool.gpuplan.review]."
            raise _refused(file, f"[tool.gpuplan] has no key '{key}'", hint)
    return table.get("review")


def _read(file: str) -> Settings | None:
    if not os.path.isfile(file) or (table := _table(file)) is None:
        return None
    if not isinstance(table, dict):
        raise _refused(file, "tool.gpuplan.review is not a table")
    for key, value in table.items():
        if key not in _KEYS:
            near = "".join(f"Did you mean {k}? " for k in difflib.get_close_matches(key, _KEYS, 1))
            hint = f"{near}The keys are {', '.join(_KEYS)}."
            raise _refused(file, f"[tool.gpuplan.review] has no key '{key}'", hint)
        if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
            raise _refused(file, f"{key} is not a list of strings", f'Write {key} = ["..."].')
    origin = f", which {file} names"
    return Settings(
        file,
        selecting.known(table["select"], origin) if "select" in table else None,
        selecting.known(table.get("ignore", ()), origin),
        tuple(map(_pattern, table.get("exclude", ()))),
    )


class Finder:
    """Remembers each folder's answer."""

    def __init__(self) -> None:
        self._known: dict[str, Settings] = {}

    def of(self, folder: str) -> Settings:
        """`folder` is absolute. Raises `InputError` for settings that are wrong."""
        passed = []
        while folder not in self._known:
            passed.append(folder)
            parent = os.path.dirname(folder)
            found = _read(os.path.join(folder, "pyproject.toml"))
            if found or parent == folder:
                self._known[folder] = found or Settings()
            else:
                folder = parent
        self._known.update(dict.fromkeys(passed, self._known[folder]))
        return self._known[folder]


def rules_for(path: str) -> tuple[str, ...]:
    """The rules that the settings nearest to a file select."""
    return Finder().of(os.path.dirname(os.path.abspath(path))).rules()
