"""What a release promises: JSON, commands and flags, exit and error codes, and the Python API.

python tools/promises.py            lists the promises of past releases that are now broken
python tools/promises.py --release  records this version's, which can be done only once
"""

import inspect
import json
import re
import sys
import types
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import msgspec

import gpuplan_engine
import json_schemas
from gpuplan_engine import api
from gpuplan_engine.cli.main import group
from promise_checks import broken

RELEASED = Path(__file__).resolve().parents[1] / "tests/promises/released"
_ERRORS = ("GpuplanError", "InputError", "MissingError", "Cancelled")
_CODE = r'"([a-z][a-z0-9-]*)"'
Entry = dict[str, Any]


def commands(command: click.Command = group, path: str = "gpuplan") -> Iterator[tuple[str, Any]]:
    """Each command and group, by the words that call it."""
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            inner = command.get_command(context, name)
            assert inner
            yield from commands(inner, f"{path} {name}")


def flags(command: click.Command) -> Entry:
    """Arguments are named by their position. What is false or absent is left out."""
    found, position = {}, 0
    for each in command.params:
        is_flag = getattr(each, "is_flag", False)
        plain = isinstance(each.default, str | int | float) and not is_flag
        facts = {
            "takes": None if is_flag else each.type.name,
            "choices": sorted(map(str, getattr(each.type, "choices", ()))),
            "default": each.default if plain else None,
            "many": each.multiple or each.nargs == -1,
            "required": each.required,
        }
        position += isinstance(each, click.Argument)
        spellings = [*each.opts, *each.secondary_opts]
        for name in [f"argument {position}"] if isinstance(each, click.Argument) else spellings:
            found[name] = {key: fact for key, fact in facts.items() if fact}
    return found


def _alternatives(hint: Any) -> list[str]:
    """A union's or a literal's members, spelled without their modules."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return sorted({word for arg in args for word in _alternatives(arg)})
    if origin is typing.Literal:
        return sorted(map(repr, args))
    if origin is typing.Annotated:
        return _alternatives(args[0])
    if origin:
        return [f"{origin.__name__}[{', '.join('|'.join(_alternatives(a)) for a in args)}]"]
    if isinstance(hint, list):
        return [f"[{', '.join('|'.join(_alternatives(a)) for a in hint)}]"]
    return ["None" if hint in (None, type(None)) else getattr(hint, "__name__", str(hint))]


def _signature(function: Any) -> Entry:
    signature, parameters = inspect.signature(function), {}
    for position, each in enumerate(signature.parameters.values()):
        facts: Entry = {"accepts": _alternatives(each.annotation)}
        if each.kind is not each.KEYWORD_ONLY:
            facts["position"] = position
        if each.default is not each.empty:
            facts["default"] = repr(each.default)
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts["required"] = True
        parameters[each.name] = facts
    if inspect.isclass(function):
        return {"parameters": parameters}
    return {"parameters": parameters, "returns": _alternatives(signature.return_annotation)}


def _api(builder: json_schemas.Builder) -> Entry:
    """Callers build requests and read reports, so each is held in its own direction."""
    found: Entry = {}
    for name in api.__all__:
        thing = getattr(api, name)
        if not inspect.isclass(thing):
            found[name] = _signature(thing)
            continue
        if issubclass(thing, msgspec.Struct) and not name.endswith("Request"):
            found[name] = {"holds": builder.of(thing)}
        else:
            found[name] = _signature(thing)
        found[name]["bases"] = [base.__name__ for base in thing.__mro__[1:] if _is_public(base)]
        for member, value in inspect.getmembers(thing):
            if member.startswith("_") and member not in ("__enter__", "__exit__"):
                continue
            if inspect.isfunction(value):
                found[f"{name}.{member}"] = _signature(value)
            elif isinstance(value, property):
                found[f"{name}.{member}"] = {}
    return found


def _is_public(base: type) -> bool:
    return base.__name__ in (*api.__all__, "Exception", "Struct")


def _codes() -> tuple[list[str], list[str]]:
    """The codes that are spelled where they are raised or given, and all strings like them."""
    files = Path(gpuplan_engine.__file__).parent.rglob("*.py")
    source = "\n".join(path.read_text("utf-8") for path in files)
    given = re.findall(rf"(?:\bcode=|\b(?:{'|'.join(_ERRORS)})\(\s*){_CODE}", source)
    return sorted({*given}), sorted({*re.findall(_CODE, source)})


def current() -> Entry:
    """`words` is not recorded: it lets a code move into a helper and still be found."""
    builder, (codes, words) = json_schemas.Builder(), _codes()
    return {
        "commands": {path: flags(command) for path, command in commands()},
        "exit_codes": {name: getattr(api, name).exit_code for name in _ERRORS},
        "codes": codes,
        "words": words,
        "api": _api(builder),
        "schemas": {name: builder.root(name) for name in json_schemas.names()},
        "$defs": dict(sorted(builder.defs.items())),
    }


def releases() -> dict[str, Entry]:
    return {path.stem: json.loads(path.read_bytes()) for path in sorted(RELEASED.glob("*.json"))}


def release(folder: Path = RELEASED) -> Path:
    """Raises `FileExistsError` if this version is recorded."""
    recorded = {key: value for key, value in current().items() if key != "words"}
    folder.mkdir(exist_ok=True)
    with (path := folder / f"{gpuplan_engine.__version__}.json").open("xb") as file:
        file.write(json_schemas.text_of(recorded, opened=2).encode() + b"\n")
    return path


@click.command(help=__doc__)
@click.option("--release", "record", is_flag=True)
def main(record: bool) -> None:
    now = current()
    found = [f"{name}: {words}" for name, old in releases().items() for words in broken(old, now)]
    if found:
        sys.exit("\n".join(found))
    if not record:
        print(f"Every promise of {', '.join(releases())} is kept.")
        return
    try:
        print(f"Wrote {release()}. Add its SHA-256 to tests/promises/test_released.py.")
    except FileExistsError as error:
        sys.exit(f"{error.filename} is released, and never changes. Raise the version first.")


if __name__ == "__main__":
    main()
