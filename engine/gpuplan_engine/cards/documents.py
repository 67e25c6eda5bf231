"""A JSON file as plain data, and plain data as structs with every wrong field named."""

import json
import math
import typing
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from ..core.errors import InputError
from ..core.reading import Fault, parse_json, read_limited, unreadable
from ..core.text import clean
from ..core.units import MIB
from ..schema.cards import Issue

LARGEST_BYTES = 4 * MIB
DEEPEST = 32
_LARGEST_NUMBER = 1 << 60
Shape = TypeVar("Shape", bound=msgspec.Struct)
_KINDS = {
    str: "text",
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    list: "a list",
    tuple: "a list",
    dict: "an object",
}


class NotJson(InputError):
    """The file was read, and its content is at fault."""

    def __init__(self, path: Path, why: str) -> None:
        self.why = clean(why)
        super().__init__("bad-card", f"{path} {why}", "`gpuplan save-card` saves a new card.")


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise ValueError(f"'{key[:40]}' has two values in one object")
        found[key] = value
    return found


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(key): _cleaned(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        raise Fault(f"is not valid JSON: {value} is not a number")
    return clean(value) if isinstance(value, str) else value


def read_json(path: Path) -> Any:
    """With all text safe to print. Raises `NotJson`, or `InputError` if it cannot be opened."""
    try:
        if not (data := read_limited(path, LARGEST_BYTES)).startswith(b"PK\x03\x04"):
            return _cleaned(parse_json(data, DEEPEST, object_pairs_hook=_once_each))
    except OSError as error:
        raise unreadable(path, error) from error
    except Fault as fault:
        raise NotJson(path, f"{fault}.") from None
    raise InputError("not-a-card", f"{path} is a zip.", "Unpack it, and name the card inside.")


def error(field: str, message: str) -> Issue:
    return Issue(level="error", field=field, message=message)


def warning(field: str, message: str) -> Issue:
    return Issue(level="warning", field=field, message=message)


def _shown(value: Any) -> str:
    return _KINDS[type(value)] if isinstance(value, list | dict) else json.dumps(value)[:40]


def _value(value: Any, kind: Any, field: str, issues: list[Issue]) -> Any:
    """None where it is wrong, which is then an issue."""
    options = typing.get_args(kind)
    if type(None) in options:
        kind = options[0]
    origin = typing.get_origin(kind) or kind
    is_struct = isinstance(origin, type) and issubclass(origin, msgspec.Struct)
    if is_struct and isinstance(value, dict):
        return shaped(value, kind, issues, f"{field}.")
    if origin is tuple and isinstance(value, list):
        of = typing.get_args(kind)[0]
        items = (_value(item, of, f"{field}[{n}]", issues) for n, item in enumerate(value))
        return tuple(item for item in items if item is not None)
    if origin in (int, float) and type(value) in (int, float):
        if not 0 <= value <= _LARGEST_NUMBER:
            issues.append(
                error(field, f"{_shown(value)} is {'negative' if value < 0 else 'too large'}.")
            )
            return None
        value = int(value) if value == int(value) else value
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:
        words = "an object" if is_struct else _KINDS.get(origin)
        words = words or f"one of {', '.join(typing.get_args(kind))}"
        words += " of texts" * (origin is dict)
        issues.append(error(field, f"Expected {words}, and found {_shown(value)}."))
        return None


def shaped(
    data: dict[str, Any], shape: type[Shape], issues: list[Issue], within: str = ""
) -> Shape | None:
    """Null is as missing, no number may be negative, and unknown keys are passed over.

    A wrong field is left out. The answer is None if that field is a required one.
    """
    values, whole = {}, True
    for field in msgspec.structs.fields(shape):
        given, name = data.get(field.name), within + field.name
        value = None if given is None else _value(given, field.type, name, issues)
        if value is not None or type(None) in typing.get_args(field.type):
            values[field.name] = value
        elif field.required:
            whole = False
            issues += [error(name, "It is missing.")] * (given is None)
    return shape(**values) if whole else None
