"""What past releases promised is still so, and the comparer sees each way of breaking it."""

import copy
import hashlib
import json
from typing import Any, Literal

import click
import msgspec
import pytest

import json_schemas
import promises
from promise_checks import Shapes, broken

# A record never changes. A new release adds a line.
RECORDS = {
    "0.1.0": "9a9cf29b8dfaa8ae08b3d14bbfbb82fc614947dcefcc6a74f0c935abb344bace",
    "0.2.0": "ae8f138ec038d609072a6d8d1380c3be7d619b77f519dc4284445465efeaf1d3",
}


@pytest.fixture(scope="module")
def now():
    return promises.current()


def test_the_records_are_as_they_were_released():
    files = promises.RELEASED.iterdir()
    assert {p.stem: hashlib.sha256(p.read_bytes()).hexdigest() for p in files} == RECORDS


@pytest.mark.parametrize("release", RECORDS)
def test_every_promise_is_kept(release, now):
    assert broken(promises.releases()[release], now) == []


def test_a_release_is_recorded_once(now, tmp_path, monkeypatch):
    monkeypatch.setattr(promises, "current", lambda: now)
    path = promises.release(tmp_path)
    assert broken(json.loads(path.read_bytes()), now) == []
    path.write_text("as released")
    with pytest.raises(FileExistsError):
        promises.release(tmp_path)
    assert path.read_text() == "as released"


def struct(name="Inner", **fields):
    return msgspec.defstruct(name, fields.items())


def changes(old, new):
    before, after = json_schemas.Builder(), json_schemas.Builder()
    roots = before.of(struct("Top", key=old)), after.of(struct("Top", key=new))
    return Shapes(before.defs, after.defs).changes(*roots, "result")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (int, int),
        (int | None, int),
        (Any, str),
        (Literal["a"], Literal["a", "b"]),
        (Literal["a"] | None, Literal["a"] | Literal["b"] | None),
        (struct(a=int), struct("Renamed", a=int, b=str | None)),
        (tuple[struct(a=int), ...], list[struct(b=int, a=int)]),
        (struct(a=int) | struct("Two", b=int), struct(a=int, c=int) | struct("Two", b=int)),
    ],
)
def test_an_addition_is_no_break(old, new):
    assert changes(old, new) == []


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (struct(a=int, b=int), struct(a=int), ".b is gone"),
        (int, str, " was integer, and can now be string"),
        (int, float, " was integer, and can now be number"),
        (int, int | str, " was integer, and can now be string"),
        (int, Any, " was integer, and can now be anything"),
        (int | str, int, " is no longer string"),
        (int | None, None, " is no longer integer"),
        (int, int | None, " can now be null"),
        (struct(a=int), struct(a=int) | None, " can now be null"),
        (struct(a=int) | None, struct(a=bool) | None, ".a was integer, and can now be boolean"),
        (struct(a=int), struct(a=int) | struct("Two", b=int), ".a is gone"),
        (Literal["a", "b"], Literal["a", "c"], " is never 'b' now"),
        (Literal["a", "b"] | None, Literal["a"] | None, " is never 'b' now"),
        (Literal["a"], str, " no longer lists its values"),
        (list[struct(a=int)], list[struct(b=int)], "[].a is gone"),
        (dict[str, int], dict[str, int | None], ".* can now be null"),
        (list[int], int, " was array, and can now be integer"),
        (tuple[int, int], tuple[int, int, int], " no longer has 2 items"),
        (tuple[int, int], tuple[int, str], "[1] was integer, and can now be string"),
    ],
)
def test_a_break_is_named_with_its_place(old, new, words):
    assert changes(old, new) == [f"result.key{words}"]


def test_a_struct_within_itself_is_compared_once():
    def tree(kind):
        keys = {"size": {"type": kind}, "next": {"$ref": "#/$defs/Tree"}}
        return {"Tree": {"type": "object", "required": [*keys], "properties": keys}}

    root = {"$ref": "#/$defs/Tree"}
    assert len(Shapes(tree("integer"), tree("string")).changes(root, root, "tree")) == 1


_RESULTS = "schemas/estimate/properties/result/anyOf"
_GPU, _REQUEST = "commands/gpuplan estimate/--gpu", "api/EstimateRequest/parameters"
GONE = object()


def edited(record, path, value):
    """A copy of the parts along `path`, with the last set or removed."""
    key, _, rest = path.partition("/")
    key, record = int(key) if key.isdigit() else key, copy.copy(record)
    if rest or value is not GONE:
        record[key] = edited(record[key], rest, value) if rest else value
    else:
        del record[key]
    return record


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("schemas/plan", GONE, "the schema plan is gone"),
        (f"{_RESULTS}/1", GONE, "result of `estimate FILES, --workflow` is gone"),
        (f"{_RESULTS}/0/properties/verdict", GONE, "`estimate MODEL`.verdict is gone"),
        (f"{_RESULTS}/0/required", [], "`estimate MODEL`.verdict is no longer required"),
        ("schemas/plan/then/required", ["result"], "plan.notices is no longer required"),
        ("schemas/plan/properties/schema/enum", ["gpuplan.plan/2"], "never 'gpuplan.plan/1'"),
        ("$defs/common.Failure/properties/hint", GONE, "error.error.hint is gone"),
        ("commands/gpuplan agent rollback", GONE, "`gpuplan agent rollback` is gone"),
        ("commands/gpuplan estimate/--rank", GONE, "--rank is gone"),
        ("commands/gpuplan estimate/--ci/takes", "text", "--ci now takes a value"),
        (f"{_GPU}/takes", GONE, "--gpu no longer takes a value"),
        (f"{_GPU}/takes", "integer", "--gpu took text, and now takes integer"),
        (f"{_GPU}/required", True, "--gpu is now required"),
        ("commands/gpuplan doctor/argument 1", {"required": True}, "argument 1 is now required"),
        ("commands/gpuplan processes/--format/choices", ["text"], "no longer accepts csv"),
        ("commands/gpuplan agent apply/--timeout/default", 1, "default of --timeout was 600"),
        ("commands/gpuplan agent apply/--test/many", GONE, "--test no longer takes several"),
        ("exit_codes/MissingError", 2, "MissingError no longer exits with 3"),
        ("codes", [], "the code no-torch is gone"),
        ("api/kv_cache", GONE, "api.kv_cache is gone"),
        ("api/Session.close", GONE, "api.Session.close is gone"),
        ("api/estimate/parameters/session", GONE, "api.estimate: session is gone"),
        ("api/estimate/parameters/request/position", GONE, "the position of request"),
        ("api/estimate/returns", ["EstimateReport", "None"], "returns EstimateReport or None"),
        (f"{_REQUEST}/new", {"required": True}, "new is now required"),
        (f"{_REQUEST}/batch_size/default", "2", "default of batch_size was 1, and is 2"),
        (f"{_REQUEST}/seq_len/accepts", ["int"], "seq_len no longer accepts None"),
        ("api/InputError/bases", ["Exception"], "InputError is no longer a GpuplanError"),
        ("$defs/gpus.GpuList/properties/notices", GONE, "api.GpuList.notices is gone"),
    ],
)
def test_a_broken_promise_is_found(now, path, value, words):
    assert words in "\n".join(broken(now, edited(now | {"words": []}, path, value)))


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("schemas/new", {}),
        ("commands/gpuplan new", {"argument 1": {"required": True}}),
        ("commands/gpuplan estimate/--new", {"takes": "text"}),
        ("commands/gpuplan estimate/--timeout/takes", "text"),
        (f"{_REQUEST}/new", {"accepts": ["int"], "default": "0"}),
        (f"{_REQUEST}/batch_size/accepts", ["None", "int"]),
    ],
)
def test_a_new_promise_breaks_none(now, path, value):
    assert broken(now, edited(now, path, value)) == []


def test_a_command_is_recorded_with_every_spelling():
    options = [
        click.Argument(["files"], nargs=-1, required=True),
        click.Option(["--size", "-s"], default=3, hidden=True),
        click.Option(["--fast/--slow"]),
    ]
    size = {"takes": "integer", "default": 3}
    assert promises.flags(click.Command("c", params=options)) == {
        "argument 1": {"takes": "text", "many": True, "required": True},
        "--size": size,
        "-s": size,
        "--fast": {},
        "--slow": {},
    }
