import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuplan_engine.cli.main import group, run
from gpuplan_engine.cli.table import COMMANDS, TASKS
from gpuplan_engine.schema.settings import MEANINGS, Settings
from gpuplan_tui.main import FrontEnd


def test_help_lists_every_command_under_its_task_within_80_columns(capsys):
    assert run(["--help"], "gpuplan") == 0
    out = capsys.readouterr().out
    assert max(map(len, out.splitlines())) <= 80
    for task in TASKS:
        section = out.split(f"\n{task.title}\n")[1].split("\n\n")[0]
        assert all(f"  {entry.name} " in section for entry in task.commands)
        assert "$ gpuplan " in section


def test_help_imports_no_command():
    code = "from gpuplan_tui.main import *; main(); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True)
    loaded = set(done.stdout.splitlines()[-1].split())
    assert "gpuplan_engine.cli.table" in loaded
    assert not loaded & {
        "rich",
        "textual",
        *(f"gpuplan_engine.cli.{e.module}" for e in COMMANDS.values()),
    }


@pytest.mark.parametrize("example", [example for task in TASKS for example in task.examples])
def test_the_examples_parse(example):
    ctx, args = group.make_context("gpuplan", []), shlex.split(example)
    command = group
    while hasattr(command, "commands"):
        command = command.get_command(ctx, args.pop(0))
    assert any(command.make_context(None, args, ctx).params.values())


def test_every_setting_has_a_meaning():
    assert tuple(MEANINGS) == Settings.__struct_fields__


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("es", ["plain,estimate"]),
        ("--tab p", ["plain,plan"]),
        ("estimate --lora", ["plain,--lora-rank"]),
        ("estimate x --gpu RTX-409", ["plain,rtx-4090"]),
        ("estimate x --gpu ./", ["file,./"]),
        ("lora x --dtype b", ["plain,bf16"]),
        ("plan x --optimizer sgd", ["plain,sgd", "plain,sgd-momentum"]),
        ("estimate --models-dir C", ["dir,C"]),
        ("agent ro", ["plain,rollback"]),
        ("agent optimize t", ["file,t"]),
        ("settings set mo", ["plain,models_dirs"]),
        ("completion z", ["plain,zsh"]),
    ],
)
def test_what_is_offered(line, offered, monkeypatch, capsys):
    monkeypatch.setenv("_GPUPLAN_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"gpuplan {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    with pytest.raises(SystemExit):
        run([], "gpuplan")
    assert capsys.readouterr().out.split() == offered


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
def test_bash_completes_with_the_printed_script(capsys):
    assert run(["completion", "bash"], "gpuplan", FrontEnd()) == 0
    asking = "COMP_WORDS=(gpuplan kv); COMP_CWORD=1; _gpuplan_completion gpuplan; echo $COMPREPLY"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", capsys.readouterr().out + asking],
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "kv-cache\n"


@pytest.mark.parametrize(
    ("word", "hint"),
    [("monitor", "--tab monitor"), ("a/wan.json", "such as estimate"), ("a/b.py", "dry-run")],
)
def test_a_tab_or_a_file_in_place_of_a_command_gets_a_hint(word, hint, capsys):
    assert run([word], "gpuplan") == 2
    assert hint in capsys.readouterr().out
