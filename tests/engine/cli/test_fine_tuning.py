"""The slips of a first fine-tuning job, and the help that prevents them."""

import shlex

import click
import pytest

from gpuplan_engine.api import EstimateRequest, InputError, PlanRequest, estimate, plan
from gpuplan_engine.cli.main import group, run
from gpuplan_engine.sources import hub
from support import codes

SMALL = {"model": "example:llama-3.1-8b", "method": "formula", "gpu": "rtx-4090"}
QLORA = {**SMALL, "training": True, "lora_rank": 16, "quant": "nf4"}


@pytest.mark.parametrize("name", ["estimate", "predict", "lora", "plan"])
def test_help_has_each_flag_once_in_a_section_and_examples_that_parse(name, capsys):
    ctx = group.make_context("gpuplan", [])
    command = group.get_command(ctx, name)
    assert run([name, "--help"], "gpuplan") == 0
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    options = [param for param in command.params if isinstance(param, click.Option)]
    lines = out.partition("\nExamples:\n")[2].splitlines()
    firsts = [line.split()[0].rstrip(",") for line in lines if line[:4] == "  --"]
    assert sorted(firsts) == sorted(option.opts[0] for option in options if not option.hidden)
    assert {*" ".join(command.sections.values()).split()} <= {option.opts[0] for option in options}
    assert out.split("\nOptions:\n")[1].count("\n  -") <= 4
    for example in command.examples:
        assert example in out and command.make_context(name, shlex.split(example)[1:], ctx)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("estimate example:gpt2 --lora", "--training --lora-rank 16"),
        ("lora example:gpt2 --tokens 50M", "gpuplan plan"),
        ("plan example:gpt2 --num_train_epochs 3", "Count all epochs"),
        ("plan train.py --epochs 3", "go after `--`"),
        ("plan example:gpt2 --budget $20", "not money"),
        ("plan example:gpt2 --tokns 3", "Did you mean"),
    ],
)
def test_a_slip_is_told_what_to_write(line, words, capsys):
    assert run(line.split(), "gpuplan") == 2
    assert words in capsys.readouterr().out


def test_a_name_without_its_owner_gets_the_one_that_is_known(monkeypatch):
    def refuse(name, cache):
        raise InputError("model-not-found", "No such model.", "Check the spelling.")

    monkeypatch.setattr(hub, "fetch_config", refuse)
    with pytest.raises(InputError) as caught:
        estimate(EstimateRequest(model="Llama3.1-8B"))
    assert "example:llama-3.1-8b" in caught.value.hint


def test_adapters_that_are_not_trained_are_warned_of():
    assert "adapters-untrained" in codes(estimate(EstimateRequest(**SMALL, lora_rank=16)))
    assert "adapters-untrained" not in codes(estimate(EstimateRequest(**QLORA)))


def test_qlora_without_autocast_is_offered_it():
    def advice(**more):
        report = estimate(EstimateRequest(**QLORA, seq_len=2048, advice=True, **more))
        return {option.changes[0]: option for option in report.advice.options}

    assert advice()["autocast"].saving_bytes > 0 and "autocast" not in advice(amp="bf16")


def test_a_plan_and_its_launch_file_name_the_defaults_that_move_the_bill():
    def planned(**job):
        return plan(PlanRequest(job=EstimateRequest(**job), all_gpus=False, launch="torchrun"))

    def header(report):
        return " ".join(report.launch.replace("#", "").split())

    forward, bare = planned(**SMALL), planned(**QLORA)
    usual = planned(**QLORA, amp="bf16", target_modules=("all-linear",))
    assert "forward-only" in codes(forward) and "inference without gradients" in header(forward)
    assert "no-autocast" in codes(bare) and "on PEFT's default layers" in header(bare)
    assert not {"forward-only", "no-autocast"} & {*codes(usual)}
    assert "rank 16 on all-linear" in header(usual)
