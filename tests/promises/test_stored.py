"""What earlier releases stored still opens whole, and what a later one stores is never lost."""

import contextlib
import csv
import json
import os
import pkgutil
import re
import shutil
import sqlite3
import zipfile
import zlib
from pathlib import Path

import msgspec
import pytest

import gpuplan_engine
from gpuplan_engine.api import EstimateRequest, estimate
from gpuplan_engine.schema.bench import Measurement
from gpuplan_engine.store import app_state, calibration, transfers
from outcomes import command
from rigging import rig
from standins import NET_PARAMETERS, SCRIPT, refreshing
from stored_formats import FORMATS, format_at
from support import run_json

ROOT = Path(__file__).resolve().parents[2]
STORED = ROOT / "tests/stored"
FOLDERS = sorted(path.name for path in STORED.glob("[0-9]*"))
SAMPLES = [
    (name, folder)
    for name, each in FORMATS.items()
    for folder in FOLDERS
    if any((STORED / folder).glob(each.files[0]))
]
GPT2 = "estimate example:gpt2 --method formula --seq-len 64"


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Stands in a copy of a folder of samples, and returns one format's files there."""

    def files(name, folder):
        place = shutil.copytree(STORED / folder, tmp_path / "place")
        (place / "project").mkdir(exist_ok=True)
        monkeypatch.setenv("GPUPLAN_HOME", str(place / "home"))
        monkeypatch.setenv("no_proxy", "*")
        monkeypatch.chdir(place / "project")
        return sorted(place.glob(FORMATS[name].files[0]))

    return files


def result(line, *more):
    status, document = command(*line.split(), *more)
    assert status == 0, document
    assert not re.search("damaged|unreadable|newer", str(document["notices"]))
    return document["result"]


def loaded(path, *without):
    return {k: v for k, v in json.loads(path.read_bytes()).items() if k not in without}


def plain(value):
    return json.loads(msgspec.json.encode(value))


def assert_within(stored, shown, at=""):
    """Every stored value is shown as it was. A later release may show more."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_within(value, shown[key], f"{at}.{key}")
    elif isinstance(stored, list):
        for value, other in zip(stored, shown, strict=True):
            assert_within(value, other, f"{at}[]")
    else:
        assert stored == shown, at


class Opens:
    """A method for each format, which gets its files."""

    def settings(file):
        found = result("settings")
        assert found["set"] == ["gpu", "ascii", "models_dirs"] and found["settings"]["ascii"]
        assert result(GPT2)["gpu"]["name"] == "RTX 4090"

    def state(file):
        state, notices = app_state.load()
        assert not notices
        assert_within(loaded(file, "format"), plain(state))

    def card(file):
        assert result("validate desk")["issues"] == []
        [gpu] = loaded(file)["gpus"]
        target = result(f"{GPT2} --gpu desk")["gpu"]["target"]
        assert target["empty_bytes"] == gpu["memory_total_bytes"] - gpu["memory_reserved_bytes"]
        assert_within(gpu["bandwidth"], target["bandwidth"])

    def transfer(file):
        stored = loaded(file)["measurement"]
        assert_within(stored, plain(transfers.latest(stored["uuid"])[0]))
        with rig("desktop") as made:
            _, found = run_json(*GPT2.split(), "--gpu", "local", env=made.variables)
        assert found["result"]["gpu"]["target"]["bandwidth"]["measured_at"] == stored["measured_at"]

    def calibration(*files):
        assert_within([*map(loaded, files)], plain(calibration.records()[0]))
        found = result(f"{GPT2} --gpu t4")["calibrated"]
        assert (found["verified_runs"], found["context_bytes"]) == (1, 400 << 20)
        assert "fp16 25.0" in found["basis"][-1]

    def profile(*files):
        listed = {each["config_hash"]: each for each in result("profile --list")["profiles"]}
        for stored in map(loaded, files):
            [run], shown = stored["runs"], listed[stored["config_hash"]]
            assert_within({key: stored[key] for key in stored.keys() & shown.keys()}, shown)
            for key in ("gpu", "peak_bytes", "basis", "run_seconds", "measured_at"):
                assert shown["measured"][0][key] == run[key]
        matched = result("estimate --workflow workflow.json --gpu rtx-4090")["measured"]
        assert matched["config_hash"] in listed  # a workflow's hash is part of the format

    def prices(file):
        found = result("prices")
        [oci] = [each for each in found["providers"] if each["provider"] == "oci"]
        assert (oci["origin"], oci["offers"], oci["date"]) == ("refreshed", 2, loaded(file)["date"])
        [best] = result("plan example:gpt2 --method formula --provider oci")["options"][:1]
        assert (best["gpu"], best["usd_per_hour"]) == ("H100 SXM", 80)

    def own_prices(file):
        options = result("plan example:gpt2 --method formula --provider our-cloud")["options"]
        assert {(each["gpu"], each["gpus"], each["usd_per_hour"]) for each in options} == {
            ("RTX 4000 Ada", 1, 0.3),
            ("H100 SXM", 8, 21.5),
            ("RTX 4090", 2, None),
        }

    def history(file):
        with contextlib.closing(sqlite3.connect(file)) as db:
            rows = db.execute("SELECT id, kind, entry, result FROM entries").fetchall()
        assert result("history")["total"] == len(rows) == len({row[1] for row in rows}) == 5
        for number, kind, entry, stored in rows:
            whole = json.loads(entry) | {"kind": kind, "result": json.loads(stored)}
            for key in ("at", "device") if whole["outcome"] else ():  # the entry has its own
                whole["outcome"]["measurement"].pop(key, None)
            assert_within(whole, result(f"history show {number}"))
        assert result("compare result.json result.json --save")["history_id"] == 6

    def export(file):
        assert_within(loaded(file)["entries"], result("history export --full")["entries"])
        [found] = result("compare history.json result.json")["measurements"]
        assert found["before"]["samples"] == [5] * 3 + [8] * 6

    def export_csv(file):
        """Only other programs read it, by its columns' names and places."""
        result("history export new.csv")
        old, new = (list(csv.reader(p.read_text().splitlines())) for p in (file, Path("new.csv")))
        assert [row[: len(old[0])] for row in new] == old

    def result(file):
        [found] = result("compare result.json result.json")["measurements"]
        assert found["after"] == loaded(file)["result"]["measurements"][0]["after"]

    def dataset(file):
        assert_within(loaded(file)["rows"], result("dataset summary dataset.json")["rows"])

    def model(file):
        assert result("model validate sample")["passed"]
        [model] = result("model list")["models"]
        assert model["in_use"]
        assert_within(loaded(file), model["manifest"])

    def run(*files):
        """The seals still hold, and the project has moved since."""
        runs = {loaded(file)["state"]: loaded(file) for file in files}
        for stored in runs.values():
            shown = result(f"agent status {stored['plan']['run_id']}")
            kept = ("state", "digest", "events", "checks", "measurement")
            assert_within({key: stored[key] for key in kept}, shown)
        patched = Path("train.py").read_bytes()
        assert (
            result(f"agent rollback {runs['applied']['plan']['run_id']}")["state"] == "rolled-back"
        )
        assert Path("train.py").read_bytes() == SCRIPT != patched
        assert result(f"agent apply {runs['approved']['plan']['run_id']}")["state"] == "applied"
        assert Path("serve.py").read_bytes() == patched
        assert len(result("agent list --all")["runs"]) == 2

    def review_settings(file):
        from outcomes import SCRIPT

        Path("slow.py").write_bytes(SCRIPT)
        quiet = {each["rule"] for each in result("analyze slow.py")["findings"]}
        file.write_text("")
        assert {each["rule"] for each in result("analyze slow.py")["findings"]} - quiet == {
            "tf32-off"
        }

    def bundle(file):
        with zipfile.ZipFile(file) as archive:
            archive.extractall("unpacked")
        for listed in loaded(Path("unpacked/manifest.json"))["files"]:
            assert Path("unpacked", listed["name"]).stat().st_size == listed["size_bytes"]
        assert result("validate unpacked/system.card.json")["valid"]
        profiles = Path("../home/data/profiles")
        shutil.rmtree(profiles)
        shutil.copytree("unpacked/profiles", profiles)
        assert len(result("profile --list")["profiles"]) == 2

    def cache(file):
        """An old entry is harmless, even under the name that today's has, or with a later mark."""
        request = EstimateRequest(model="net.py:Net", input_shapes=((8,),), gpu="t4", training=True)
        first, old = estimate(request), file.read_bytes()
        assert first.parameters == NET_PARAMETERS and first.breakdown.optimizer_bytes
        [today] = set(file.parent.iterdir()) - {file}
        today.write_bytes(old)
        today.with_name(f"{today.name}-later").write_bytes(FORMATS["cache"].newer(old))
        assert estimate(request).breakdown == first.breakdown


@pytest.mark.parametrize(("name", "folder"), SAMPLES)
def test_a_sample_opens_whole(name, folder, unpack):
    getattr(Opens, name)(*unpack(name, folder))


def _lines(*lines):
    return lambda file: [command(*line.format(file=file).split()) for line in lines]


def _refresh(file):
    with refreshing() as args:
        return [command("prices"), command(*args[:-1])]  # without --force


def _measure_again(file):
    stored = msgspec.convert(loaded(file)["measurement"], Measurement)
    return [transfers.latest(stored.uuid), transfers.save(stored)]


# Whatever reads or replaces each format. The first must name the cause.
MEETING = {
    "settings": _lines("settings", "settings set gpu t4", "settings unset gpu"),
    "state": lambda file: [app_state.load(), app_state.update({"tab": "doctor"})],
    "card": _lines(f"{GPT2} --gpu desk", "save-card desk --force"),
    "transfer": _measure_again,
    "calibration": _lines(f"{GPT2} --gpu t4", "estimate --clear-calibration"),
    "profile": _lines("profile --list", "profile --import theirs.json"),
    "prices": _refresh,
    "history": _lines("history", "compare result.json result.json --save", "history delete 1"),
    "export": _lines("compare {file} result.json", "history export {file}"),
    "result": _lines("compare {file} history.json"),
    "dataset": _lines("dataset summary {file}", "dataset collect --history -o {file}"),
    "model": _lines("model show sample", "model train --save --name sample"),
    "run": _lines(
        *(f"agent {verb} {{file.parent.name}}" for verb in ("rollback", "apply", "reject"))
    ),
}


@pytest.mark.parametrize(("name", "folder"), [each for each in SAMPLES if each[0] in MEETING])
def test_a_newer_version_is_refused_and_kept(name, folder, unpack, tmp_path):
    from comfy_server import vramsuite_profile

    files = unpack(name, folder)
    Path("theirs.json").write_text(json.dumps(vramsuite_profile()))
    newer = [FORMATS[name].newer(file.read_bytes()) for file in files]
    for file, data in zip(files, newer, strict=True):
        file.write_bytes(data)
    scripts = {path: path.read_bytes() for path in Path().glob("*.py")}
    for file in files:
        said = [str(each) for each in MEETING[name](Path(os.path.relpath(file)))]
        assert re.search("newer gpuplan|Upgrade gpuplan", said[0])
        assert not any("'internal'" in each for each in said)
    kept = [path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()]
    assert all(data in kept for data in newer)
    assert scripts == {path: path.read_bytes() for path in scripts}


def _bytes_of(name, path):
    if name == "bundle":
        with zipfile.ZipFile(path) as archive:
            return archive.read("manifest.json")
    return path.read_bytes()


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_has_a_sample_of_todays_version(name):
    each = FORMATS[name]
    assert all(any(STORED.glob(f"*/{pattern}")) for pattern in each.files)
    if each.declared:
        today = str(pkgutil.resolve_name(f"gpuplan_engine.{each.declared}"))
        found = {each.version_in(_bytes_of(name, p)) for p in STORED.glob(f"*/{each.files[0]}")}
        assert int(re.findall(r"\d+", today)[-1]) in found, "Add one with tests/stored/write.py."
        assert name in (*MEETING, "bundle", "cache")  # gpuplan never reads a bundle


def test_no_place_or_version_in_the_source_lacks_a_format():
    declared = {each.declared.rpartition(".")[0] for each in FORMATS.values() if each.declared}
    declared |= {"worker.tracing", "worker.dry_run.exporting"}  # stored only in cache entries
    engine, places, versioned = Path(gpuplan_engine.__file__).parent, set(), set()
    for path in (*engine.rglob("*.py"), *(ROOT / "gpuplan_tui").rglob("*.py")):
        text = path.read_text("utf-8")
        places |= {*re.findall(r'(data|cache)_folder\(\)[.\w()]* / "([^"]+)"', text)}
        if re.search(r'^[A-Z_, ]*(FORMAT|VERSION|SCHEMA) = (\d+$|"gpuplan\.)', text, re.M):
            versioned.add(".".join(path.with_suffix("").parts[len(engine.parts) :]))
    assert ("data", "cards") in places and "store.transfers" in versioned
    unsampled = [
        name
        for kind, name in places
        if not any(STORED.glob(f"*/home/{kind}/{name}"))
        and "" not in (format_at(f"home/{kind}/{name}"), format_at(f"home/{kind}/{name}/file"))
    ]
    assert (unsampled, versioned - declared) == ([], set())


def test_the_samples_are_small_and_name_no_machine():
    files = [path for path in STORED.glob("[0-9]*/**/*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < len(FOLDERS) * 100_000
    for path in files:
        data = path.read_bytes()
        data = zlib.decompress(data.partition(b"\n")[2]) if "cache" in path.parts[-3] else data
        folders = re.findall(rb"(?<![\w./-])/(?:home|root|work|tmp|usr|opt|Users)/[\w.-]*", data)
        assert {*folders} <= {b"/tmp/gpuplan-sample"}, path
