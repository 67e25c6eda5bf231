"""`gpuplan history`, as JSON."""

import csv
import json
from pathlib import Path

import pytest

from gpuplan_engine.api.comparing import compare_results
from gpuplan_engine.cli import main
from gpuplan_engine.schema.history import NewEntry
from gpuplan_engine.schema.measuring import ResultsRequest, Series
from gpuplan_engine.store import history, history_file


def save(
    seconds, title="python /home/me/train.py", kind="benchmark", device="cpu", name="step", **result
):
    samples = tuple(seconds * (1 + step / 100) for step in range(6))
    series = Series(name=name, unit="s", higher_is_better=False, samples=samples)
    history.add(
        NewEntry(
            kind=kind,
            title=title,
            summary=title,
            device=device,
            series=(series,),
            result={"command": title, **result},
        )
    )


@pytest.fixture
def ask(capsys, monkeypatch):
    monkeypatch.setattr(main, "prepare_process", lambda: None)

    def ask(*args, status=0):
        assert main.run(["history", *args], "gpuplan") == status
        answer = json.loads(capsys.readouterr().out)
        if not answer["ok"]:
            return answer["error"]
        return answer["result"] | {"codes": [notice["code"] for notice in answer["notices"]]}

    return ask


def test_listing_and_its_filters(ask, monkeypatch):
    assert ask()["entries"] == []
    with monkeypatch.context() as patch:
        patch.setattr(history.clock, "now", lambda: "2020-01-05T00:00:00+00:00")
        save(1, "Old run")
    save(1, "new run", "demo", "NVIDIA RTX 4090")
    save(1, "other")
    for args, ids in {
        "": [3, 2, 1],
        "list --limit 1": [3],
        "--kind BENCHMARK list --search old": [1],
        "--device rtx-4090": [2],
        "--since 7d": [3, 2],
        "list --since 2020-01-01 --limit 0": [3, 2, 1],
    }.items():
        assert [entry["id"] for entry in ask(*args.split())["entries"]] == ids
    assert ask("show", "#3")["result"] == {"command": "other"}


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("show 9", "unknown-entry"),
        ("show x", "usage"),
        ("show " + "9" * 30, "usage"),
        ("--since soon", "bad-date"),
        ("--kind demo delete --all --yes", "usage"),
        ("compare 1 1", "same-entry"),
        ("compare 1 2", "nothing-to-compare"),
        ("delete", "usage"),
        ("delete 1 9", "unknown-entry"),
        ("delete --all", "not-confirmed"),
        ("export 1", "usage"),
        ("export . --force", "unwritable"),
        ("export no/such.json", "unwritable"),
        ("export --kind demo", "nothing-to-export"),
    ],
)
def test_a_refusal_loses_nothing(ask, args, code):
    save(1)
    save(1, name="other")
    assert ask(*args.split(), status=2)["code"] == code
    assert history.numbers()[0] == [1, 2]


def test_comparing_warns_of_other_devices_and_can_gate(ask):
    save(4)
    save(1)
    save(1, device="T4")
    same = ask("compare", "1", "2", "--ci")
    assert same["verdict"] == "improved" and same["measurements"][0]["ratio"] == pytest.approx(4)
    assert "devices-differ" not in same["codes"]
    assert "devices-differ" in ask("compare", "1", "3")["codes"]
    assert ask("compare", "2", "1", "--ci", status=1)["verdict"] == "regressed"


def test_comparing_warns_of_a_busy_machine_and_another_set_up(ask):
    save(1, threads=2, undisturbed=True)
    save(1, threads=2, undisturbed=None)
    save(4, threads=8, undisturbed=False)
    warnings = {"disturbed", "setups-differ"}
    assert not warnings & {*ask("compare", "1", "2")["codes"]}
    assert warnings <= {*ask("compare", "1", "3")["codes"]}


def test_a_torch_upgrade_is_judged_and_named(ask):
    save(1, torch_version="2.6.0")
    save(9, torch_version="2.7.0")
    found = ask("compare", "1", "2", "--ci", status=1)
    assert found["verdict"] == "regressed" and "torch-differs" in found["codes"]


@pytest.mark.parametrize(
    ("after", "code"),
    [
        ({}, None),
        ({"undisturbed": False}, "disturbed"),
        ({"cpu_busy": True}, "disturbed"),
        ({"threads": 1}, "setups-differ"),
        ({"device": "T4"}, "devices-differ"),
    ],
)
def test_runs_not_measured_alike_get_no_verdict_even_once_exported(ask, after, code):
    save(1, threads=2, undisturbed=True)
    save(9, **{"threads": 2, "undisturbed": True} | after)
    found = ask("compare", "1", "2", "--ci", status=0 if code else 1)
    (only,) = found["measurements"]
    assert found["verdict"] == only["verdict"] == ("cannot-tell" if code else "regressed")
    assert only["ratio"] == pytest.approx(1 / 9) and (only["ratio_low"] is None) == bool(code)
    assert not code or {code, "no-verdict"} <= {*found["codes"]}
    ask("compare", "2", "1", "--strict", status=1 if code else 0)
    for number in "12":
        ask("export", f"{number}.json", "--id", number)
    again = compare_results(ResultsRequest(before="1.json", after="2.json"))
    assert again.verdict == found["verdict"]


def test_an_export_names_no_command_unless_asked(ask):
    save(2)
    for name in ("out.json", "out.CSV"):
        assert "leaves out" in ask("export", name)["holds"]
        assert "train.py" not in Path(name).read_text()
        assert ask("export", name, "--full", status=2)["code"] == "file-exists"
        assert "train.py" not in Path(name).read_text()
        ask("export", name, "--full", "--force")
        assert "train.py" in Path(name).read_text()
    document = json.loads(Path("out.json").read_text())
    assert document["schema"] == "gpuplan.history-export/1"
    assert document["entries"] == ask("export", "--full")["entries"]
    assert ask("export", str(history_file.path()), "--force", status=2)["code"] == "unwritable"


def test_text_in_csv_is_no_formula_and_numbers_stay_numbers(ask):
    save(-2, "=1+1", device="@x", name="-a\nb")
    rows = list(csv.DictReader(ask("export", "--format", "csv", "--full")["text"].splitlines()))
    assert len(rows) == 6
    cells = [rows[0][key] for key in ("title", "device", "series", "value")]
    assert cells == ["'=1+1", "'@x", "'-a\\nb", "-2.0"]


def test_deleting(ask):
    for _ in range(3):
        save(1)
    assert ask("delete", "2")["deleted"] == [2]
    assert ask("delete", "--all", "--yes")["deleted"] == [1, 3]


@pytest.mark.parametrize("args", ["list", "show 1", "delete 1", "delete --all", "export"])
def test_every_command_reports_the_file_that_it_set_aside(capsys, ask, args):
    save(1)
    history_file.path().write_bytes(b"rubbish")
    main.run(["history", *args.split()], "gpuplan")
    assert "history.damaged-1.sqlite3" in capsys.readouterr().out
