"""Policies that measure. The script prints a rate that depends on which version it is."""

import json
import os
from pathlib import Path

import pytest

from commands import PASS, PYTHON
from gpuplan_engine.agent import home, records
from gpuplan_engine.agent.policies import Policy
from gpuplan_engine.api import Cancelled, CancelToken, agent_outcomes
from gpuplan_engine.api import agent as api
from gpuplan_engine.measuring.pairing import measurement
from gpuplan_engine.schema.agent import ApplyRequest, Benchmark
from gpuplan_engine.schema.measuring import Series
from gpuplan_engine.store import history
from patching_runs import OLD, files_under, project, record_path, refusal, result

SOURCE = OLD.replace(b"import torch\n", b"import torch\nimport rates\nrates.tell(__file__)\n")
RATES = """
def tell(path):
    edited = b"torch.amp" in open(path, "rb").read()
    with open("count", "ab") as file:
        file.write(b".")
        count = file.tell()
    rates = {after} if edited else {before}
    print("secret_output; samples_per_second:", rates[count % len(rates)] + 0)
"""
SAME, FAST, SLOW, NOISY, BROKEN = [100], [150], [70], [60, 100, 170], [None]


def bench(command=f"{PYTHON} train.py"):
    return "--benchmark", command, "--metric", "samples_per_second", "--runs", 3


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(agent_outcomes, "local_devices", lambda: ["cpu"])


@pytest.fixture
def ready(tmp_path):
    def make(after, *policy, before=SAME, name="train.py"):
        project(tmp_path / "work", SOURCE, name)
        Path("torch.py").touch()
        Path("rates.py").write_text(RATES.format(before=before, after=after))
        plan = result("optimize", name, "--prepare", *policy)
        result("approve", plan["run_id"], "--confirm", plan["confirm_phrase"])
        return plan["run_id"]

    return make


def patched():
    return Path("train.py").read_bytes() != SOURCE


@pytest.mark.parametrize(
    ("policy", "after", "state"),
    [
        (Policy("minimum-speedup", 10), [149, 150, 151], "applied"),
        (Policy("minimum-speedup", 60), [149, 150, 151], "rolled-back"),
        (Policy("minimum-speedup", 10), [110, 150, 200], "rolled-back"),  # only the centre shows it
        (Policy("minimum-speedup", 0), [150], "rolled-back"),
        (Policy("no-regression"), [99.9, 100, 100.1], "applied"),
        (Policy("no-regression"), [149, 150, 151], "applied"),
        (Policy("no-regression"), [89, 90, 91], "rolled-back"),
        (Policy("no-regression"), [95.5, 96, 96.5], "rolled-back"),
        (Policy("no-regression"), [60, 100, 170], "awaiting-review"),
        (Policy("no-regression"), [150], "awaiting-review"),
        (Policy("no-regression", 30), [89, 90, 91], "applied"),
        (Policy("no-regression", 11), [89, 90, 91], "awaiting-review"),
        (Policy("no-regression", 2), [89, 90, 91], "rolled-back"),
        (Policy("manual-review"), [89, 90, 91], "awaiting-review"),
    ],
)
def test_decisions(policy, after, state):
    sides = ([100] * len(after), after)
    old, new = (Series(name="r", unit=None, higher_is_better=True, samples=s) for s in sides)
    assert policy.decide((), measurement(old, new, 0.01, 0.03)).state == state


def test_a_shown_speedup_is_kept_recorded_and_saved_once(ready):
    run = ready(FAST, "--min-speedup-percent", 20)
    applied = result("apply", run, *bench())
    assert (applied["state"], applied["policy"]) == ("applied", "minimum-speedup") and patched()
    assert applied["policy_percent"] == 20
    assert applied["measurement"]["ratio"] == pytest.approx(1.5)
    assert result("status", run)["measurement"] == applied["measurement"]
    assert not Path("count").exists() and "secret" not in record_path(run).read_text()
    assert history.entries()[0] == []
    assert result("save", run)["history_id"] == result("save", run)["history_id"]
    [entry], _ = history.entries()
    assert (entry.kind, entry.device, entry.outcome.rules) == ("apply", "cpu", ("deprecated-amp",))
    assert entry.outcome.measurement.verdict == "improved"
    assert os.getcwd() not in repr(entry) and "secret" not in repr(entry)


@pytest.mark.parametrize(
    ("after", "policy", "state", "status"),
    [
        (SAME, ("--min-speedup-percent", 5), "rolled-back", 1),
        (SLOW, ("--policy", "NO_REGRESSION"), "rolled-back", 1),
        (NOISY, ("--policy", "no-regression"), "awaiting-review", 1),
        (SLOW, ("--policy", "manual-review"), "awaiting-review", 0),
        (SLOW, (), "applied", 0),
    ],
)
def test_the_file_follows_the_decision(ready, after, policy, state, status):
    applied = result("apply", ready(after), *policy, *bench(), status=status)
    assert (applied["state"], patched()) == (state, state != "rolled-back")
    assert applied["measurement"]["after"]["samples"]
    assert ("kept-regression" in applied["notices"]) == (after == SLOW and patched())


@pytest.mark.parametrize("edited", [True, False])
def test_a_failed_benchmark_rolls_back_and_is_blamed_on_the_right_side(ready, edited):
    run = ready(BROKEN, "--policy", "no-regression", before=SAME if edited else BROKEN)
    applied = result("apply", run, *bench(), "--save", status=1)
    assert (applied["state"], applied["measurement"], patched()) == ("rolled-back", None, False)
    assert "TypeError" in applied["notices"]["benchmark-failed"]
    assert "TypeError" not in record_path(run).read_text()
    [entry], _ = history.entries()
    assert entry.outcome.measurement is None if edited else entry.outcome is None


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ((), "no-benchmark"),
        (("--dry-run",), "no-benchmark"),
        (("--policy", "validation-only"), "weaker-policy"),
        (("--policy", "manual-review", *bench()), "weaker-policy"),
        (("--policy", "no-regression", *bench()), "weaker-policy"),
        (("--min-speedup-percent", 19.9, *bench()), "weaker-policy"),
        (("--min-speedup-percent", "nan"), "bad-policy"),
        (("--policy", "no-regression", "--min-speedup-percent", 30), "bad-policy"),
        (("--metric", "x"), "usage"),
        (("--benchmark", " "), "bad-command"),
        (("--benchmark", "x", "--runs", 2), "bad-setting"),
        (("--benchmark", "x", "--metric", "widgets"), "no-direction"),
        (("--benchmark", "no-such-program"), "bad-command"),
        (("--benchmark", PASS), "benchmark-misses-file"),
    ],
)
def test_refusals_write_nothing(ready, args, code):
    run = ready(FAST, "--min-speedup-percent", 20)
    record = record_path(run).read_bytes()
    assert refusal("apply", run, *args)["code"] == code
    assert not patched() and files_under(record_path(run).parent) == {record_path(run): record}


def test_a_policy_needs_its_figure_and_a_change_of_it_is_told(ready):
    run = ready(FAST, "--policy", "manual-review")
    assert refusal("apply", run, "--policy", "minimum-speedup")["code"] == "bad-policy"
    applied = result("apply", run, "--policy", "validation-only")
    assert "policy-changed" in applied["notices"]
    assert any("in place of manual-review" in event["message"] for event in applied["events"])


def test_the_real_file_is_never_compared_with_itself(ready):
    run, here = ready(FAST), os.getcwd()
    elsewhere = refusal("trial", run, *bench(f'cd "{here}" && {PYTHON} train.py'))
    assert elsewhere["code"] == "benchmark-misses-file"
    tried = result("trial", run, *bench(f'{PYTHON} "{Path(here, "train.py")}"'))
    assert tried["trial"]["measurement"]["verdict"] == "improved" and not patched()


def test_an_editable_install_is_led_into_the_copies(ready, tmp_path, monkeypatch):
    run, site = ready(FAST, name="src/train.py"), tmp_path / "env/lib/python3/site-packages"
    site.mkdir(parents=True)
    (site / "work.pth").write_text(str(Path("src").absolute()))
    monkeypatch.setenv("VIRTUAL_ENV", str(tmp_path / "env"))
    Path("go.py").write_text(f"import site\nsite.addsitedir({str(site)!r})\nimport train")
    applied = result("apply", run, "--min-speedup-percent", 20, *bench(f"{PYTHON} go.py"))
    assert applied["measurement"]["verdict"] == "improved"


def test_a_failed_test_is_saved_and_not_measured(ready):
    run = ready(FAST)
    assert refusal("save", run)["code"] == "nothing-to-save"
    tried = result("trial", run, "--test", "exit 1", *bench(), "--save", status=1)
    [entry], _ = history.entries()
    assert tried["history_id"] == entry.id and entry.outcome.measurement is None


def test_cancelling_a_measurement_puts_the_original_back(ready):
    run, cancel = ready(FAST), CancelToken()

    def progress(step):
        if "pair 2" in step.stage:
            assert patched()
            cancel.cancel()

    request = ApplyRequest(run_id=run, benchmark=Benchmark(command=f"{PYTHON} train.py"))
    with pytest.raises(Cancelled):
        api.apply_run(request, progress=progress, cancel=cancel)
    assert (api.show_run(run).state, patched()) == ("approved", False)


def test_a_record_from_before_measurements_opens(ready):
    run = ready(FAST)
    result("trial", run)
    fields = json.loads(record_path(run).read_text())
    del fields["seal"], fields["measurement"], fields["trial"]["measurement"]
    record_path(run).write_text(json.dumps(fields | {"seal": records._seal(fields, home.key())}))
    assert result("apply", run)["state"] == "applied"
