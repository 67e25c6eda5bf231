"""Small files that users name, and the dataset's own format."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from ..core.errors import InputError
from ..core.reading import Fault, parse_json, read_limited, unreadable
from ..core.units import MIB
from ..schema.learning import Row

FORMAT, VERSION = "gpuplan.dataset", 1
LARGEST_BYTES = 32 * MIB
HINT = "Name what `gpuplan dataset collect -o` wrote, or gpuboost's pairs.json."


def read_bytes(path: Path, largest: int, hint: str) -> bytes:
    if not os.path.isfile(path):
        what = "is not a regular file" if os.path.exists(path) else "does not exist"
        raise InputError("no-such-file", f"{path} {what}.", hint)
    try:
        return read_limited(path, largest)
    except OSError as error:
        raise unreadable(path, error) from error
    except Fault as fault:
        raise InputError("too-large", f"{path} {fault}.", hint) from None


def read_json(path: Path, code: str, hint: str) -> Any:
    try:
        return parse_json(read_bytes(path, LARGEST_BYTES, hint))
    except Fault as fault:
        raise InputError(code, f"{path} {fault}.", hint) from None


def check_version(document: dict[str, Any], path: Path, code: str, newest: int) -> None:
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise InputError(code, f"{path} has no valid version.", "Make it again.")
    if version > newest:
        message = f"{path} is of format {version}, and this gpuplan reads up to {newest}."
        raise InputError("newer-format", message, "Upgrade gpuplan.")


def dataset_rows(document: dict[str, Any], path: Path) -> list[Row]:
    check_version(document, path, "bad-dataset", VERSION)
    try:
        rows = msgspec.convert(document.get("rows"), list[Row])
    except (msgspec.ValidationError, UnicodeError) as error:
        message = f"{path} has wrong rows: {str(error)[:200]}."
        raise InputError("bad-dataset", message, HINT) from None
    for number, row in enumerate(rows, 1):
        if (row.ratio is None) != (row.label == "failed"):
            message = f"{path}: row {number} must have a ratio or have failed, and not both."
            raise InputError("bad-dataset", message, HINT)
    return [msgspec.structs.replace(row, rules=tuple(sorted(set(row.rules)))) for row in rows]


def dataset_bytes(rows: Sequence[Row]) -> bytes:
    """JSON with a row to a line, which suits diffs."""
    lines = ",\n".join(json.dumps(msgspec.to_builtins(row)) for row in rows)
    data = f'{{"format": "{FORMAT}", "version": {VERSION}, "rows": [\n{lines}\n]}}\n'.encode()
    if len(data) > LARGEST_BYTES:
        message = f"The dataset would be larger than {LARGEST_BYTES // MIB} MiB."
        raise InputError("too-large", message, "Collect fewer files at once.")
    return data
