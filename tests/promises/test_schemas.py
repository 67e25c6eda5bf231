"""The published schemas against what the commands print, with Textual and Rich out of reach."""

import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator as Validator

import json_schemas
import promises
from gpuplan_engine import cli
from outcomes import command
from stored_formats import format_at

ROOT = Path(__file__).resolve().parents[2]


def published(name):
    return json.loads((json_schemas.FOLDER / f"{name}.json").read_bytes())


def name_of(document):
    return document["schema"].removeprefix("gpuplan.").removesuffix("/1")


def closed(node):
    """The same schema, but refusing a key that it does not list."""
    if isinstance(node, list):
        return [*map(closed, node)]
    if not isinstance(node, dict):
        return node
    shut = {"additionalProperties": False} if "required" in node and "properties" in node else {}
    return {key: closed(value) for key, value in node.items()} | shut


def faults(schema, document):
    found = Validator(schema).iter_errors(document)
    return [f"{fault.json_path}: {fault.message[:200]}" for fault in found]


def strictly(line):
    return json.loads(line, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture(scope="module")
def toured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour") / "place"
    script = [sys.executable, ROOT / "tests/touring.py", folder]
    done = subprocess.run(script, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stdout + done.stderr
    return folder


@pytest.fixture(scope="module")
def stops(toured):
    return json.loads((toured / "tour.json").read_bytes())


def test_the_published_files_are_current():
    there = {path.name: path.read_text() for path in json_schemas.FOLDER.iterdir()}
    assert there == json_schemas.files(), "Run `python tools/json_schemas.py`."
    for name in ("envelope", "error", "profile"):  # between them, every keyword but prefixItems
        Validator.check_schema(published(name))


def test_every_command_runs_without_a_front_end_and_exits_as_it_should(stops):
    lines = [" ".join(["gpuplan", *stop["args"], ""]).replace(" --demo ", " ") for stop in stops]
    paths = [path for path, _ in promises.commands()]
    assert [path for path in paths if not any(ln.startswith(f"{path} ") for ln in lines)] == []
    assert {stop["got"] for stop in stops} == {0, 1, 2, 3, 130}


def test_each_answer_has_the_keys_of_its_result_and_no_others(stops):
    envelope, found = published("envelope"), []
    for stop in stops:
        assert len(stop["lines"]) == 1 or "--watch" in stop["args"], stop["args"]
        for document in map(strictly, stop["lines"]):
            assert document["ok"] == (stop["got"] < 2) == bool(stop["title"]), stop["args"]
            schema = closed(published(name_of(document)))
            if stop["title"]:
                results = schema["properties"]["result"]["anyOf"]
                [schema["properties"]["result"]] = [
                    result for result in results if result["title"] == stop["title"]
                ]
            wrong = faults(schema, document) + faults(envelope, document)
            found += [f"{stop['args']}: {fault}" for fault in wrong]
    assert found == []


def test_every_published_result_and_extra_key_is_seen(stops):
    for name, results in json_schemas.RESULTS.items():
        for title, result in results.items():
            seen = [json.loads(stop["lines"][-1]) for stop in stops if stop["title"] == title]
            assert seen and {name_of(document) for document in seen} == {name}, title
            assert {*result.sometimes} <= {key for each in seen for key in each["result"]}


def test_no_key_is_added_to_an_answer_without_a_schema():
    """For the branches that the tour does not take."""
    results = [result for each in json_schemas.RESULTS.values() for result in each.values()]
    known = {key for result in results for key in (*result.always, *result.sometimes)}
    added = {
        keyword.arg
        for path in Path(cli.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "answer"
        for keyword in node.keywords
    }
    assert "saved_to" in added and added - known <= {None, "details", "text"}


def test_a_usage_error_of_any_command_is_in_a_published_schema():
    for path, _ in promises.commands():
        status, document = command(*path.split()[1:], "--no-such-flag")
        assert status == 2 and not document["ok"], path
        assert faults(closed(published(name_of(document))), document) == [], path


@pytest.mark.parametrize(
    "spoil",
    [
        lambda document: document.pop("notices"),
        lambda document: document.update(ok=False),
        lambda document: document.update(schema="gpuplan.plan/1"),
        lambda document: document["result"]["gpus"][0].pop("name"),
        lambda document: document["result"]["gpus"][0].update(memory_bytes=None),
        lambda document: document["result"]["gpus"][0].update(memory_bytes=1.5),
    ],
)
def test_a_schema_refuses_a_wrong_answer_but_takes_a_new_key(spoil):
    document = command("list-gpus")[1]
    del document["result"]["gpus"][1:]
    document["result"]["gpus"][0]["from_a_later_release"] = 1
    assert not faults(published("list-gpus"), document)
    assert faults(closed(published("list-gpus")), document)
    spoil(document)
    assert faults(published("list-gpus"), document)


def test_whatever_the_commands_leave_behind_has_a_sample(toured):
    files = [*toured.glob("home/**/*"), *toured.glob("project/.gpuplan/**/*")]
    names = [path.relative_to(toured).as_posix() for path in files if path.is_file()]
    assert [name for name in names if format_at(name) is None] == []
