"""ComfyUI's `extra_model_paths.yaml`: named sections that add folders of each kind."""

import os
from pathlib import Path
from typing import NamedTuple

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.reading import Fault, read_limited
from ..core.text import decode

NAME = "extra_model_paths.yaml"
_MOST_BYTES, _MOST_DEPTH, _MOST_ALIASES, _MOST_FOLDERS = 64 * 1024, 16, 20, 2000
_HINT = "ComfyUI's extra_model_paths.yaml.example shows the form."


class Extra(NamedTuple):
    kind: str
    path: Path
    first: bool


def _bad(path: Path, why: str) -> InputError:
    return InputError("bad-model-paths", f"{path} {why}.", _HINT)


def _document(path: Path) -> object:
    import yaml

    if not os.path.isfile(path):
        raise _bad(path, "is a folder" if os.path.isdir(path) else "is no file")
    try:
        data = read_limited(path, _MOST_BYTES)
    except OSError as error:
        raise _bad(path, f"cannot be read: {error.strerror}") from error
    except Fault as fault:
        raise _bad(path, str(fault)) from None
    text, depth, aliases = decode(data), 0, 0
    try:
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if depth > _MOST_DEPTH:
                raise _bad(path, f"is nested more than {_MOST_DEPTH} deep")
            if aliases > _MOST_ALIASES:
                raise _bad(path, f"has more than {_MOST_ALIASES} YAML aliases")
        return yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise _bad(path, f"is not valid YAML{line}: {(error.problem or '')[:120]}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError) as error:
        raise _bad(path, "is not valid YAML") from error


def _joined(base: Path, typed: str) -> Path:
    """A file written on Windows is often read from WSL or a container."""
    typed = os.path.expandvars(typed.strip().replace("\0", ""))
    return Path(os.path.normpath(base / typed_path(typed, folder=str(base), new=True)))


def read_extra_paths(path: Path) -> list[Extra]:
    """Raises `InputError`. Paths are relative to `base_path`, and that to the file."""
    document = _document(path)
    if document is None:
        return []
    if not isinstance(document, dict):
        raise _bad(path, "has no named sections")
    found: list[Extra] = []
    for name, section in document.items():
        if section is None:
            continue
        if not isinstance(section, dict):
            raise _bad(path, f"has '{str(name)[:40]}' outside a section: indent it under a name")
        given = section.get("base_path") or ""
        if not isinstance(given, str | int):
            raise _bad(path, f"has a base_path in '{str(name)[:40]}' that is not a path")
        base = _joined(path.absolute().parent, str(given))
        for kind, value in section.items():
            if kind in ("base_path", "is_default") or value is None:
                continue
            lines = value if isinstance(value, list) else [value]
            if not all(isinstance(line, str | int) for line in lines):
                raise _bad(path, f"has a value for '{str(kind)[:40]}' that is not a path")
            found += (
                Extra(str(kind), _joined(base, line), bool(section.get("is_default")))
                for text in lines
                for line in str(text).splitlines()
                if line.strip()
            )
            if len(found) > _MOST_FOLDERS:
                raise _bad(path, f"names more than {_MOST_FOLDERS:,} folders")
    return found
