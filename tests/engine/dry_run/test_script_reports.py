"""What the engine makes of a script's record. No worker runs here."""

import json
import os
from pathlib import Path

import pytest

from gpuplan_engine.api import dry_running
from gpuplan_engine.cli import main
from gpuplan_engine.core.errors import Cancelled, InputError
from gpuplan_engine.schema.dry_run import DryRunRequest
from gpuplan_tui.main import FrontEnd
from script_records import FORWARD, GIB, MIB, MODEL, SOURCE, VALIDATE, StandIn, at, made_up


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(main, "prepare_process", lambda: None)
    return StandIn(monkeypatch)


def ask(gpu="t4", script="train.py", **settings):
    return dry_running.dry_run(DryRunRequest(script=script, gpu=gpu, **settings))


def codes(report):
    return {notice.code for notice in report.notices}


@pytest.mark.parametrize(
    ("script", "phase", "step", "gib", "first"),
    [
        ({}, "backward", 2, 3.5, MODEL),
        ({"loading": 5 * GIB}, "load", 0, 6, MODEL),
        ({"batches": (4 * GIB, GIB, GIB)}, "backward", 1, 7, FORWARD),
        ({"batches": (GIB,) * 20 + (2 * GIB,) + (GIB,) * 20}, "backward", 21, 5, FORWARD),
        ({"validation": (3 * GIB,)}, "validation", 4, 5, VALIDATE),
    ],
)
def test_the_peak_is_found_anywhere_and_the_lines_add_up(worker, script, phase, step, gib, first):
    worker.gives(**script)
    report = ask()
    assert (report.peak.phase, report.peak_step) == (phase, step)
    assert report.peak_allocated_bytes == gib * GIB + 20 * MIB
    assert max(point.allocated_bytes for point in report.timeline) == report.peak_allocated_bytes
    assert report.unowned.peak_bytes == 20 * MIB
    assert sum(line.peak_bytes for line in report.lines) == gib * GIB
    assert (report.lines[0].at.path, report.lines[0].at.line) == ("train.py", first)
    assert (report.verdict, report.growth) == ("fits", None)


def test_the_line_that_runs_out_is_named(worker):
    worker.gives(validation=(14 * GIB,))
    report = ask()
    assert (report.verdict, report.out_of_memory_line.line) == ("no", VALIDATE)
    assert ask("h100").out_of_memory_line is None


def test_a_leak_never_fits_and_fills_the_card_when_predicted(worker):
    worker.gives(leak=512 * MIB)
    report = ask(ci=True)
    assert (report.verdict, report.gates[0].passed) == ("tight", False)
    full = report.growth.fills_at_step
    worker.gives(leak=512 * MIB, batches=(GIB,) * (full - 2))
    assert ask().verdict == "tight"
    worker.gives(leak=512 * MIB, batches=(GIB,) * full)
    assert ask().verdict == "no"
    assert ask(None).growth.fills_at_step is None


@pytest.mark.parametrize(("leak", "verdict"), [(512, "fits"), (64 * 1024, "tight")])
def test_small_growth_is_listed_and_counts_if_a_run_could_fill_the_card(worker, leak, verdict):
    worker.gives(leak=leak)
    report = ask()
    assert (report.verdict, report.growth.bytes_per_step) == (verdict, leak)


def test_a_rise_in_too_short_a_run_is_not_called_fitting(worker):
    worker.gives(leak=8 * MIB, batches=(GIB,) * 2, leaks=None)
    report = ask(steps=1)
    assert worker.jobs[0].steps == 2
    assert (report.verdict, report.growth_checked) == ("tight", False)


def test_a_cut_loop_that_grows_is_projected_to_its_length(worker):
    worker.gives(validation=(100 * MIB,) * 3, keeps=True, full_batches=50)
    cut = ask(loader_batches=3)
    worker.gives(validation=(100 * MIB,) * 50, keeps=True, full_batches=50)
    assert cut.peak_allocated_bytes == ask().peak_allocated_bytes
    assert "loop-projected" in codes(cut)
    worker.gives(validation=(100 * MIB,) * 3, keeps=True, full_batches=5000)
    assert ask(loader_batches=3).out_of_memory_line.line == VALIDATE
    assert ask(loader_batches=9).verdict == "fits"  # the loop left by itself
    worker.gives(validation=(100 * MIB,) * 3, keeps=True)
    assert ask(loader_batches=3).verdict == "tight"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ({"validation": (MIB,)}, set()),
        ({"ended": "script"}, set()),
        ({}, {"validation-not-reached"}),
        ({"ended": "script", "guessed": [at(3)]}, {"placeholder-branch"}),
        ({"validation": (MIB,), "batches": (GIB, GIB, GIB // 2)}, {"batches-vary"}),
        ({"validation": (MIB,), "ended": "time-limit"}, {"time-limit"}),
    ],
)
def test_what_was_not_seen_is_said(worker, script, expected):
    worker.gives(**script)
    assert {n.code for n in ask().notices if n.severity == "warning"} == expected


def test_what_an_epoch_keeps_is_not_hidden_by_cutting_it_short(worker):
    script = {"leak": 8 * MIB, "batches": (GIB,) * 7, "epoch": 3, "ended": "script"}
    worker.gives(**script, leaks=[])
    assert ask().verdict == "fits"  # its epochs really are that short
    cut = ask(loader_batches=3)
    assert (cut.verdict, cut.growth.bytes_per_step) == ("tight", 8 * MIB)
    worker.gives(**script)
    assert ask(loader_batches=3).growth == cut.growth
    assert "loop-unchecked" in codes(ask(loader_batches=2))


def test_a_partial_run_is_an_error(worker):
    worker.gives(batches=(GIB,), ended="script")
    with pytest.raises(InputError, match="before its second step"):
        ask(loader_batches=1)
    worker.gives(batches=(GIB,) * 2, ended="time-limit")
    with pytest.raises(InputError, match="after 2 whole steps") as caught:
        ask()
    assert dry_running.script_output(caught.value) == ("loss 0.5",)


@pytest.mark.parametrize("error", [None, InputError("failed", "No.", "Fix it."), Cancelled()])
def test_the_scratch_folder_is_always_removed(worker, error):
    def answer(job):
        (locked := Path(job.scratch, "locked")).mkdir()
        (locked / "checkpoint").write_text("x")
        locked.chmod(0o500)
        if error:
            raise error
        return made_up()

    worker.answer = answer
    if error:
        with pytest.raises(type(error)):
            ask()
    else:
        ask()
    assert not os.path.lexists(worker.jobs[0].scratch)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"script": "nothing.py"}, "no file nothing.py"),
        ({"script": "."}, "is a folder"),
        ({"script": "a.ipynb"}, "notebook"),
        ({"script": "train.py --lr 1"}, "after `--`"),
        ({"steps": 0}, "--steps cannot be 0"),
        ({"timeout_seconds": float("nan")}, "--timeout"),
        ({"gpu": None, "ci": True}, "nothing to check"),
        ({"gpu": "rtx 4091"}, "4090"),
        ({"args": "--lr 1"}, "not valid"),
    ],
)
def test_bad_input_is_refused_before_any_code_runs(worker, settings, words):
    with pytest.raises(InputError, match=words):
        ask(**settings)
    assert not worker.jobs


def test_another_card_is_judged_without_a_run_only_where_that_is_sound(worker):
    worker.gives(like=[(8, 9)])
    request = DryRunRequest(script="train.py", gpu="a100-80gb")
    run = dry_running.record(request)
    moved = dry_running.on_another_card(run, "rtx-4090")
    assert dry_running.on_another_card(run, "t4") is None
    assert len(worker.jobs) == 1
    assert moved == ask("rtx-4090")
    Path("train.py").write_text(SOURCE + "batch = torch.cuda.mem_get_info()[0] >> 28\n")
    assert dry_running.on_another_card(dry_running.record(request), "rtx-4090") is None


def test_a_patch_that_fails_is_named_as_the_cause(worker):
    def answer(job):
        if job.source:
            raise InputError("failed", "NameError.", "Fix it.")
        return made_up()

    worker.answer = answer
    with pytest.raises(InputError, match="With the edits: NameError") as caught:
        dry_running.dry_run_patch(DryRunRequest(script="train.py"), "x")
    assert dry_running.script_output(caught.value) == ("epoch 1", "100%\\x07")


def test_flags_after_the_dashes_are_the_scripts(worker, capsys):
    worker.gives(leak=64 * MIB)
    line = "dry-run train.py --gpu t4 --ci -- --json --help -- x".split()
    assert main.run(line, "gpuplan", FrontEnd()) == 1
    assert worker.jobs[0].args == ("--json", "--help", "--", "x")
    out, err = capsys.readouterr()
    assert "Running your code: train.py" in err
    order = ["TIGHT", "Leaks 64", "Not in the peak: any validation", "T4:"]
    order += ["train.py:3  out = model(x)", "under no line", "Growth"]
    assert sorted(order, key=out.index) == order
    assert "loss 0.5" not in out


def test_an_error_is_json_and_the_scripts_output_is_on_stderr(worker, capsys):
    worker.gives(batches=(GIB,), ended="time-limit")
    assert main.run(["dry-run", "train.py", "--json"], "gpuplan", FrontEnd()) == 2
    out, err = capsys.readouterr()
    assert (json.loads(out)["schema"], json.loads(out)["ok"]) == ("gpuplan.dry-run/1", False)
    assert "loss 0.5" in err
    assert main.run(["dry-run", "train.py", "--lr", "1"], "gpuplan") == 2
    assert "after `--`" in capsys.readouterr().out
