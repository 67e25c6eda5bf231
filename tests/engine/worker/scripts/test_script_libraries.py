"""Scripts that use transformers, PEFT and Accelerate. No model's folder here holds any weights."""

import json
import os
import subprocess
import sys
from itertools import accumulate
from pathlib import Path

import pytest

# Imported once, and so patched in place. Stand-ins cover libraries that a script imports itself.
WORKER = """\
import runpy, sys, peft, transformers.trainer, transformers.models.llama.modeling_llama
runpy.run_path(sys.argv[1])
"""
WIDTH, VOCABULARY = 128, 1024
TINY = {
    "model_type": "llama",
    "hidden_size": WIDTH,
    "intermediate_size": 2 * WIDTH,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "vocab_size": VOCABULARY,
    "tie_word_embeddings": True,
    "dtype": "bfloat16",
}
PARAMETERS = VOCABULARY * WIDTH + 10 * WIDTH**2 + 3 * WIDTH
SEVEN_B = {"model_type": "llama", "dtype": "bfloat16"}  # the class's defaults are Llama 7B's
START = """\
import torch
from transformers import AutoModelForCausalLM, BitsAndBytesConfig, Trainer, TrainingArguments
load = AutoModelForCausalLM.from_pretrained
rows = [dict.fromkeys(("input_ids", "labels"), torch.arange(32))] * 64
"""
CONNECTOR = """\
class _Connector:
    def __init__(self, accelerator="auto", strategy="auto", devices="auto", num_nodes=1):
        print(strategy, devices, num_nodes)
"""


@pytest.fixture(scope="module")
def worker():
    command = [sys.executable, "-c", WORKER, str(Path(__file__).with_name("forking_worker.py"))]
    settings = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | settings, text=True, **pipes) as process:
        yield process


@pytest.fixture
def run(run, tmp_path):
    """The record, or with `fails` the error."""

    def run_script(body, config=TINY, files=None, fails=False, **settings):
        for name, text in {"model/config.json": json.dumps(config), **(files or {})}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        result = run(body, START, **settings)
        assert isinstance(result, dict) == fails, result
        return result

    return run_script


def most(record, kind):
    trace = record.trace
    events = (event for event in trace.events if event and trace.kinds[abs(event) - 1] == kind)
    return max(accumulate(trace.sizes[abs(e) - 1] * (1 if e > 0 else -1) for e in events))


def test_a_7b_model_takes_no_ram(run):
    record = run(
        """
        import resource
        model = load("model")
        assert model.device.type == "cpu" and not model.training
        model.cuda()
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
        """,
        SEVEN_B,
    )
    assert int(record.output.split()[-1]) < 2 << 20  # KiB
    assert max(accumulate(record.trace.sizes)) == pytest.approx(2 * 6_738_415_616, abs=4096)


def test_from_pretrained_takes_its_options(run):
    record = run("""
        model = load("model", dtype=torch.float16, device_map="auto", num_hidden_layers=2)
        assert (model.device.type, model.dtype) == ("cuda", torch.float16)
        assert len(model.model.layers) == 2
        assert model.lm_head.weight is model.model.embed_tokens.weight
        model(torch.ones(1, 8, dtype=torch.long).cuda())
    """)
    assert "Pretrained weights are neither downloaded nor loaded." in record.trace.assumptions


def test_trainer_trains_evaluates_and_saves_nothing(run, tmp_path):
    record = run(
        """
        arguments = TrainingArguments(
            "out", per_device_train_batch_size=4, gradient_accumulation_steps=2, fp16=True,
            eval_strategy="steps", eval_steps=500, save_steps=1, save_total_limit=1,
        )
        model = load("model", dtype=torch.float32)
        Trainer(model=model, args=arguments, train_dataset=rows, eval_dataset=rows).train()
        """,
        loader_batches=2,
        steps=2,
    )
    assert (record.steps, record.batch_size, record.grad_accum, record.amp) == (2, 4, 2, "fp16")
    assert "validation" in {phase.name for phase in record.trace.phases}
    assert most(record, "optimizer") == pytest.approx(8 * PARAMETERS, abs=4096)
    assert record.diverted and not (tmp_path / "out").exists()


def test_accelerate_runs_with_a_gradient_scaler(run):
    record = run("""
        from accelerate import Accelerator
        accelerator = Accelerator(mixed_precision="fp16")
        model = load("model", dtype=torch.float32).train()
        model, optimizer, loader = accelerator.prepare(
            model, torch.optim.AdamW(model.parameters()), torch.utils.data.DataLoader(rows, 8)
        )
        for batch in loader:
            accelerator.backward(model(**batch).loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
    """)
    assert (record.ended, record.batch_size, record.amp) == ("steps", 8, "fp16")
    assert most(record, "optimizer") == 8 * PARAMETERS and record.leaks == []


def test_qlora_needs_no_bitsandbytes_and_trains_only_adapters(run):
    record = run(
        """
        import peft
        model = load("model", quantization_config=BitsAndBytesConfig(load_in_4bit=True))
        packed = torch.cuda.memory_allocated()
        model = peft.prepare_model_for_kbit_training(model)
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj"])).train()
        optimizer = torch.optim.AdamW(model.parameters())
        print(packed)
        for row in rows:
            model(**{name: ids[None].cuda() for name, ids in row.items()}).loss.backward()
            optimizer.step()
        """,
        steps=2,
    )
    half_a_byte_and_scales = 10 * WIDTH**2 * (1 / 2 + 4 / 64)
    expected = 2 * VOCABULARY * WIDTH + half_a_byte_and_scales
    assert int(record.output.split()[-1]) == pytest.approx(expected, rel=0.03)
    assert most(record, "optimizer") == 8 * 2 * 4 * WIDTH


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ('TrainingArguments("out", deepspeed="zero.json")', "DeepSpeed"),
        ('load("model", device_map={"model": 0, "lm_head": "cpu"})', "A model on cpu and cuda:0"),
        ('load("model", quantization_config={"quant_method": "gptq"})', "gptq quantisation"),
        ("import unsloth", "Unsloth"),
        ('import lightning_fabric.connector as c; c._Connector(strategy="fsdp")', "FSDP"),
    ],
)
def test_what_is_not_modelled_is_refused_at_its_line(run, line, named):
    files = {"unsloth.py": "raise SystemExit(3)", "lightning_fabric/connector.py": CONNECTOR}
    error = run(f"try: {line}\nexcept: pass", files=files, fails=True)
    assert error["code"] == "not-modelled"
    assert error["message"].startswith(named) and "train.py:5" in error["message"]


def test_lightning_starts_no_other_process(run):
    record = run(
        """
        from lightning_fabric.connector import _Connector
        _Connector(devices=[0, 1], num_nodes=2)
        torch.ones(1).cuda()
        """,
        files={"lightning_fabric/connector.py": CONNECTOR},
    )
    assert record.output.strip() == "ddp 1 1"
    assert "One of Lightning's 4 DDP processes is run." in record.trace.assumptions


def test_generate_runs_to_its_limit(run):
    record = run("""
        model, prompt = load("model", device_map="cuda"), torch.ones(1, 4, dtype=torch.long).cuda()
        for options in ({"do_sample": True}, {}):
            assert model.generate(prompt, max_new_tokens=3, **options).shape == (1, 7)
    """)
    assert any("`generate` never stops early" in line for line in record.trace.assumptions)


def test_lightning_cli_finds_stubs_without_another_program(run):
    finder = """\
import subprocess, sys
def get_search_context(*, search_path=None):
    return search_path or subprocess.check_output([sys.executable, "-c", ""])
"""
    record = run(
        """
        import pathlib, typeshed_client.finder
        assert pathlib.Path.cwd() in typeshed_client.finder.get_search_context()
        torch.ones(1).cuda()
        """,
        files={"typeshed_client/finder.py": finder},
    )
    assert record.diverted == []
