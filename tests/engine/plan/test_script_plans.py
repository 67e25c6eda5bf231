"""`plan` on a script. No worker runs here."""

import json

import pytest

from gpuplan_engine.api.dry_running import dry_run
from gpuplan_engine.catalog.gpus import all_capabilities
from gpuplan_engine.cli import main
from gpuplan_engine.core.errors import InputError
from gpuplan_engine.schema.dry_run import DryRunRequest
from script_records import GIB, MIB, StandIn, made_up


@pytest.fixture
def worker(monkeypatch):
    monkeypatch.setattr(main, "prepare_process", lambda: None)
    return StandIn(monkeypatch)


@pytest.fixture
def plan(capsys):
    def plan(*args, status=0):
        assert main.run(["plan", *args], "gpuplan") == status
        answer = json.loads(capsys.readouterr().out)
        return answer.get("result") or answer["error"]

    return plan


def by_age(old):
    def answer(job):
        new = job.capability >= (8, 0)
        like = [card for card in all_capabilities() if (card >= (8, 0)) == new]
        return made_up(batches=(9 * GIB,) * 3, like=like, dtype="bf16") if new else old(like)

    return answer


def test_cards_are_judged_as_dry_run_would_with_one_run_for_each_kind(worker, plan):
    worker.answer = by_age(lambda like: made_up(like=like, dtype="fp16"))
    result = plan("train.py", "--steps", "2K", "--", "--batch-size", "8")
    assert [job.args for job in worker.jobs] == [("--batch-size", "8")] * 2
    every = {option["gpu"]: option for option in result["options"] + result["rejected"]}
    for name, verdict in (("T4", "fits"), ("RTX 4080", "no"), ("RTX 4090", "fits")):
        report = dry_run(DryRunRequest(script="train.py", gpu=name))
        assert every[name]["verdict"] == report.verdict == verdict
    assert every["RTX 4090"]["total_bytes"] == report.total_bytes
    assert every["RTX 4090"]["job_seconds"] == pytest.approx(2000 * report.step_seconds)
    assert every["RTX 4090"]["command"].endswith("train.py --gpu 'RTX 4090' -- --batch-size 8")
    assert not result["with_one_change"]
    assert {(o["gpus"], o["strategy"], o["max_batch_size"]) for o in every.values()} == {
        (1, None, None)
    }


def refuses(like):
    raise InputError("trace-failed", "It needs Ampere.", "Fix it.")


@pytest.mark.parametrize(
    ("old", "words"),
    [(lambda like: made_up(like=like, dtype="bf16"), "no bf16"), (refuses, "needs Ampere")],
)
def test_a_card_that_cannot_run_the_script_is_rejected(worker, plan, old, words):
    worker.answer = by_age(old)
    assert words in next(o for o in plan("train.py")["rejected"] if o["gpu"] == "T4")["reason"]


def test_nothing_is_picked_for_a_script_that_leaks(worker, plan):
    worker.gives(leak=64 * MIB)
    result = plan("train.py", "--gpu", "h100", "--ci", status=1)
    assert result["cheapest"] is None
    assert "full by step" in result["options"][0]["reason"]


def test_a_card_that_a_leak_fills_before_the_job_ends_is_rejected(worker, plan):
    worker.gives(leak=64 * MIB)
    result = plan("train.py", "--steps", "500")  # 31 GiB by then
    assert "The job has 500" in next(o for o in result["rejected"] if o["gpu"] == "T4")["reason"]
    assert {o["verdict"] for o in result["options"]} == {"tight"}
    assert any("H100" in o["gpu"] for o in result["options"])


@pytest.mark.parametrize(
    ("launcher", "world_size", "start"),
    [
        ("skypilot", 1, "python"),
        ("slurm", 1, "python"),
        ("slurm", 2, "torchrun --standalone --nproc-per-node=1 --"),
        ("torchrun", 1, "torchrun --standalone --nproc-per-node=1 --"),
    ],
)
def test_launch_files_run_the_script(worker, plan, tmp_path, launcher, world_size, start):
    worker.gives(world_size=world_size)
    flags = ["--gpu", "h100", "--launch", launcher, "--", "--name", "a b; c"]
    text = plan(str(tmp_path / "train.py"), *flags)["launch"]
    assert text.splitlines()[-1].strip() == f"{start} train.py --name 'a b; c'"


@pytest.mark.parametrize(
    "line",
    [
        "train.py --batch-size 4",
        "train.py --gpus 2",
        "train.py --sweep batch",
        "train.py --launch slurm --script other.py",
        "train.py --provider nobody",
        "example:gpt2 --loader-batches 2",
        "example:gpt2 -- extra",
    ],
)
def test_what_does_not_apply_is_refused_before_any_code_runs(worker, plan, line):
    assert plan(*line.split(), status=2)["message"]
    assert not worker.jobs
