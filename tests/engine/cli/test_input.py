"""Every format as people save it, and every path as they type it, through the command line."""

import json
import os
import shutil
from pathlib import Path

import click
import pytest

import workflow_graphs as graphs
from comfy_server import vramsuite_profile, vramsuite_run
from gpuplan_engine.cli.main import group
from gpuplan_engine.cli.paths import TypedPath
from outcomes import SCRIPT, command, made_up, planted, remember, write_rows
from support import LLAMA, write_model
from weight_files import model, write_gguf, write_safetensors, write_shards

SERIES = {"name": "r", "unit": "x/s", "higher_is_better": True, "samples": [1.5, 1.6, 1.55]}
CELL = {"cell_type": "code", "metadata": {}, "outputs": [], "source": SCRIPT.decode()}
WHEN = {"generated_at": "2026-01-02T03:04:05+00:00"}
GPU = {"index": 0, "name": "Tesla T4", "compute_capability": "7.5"}
TEXTS = {
    "llama/config.json": LLAMA,
    "flow.json": graphs.as_ui(graphs.text_to_video()),
    "card.json": WHEN
    | {"schema": "gpuplan.card/1", "gpus": [GPU | {"memory_total_bytes": 15 << 30}]}
    | {"host": {"os": "Linux"}, "software": {}},
    "old.vramcard": WHEN
    | {"schema": "vramcard@0.1.0-alpha", "gpu": GPU | {"total_vram_mb": 15360}}
    | {"environment": {}, "stack": {}, "memory": {"driver_total_mb": 15360}},
    "profiles/theirs.json": vramsuite_profile(vramsuite_run()),
    "runs/result.json": {
        "schema": "gpuplan.benchmark/1",
        "ok": True,
        "result": {"device": "cpu", "series": [SERIES]},
    },
    "export.json": {"schema": "gpuplan.history-export/1", "entries": [{"series": [SERIES]}]},
    "book.ipynb": {"cells": [CELL], "metadata": {}, "nbformat": 4, "nbformat_minor": 5},
    "train.py": SCRIPT.decode(),
    "pyproject.toml": '[tool.gpuplan.review]\nselect = ["zero-grad-not-none"]\n',
    "extra.yaml": "mine:\n  base_path: store\\é\n  vae: .\n",
    "prices.csv": "gpu,usd_per_hour,gpus,provider\nT4,0.01,1,Zürich\n",
    "oom.log": "step 1\nCUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
    "capacity of 23.65 GiB of which 1.10 GiB is free.\n",
}
# A command, and the file that it reads if that is not the one named. `@` is their folder.
READS = {
    "kv-cache @llama/config.json": None,
    "kv-cache @llama": "llama/config.json",
    "kv-cache @llama --gpu @card.json": "card.json",
    "kv-cache @llama --gpu @old.vramcard:0": "old.vramcard",
    "estimate @llama/config.json --method formula": None,
    "estimate @flow.json": None,
    "estimate --workflow @flow.json --extra-model-paths @extra.yaml": "extra.yaml",
    "analyze-workflow @flow.json --extra-model-paths @extra.yaml": "extra.yaml",
    "inspect @shards": "shards/model.safetensors.index.json",
    "validate @card.json": None,
    "compare @card.json @old.vramcard": "old.vramcard",
    "compare @runs/result.json @export.json": "export.json",
    "compare @runs @runs": "runs/result.json",
    "prices --prices @prices.csv": None,
    "profile --import @profiles": "profiles/theirs.json",
    "dataset summary @rows.json": None,
    "explain-oom @oom.log": None,
    "analyze @train.py": None,
    "analyze @book.ipynb": None,
    "analyze @book.ipynb --details": "pyproject.toml",
    "agent optimize @train.py": None,
}
PATHS = [
    *READS,
    "inspect @a.gguf",
    "estimate @wan.safetensors @store/é/wan_vae.safetensors",
    "estimate --workflow @flow.json --models-dir @store",
    "analyze-workflow @flow.json --models-dir @store",
    "plan @llama --method formula --gpu t4 --prices @prices.csv",
    "prices list --prices @prices.csv",
    "agent list @train.py",
]
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "windows-1252": lambda text: text.encode("cp1252"),
}
TYPED = {
    "quoted": '"my files/{}"'.format,
    "single quotes and a space": "'my files/{}' ".format,
    "home": "~/my files/{}".format,
    "slash at the end": "my files/{}/".format,
    "as on Windows": lambda name: '"~\\my files\\{}"'.format(name.replace("/", "\\")),
}
# What may differ between two right answers.
NAMING = {"request", "notices", "path", "files", "source", "left", "right", "folder", "id"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    top = Path("my files")
    (top / ".git").mkdir(parents=True)
    for name, content in TEXTS.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1)
        graphs.write(top / name, text.encode())
    write_rows(made_up(planted, workloads=8), top / "rows.json")
    write_shards(top / "shards", {"a.weight": (4, 4), "b.weight": (8, 8)})
    write_gguf(top / "a.gguf", {"a.weight": (4, 4)})
    write_safetensors(top / "wan.safetensors", model("wan"))
    write_safetensors(top / "store/é/wan_vae.safetensors", model("wan-vae"))
    return top


def figures(value):
    """The numbers, flags and codes of an answer, in order. Its other text may hold a path."""
    if isinstance(value, dict):
        kept = [(key, item) for key, item in value.items() if key not in NAMING]
        return [item if key in ("code", "rule") else figures(item) for key, item in kept]
    if isinstance(value, list):
        return list(map(figures, value))
    return None if isinstance(value, str) else value


def answer(line, spell=TYPED["home"]):
    shutil.rmtree(os.environ["GPUPLAN_HOME"], ignore_errors=True)
    _, said = command(*(spell(word[1:]) if word[0] == "@" else word for word in line.split()))
    assert said["ok"], said["error"]
    return figures(said["result"]), {notice["code"] for notice in said["notices"]}


@pytest.mark.parametrize("line", READS)
def test_a_file_reads_alike_however_it_was_saved(folder, line):
    file = folder / (READS[line] or line.split("@")[1].split()[0])
    text, (clean, notices) = file.read_text("utf-8"), answer(line)
    for how, save in SAVED.items():
        file.write_bytes(save(text))
        warned = {"odd-encoding"} if file.suffix == ".py" and "utf-16" in how else set()
        assert answer(line) in ((clean, notices | warned), (clean, notices)), how


@pytest.mark.parametrize("line", PATHS)
def test_a_path_reads_alike_however_it_was_typed(folder, line):
    clean = answer(line, "my files/{}".format)
    for how, spell in TYPED.items():
        if ":0" not in line or how != "slash at the end":
            assert answer(line, spell) == clean, how


@pytest.mark.parametrize("line", [line for line in READS if "pyproject" not in str(READS[line])])
def test_a_name_in_capitals_reads_alike(folder, line):
    name = READS[line] or line.split("@")[1].split()[0]
    clean, file = answer(line), folder / name
    file.rename(file.with_name(file.name.upper()))
    shouted = name.removesuffix(file.name) + file.name.upper()
    assert answer(line.replace(name, shouted)) == clean


def test_a_config_in_capitals_still_describes_the_weights_beside_it(folder):
    graphs.write(folder / "shards/CONFIG.JSON", LLAMA)
    metadata = command("inspect", str(folder / "shards"))[1]["result"]["metadata"]
    assert metadata["model_type"] == "llama"


@pytest.mark.parametrize(
    "line",
    [
        "history export @",
        "dataset collect -o @",
        "dataset split rows.json -o @",
        "bundle --card card.json --profiles-dir profiles/ -o @",
    ],
)
def test_a_new_file_lands_where_it_was_meant(folder, line, monkeypatch):
    remember(1.5)
    monkeypatch.chdir(folder)
    for number, spell in enumerate([TYPED["home"], TYPED["as on Windows"], '".\\{}"'.format]):
        code, said = command(*(spell(f"new {number}") if w == "@" else w for w in line.split()))
        assert (code, os.path.exists(f"new {number}")) == (0, True), said


def test_a_flag_joined_to_its_value_has_its_home_expanded(folder):
    joined = command("prices", "--prices=~/my files/prices.csv")[1]["result"]
    assert figures(joined) == answer("prices --prices @prices.csv")[0] != answer("prices")[0]


@pytest.mark.parametrize("name", ['"a.json"', "~/a.json", "b\\a.json", " a.json"])
def test_a_file_that_really_has_such_a_name_wins(folder, name):
    for other in ("a.json", "b/a.json"):
        graphs.write(Path(other), LLAMA)
    plain = command("kv-cache", "a.json")[1]["result"]["bytes_per_token"]
    graphs.write(Path(name), LLAMA | {"num_hidden_layers": 6})
    assert command("kv-cache", name)[1]["result"]["bytes_per_token"] == 3 * plain


def test_every_flag_that_names_a_file_is_a_typed_path():
    def parameters(holder):
        ctx = click.Context(holder)
        yield from holder.params
        for name in holder.list_commands(ctx) if isinstance(holder, click.Group) else ():
            yield from parameters(holder.get_command(ctx, name))

    words = {"PATH", "PATH...", "FILE", "[FILE]...", "[FILES]...", "DIR", "SCRIPT", "CARD"}
    named = [each for each in parameters(group) if each.metavar in words]
    assert len(named) > 50
    assert [each.opts for each in named if not isinstance(each.type, TypedPath)] == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line", ["dry-run {}", "plan {}", "estimate {}:Net"])
def test_code_that_python_cannot_run_is_refused_with_its_encoding(folder, line, encoding):
    write_model("pass")
    (folder / "net.py").write_text(Path("net.py").read_text(), encoding)
    name, model_name = line.split()
    error = command(name, TYPED["as on Windows"](model_name.format("net.py")))[1]["error"]
    assert error["code"] == "bad-script" and "Save it as UTF-8" in error["hint"]
    assert f"net.py is saved as {encoding[:6].upper()}" in error["message"]


@pytest.mark.parametrize("text", ["print('é')", "\n\n\nprint('é')", "# coding: ascii\n'é'"])
def test_a_script_in_a_code_page_is_refused_before_it_runs(text):
    Path("train.py").write_text(text, "cp1252")
    error = command("dry-run", "train.py")[1]["error"]
    assert error["code"] == "bad-script" and "train.py is not valid UTF-8" in error["message"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"a": 1,\n}', "no comma after the last item"),
        ('// mine\n{"a": 1}', "no comments"),
        ("{\u201ca\u201d: 1, \u201cb\u201d: 2}", "plain double quotes"),
        ('{"a": "C:\\models"}', "backslash is written twice"),
        ('```json\n{"a": 1}\n```', "Markdown code fence"),
        ('{\xa0"a": 1}', "no-break space"),
        ("<!DOCTYPE html>", "HTML"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (" \r\n", "empty"),
    ],
)
def test_json_that_is_not_names_its_cause(folder, text, cause):
    for line in [line for line in READS if line.startswith(("inspect", "profile", "dataset"))] + [
        "kv-cache @llama",
        "kv-cache @llama --gpu @card.json",
        "compare @runs @runs",
        "analyze-workflow @flow.json",
    ]:
        file = folder / (READS.get(line) or line.split("@")[1])
        kept = file.read_bytes()
        file.write_text(text, "utf-8")
        code, said = command(*(word.replace("@", "my files/") for word in line.split()))
        assert code == 2 and cause in said["error"]["message"], line
        file.write_bytes(kept)
