"""Bad settings, impossible shardings, odd files and other people's text."""

import ast
import contextlib
import io
import json
import shlex
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from rich.console import Console

from gpuplan_engine.api import InputError
from gpuplan_engine.schema.serving import ENGINES, command_line
from gpuplan_tui.present import serving
from gpuplan_tui.present.look import Look
from support import HOSTILE, codes, run, run_json, write_config

in_one_folder = settings(
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
SIZES = {"layers": 2, "kv_heads": 2, "head_dim": 64}
VLLM, LLAMA_CPP = {"engine": "vllm"}, {"engine": "llama.cpp"}


def printed(report, width=80, look=None):
    console = Console(file=io.StringIO(), width=width)
    console.print(serving.whole(report, width, look or Look()))
    return console.file.getvalue()


@pytest.mark.parametrize(
    ("model", "asked", "words"),
    [
        ("llama", {"seq_len": 0}, "bad-setting: --seq-len cannot be 0"),
        ("llama", {"batch_size": -1}, "bad-setting: --batch-size cannot be -1"),
        ("llama", {"gpus": 0}, "bad-setting: --gpus cannot be 0"),
        ("llama", {"seq_len": 1.5}, "seq_len"),
        ("llama", {"gpu_memory_utilization": float("nan")}, "--gpu-memory-utilization cannot"),
        ("llama", {"engine": "vlm"}, "Did you mean vllm?"),
        ("llama", {"kv_dtype": "q8_0"}, "It is for llama.cpp"),
        ("llama", {"kv_dtype": "f16,"} | LLAMA_CPP, "--kv-dtype has no ''"),
        ("llama", {"kv_dtype": "fp8,fp16"} | VLLM, "keeps keys and values in one"),
        ("llama", {"kv_dtype": "fp16", "dtype": "fp32"}, "differs from --dtype"),
        ("llama", {"block_size": 7} | VLLM, "--block-size cannot be 7"),
        ("llama", {"batch_size": 257} | LLAMA_CPP, "at most 256 sequences"),
        ("llama", {"quant": "nf4"} | LLAMA_CPP, "--quant nf4"),
        ("llama", {"layers": 2}, "--layers describes a model"),
        ("llama", {"gpus": 3} | VLLM, "4 attention heads. Use --gpus 1, 2, 4;"),
        ("llama", {"gpus": 4}, "2 key and value heads. Use --gpus 1, 2;"),
        ("llama", {"gpus": 3} | LLAMA_CPP, "bad-sharding: --gpus 3 cannot share this model"),
        ("qwen3_5_text", {"gpus": 4} | VLLM, "recurrent layers have 2 groups"),
        ("mixtral", {"gpus": 2, "model_args": {"num_local_experts": 3}}, "it has 3 experts"),
        ("llama", {"gpus": 2, "model_args": {"intermediate_size": 511}}, "MLP of width 511"),
        ("gpt2", {"gpus": 2}, "no tensor-parallel plan"),
        ("mistral", {"kv_dtype": "int4"}, "every layer is plain full attention"),
        (Path("absent.gguf"), {}, "model-not-found: There is no file or folder absent.gguf"),
        (None, {}, "No model is named"),
        (None, {"layers": 2, "kv_heads": 2}, "--head-dim is missing"),
        (None, SIZES | {"heads": 3}, "not a multiple of --kv-heads"),
        (None, SIZES | {"window": 8, "sliding_layers": 3}, "more than --layers"),
        (None, SIZES | {"latent_dim": 576}, "does not go with --latent-dim"),
        (None, SIZES | {"head_dim": 80, "kv_dtype": "q8_0"} | LLAMA_CPP, "head size, 80"),
    ],
)
def test_nonsense_is_refused_by_name(ask, model, asked, words):
    assert words in ask.refusal(model, **asked)


def test_an_unfamiliar_cache_is_refused_and_not_guessed(ask):
    assert "has index_topk" in ask.refusal(ask.config("novel", index_topk=2048))
    assert "which layers slide" in ask.refusal(ask.config("novel", sliding_window=128))
    assert "has ssm.state_size" in ask.refusal(ask.gguf("novel", {"ssm.state_size": 16}))
    assert "not a language model" in ask.refusal(ask.gguf("clip", {"block_count": None}))


def test_settings_that_cannot_apply_are_named(ask):
    report = ask(swa_full=True, block_size=32, seq_len=5000)
    assert codes(report) == ["past-model-context", "ignored-setting", "ignored-setting"]
    assert (report.request.swa_full, report.request.block_size) == (False, None)


def test_a_gguf_file_is_read_again_when_it_changes(ask):
    before = ask(ask.gguf()).kv_cache_bytes
    assert ask(ask.gguf(keys={"block_count": 3, "unused": 1})).kv_cache_bytes * 2 == before


def answers_or_refuses(ask, model, engine):
    with contextlib.suppress(InputError):
        report = ask(model, engine=engine, gpu="t4")
        assert report.kv_cache_bytes > 0 or not report.layout
        json.dumps(msgspec.to_builtins(report), allow_nan=False)
        assert "\x1b" not in printed(report)


@in_one_folder
@given(data=st.data(), engine=st.sampled_from(ENGINES))
def test_a_damaged_config_is_answered_or_refused(ask, data, engine):
    config = ask.config(data.draw(st.sampled_from([*ask.families, "novel"])))
    keys = [*config, "architectures", "layer_types", "text_config", "quantization_config"]
    odd = st.sampled_from([None, 0, -1, 1, 3, 1 << 70, 1.5, True, "8", HOSTILE, [], [HOSTILE], {}])
    config |= data.draw(st.dictionaries(st.sampled_from(keys), odd, min_size=1, max_size=2))
    answers_or_refuses(ask, config, engine)


@in_one_folder
@given(
    family=st.sampled_from(["llama", "gemma4", "deepseek2", "qwen35", "jamba", "lfm2", "\x1b[31m"]),
    keys=st.dictionaries(
        st.sampled_from(
            "block_count embedding_length context_length vocab_size attention.head_count "
            "attention.head_count_kv attention.key_length attention.key_length_mla "
            "attention.value_length_mla attention.sliding_window attention.shared_kv_layers "
            "attention.sliding_window_pattern ssm.state_size ssm.group_count expert_count".split()
        ),
        st.sampled_from([None, 0, -1, 1, 7, 1 << 30, 1.5, True, "x", [0, 1], [0, 2] * 3]),
        max_size=3,
    ),
    engine=st.sampled_from(ENGINES),
)
def test_odd_gguf_metadata_is_answered_or_refused(ask, family, keys, engine):
    states = {"ssm.inner_size": 512, "ssm.state_size": 32, "ssm.conv_kernel": 4}
    keys = (states | {"shortconv.l_cache": 3} if family.isalnum() else {}) | keys
    answers_or_refuses(ask, ask.gguf(family, keys, tensors={"blk.0.w": 1}), engine)


@pytest.mark.parametrize("width", [46, 80])
@pytest.mark.parametrize("name", ["it's $(id); [b] -x, 宽", "a long name, " * 9 + "end"])
def test_a_path_survives_being_pasted_from_the_screen(ask, name, width):
    Path(name).mkdir()
    write_config(name=f"{name}/config.json")
    file = ask.gguf(name=f"{name}.gguf")
    for report, place in ((ask(Path(name), **VLLM), Path(name)), (ask(file), file)):
        shown = serving.pasteable(report, width)
        assert max(line.cell_len for line in shown.split()) <= width
        assert shlex.split(shown.plain.replace("\\\n", "")) == shlex.split(report.engine_flags)
        assert shlex.split(report.engine_flags)[2] == str(place.resolve())
    report = ask(Path(name))
    shown = serving.pasteable(report, width)
    assert max(line.cell_len for line in shown.split()) <= width
    assert ast.dump(ast.parse(shown.plain)) == ast.dump(ast.parse(report.engine_flags))


def test_a_path_with_control_characters_is_not_pasted(ask):
    report = ask(ask.gguf(name="a\x1b[31m\n\udcff.gguf"))
    assert "-m MODEL.gguf" in report.engine_flags
    assert "fill in MODEL" in printed(report)


def test_plain_text_is_ascii_and_tells_the_verdict(ask):
    report = ask(gpu="t4", batch_size=10**6)
    text = printed(report, 60, Look(colour=False, unicode=False))
    assert text.isascii()
    assert "DOES NOT FIT" in text


def test_the_command_prints_json_without_torch_and_can_be_repeated(ask):
    report = ask(engine="llama.cpp", kv_dtype="q8_0,f16", weight_bytes=12345)
    command = shlex.split(command_line(report.request))[1:]
    done = run(*command, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert json.loads(done.stdout)["result"]["total_bytes"] == report.total_bytes
    assert not {"torch", "numpy", "rich"} & {*done.stderr.split()}
    assert run_json(*command, "--seq-len", "2K")[1]["result"]["request"]["seq_len"] == 2048
    code, reply = run_json(*command, "--seq-len", "2.5K")
    assert (code, reply["error"]["code"]) == (2, "usage")
