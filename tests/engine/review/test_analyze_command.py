"""`analyze` on files and folders: settings, the gate, and each format."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuplan_engine.api.reviewing import analyze, to_sarif
from gpuplan_engine.cli.main import run
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled
from gpuplan_engine.review.rules import RULES
from gpuplan_engine.schema.review import AnalyzeRequest
from gpuplan_tui.main import main
from layouts import notebook

OLD = "import torch\nscaler = torch.cuda.amp.GradScaler()  # é\n"
NEW = 'import torch\nscaler = torch.amp.GradScaler("cuda")  # é\n'
NUMERIC = """\
import torch
model = torch.nn.Linear(2, 2).cuda()
optimizer = torch.optim.SGD(model.parameters())
for step in range(9):
    optimizer.zero_grad(set_to_none=False)
    model(torch.ones(2, device="cuda")).sum().backward()
    optimizer.step()
"""


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture
def ask(capsys):
    def asked(*args):
        status = run(["analyze", *args], "gpuplan")
        answer = json.loads(capsys.readouterr().out)
        return status, answer.get("result") or answer["error"], answer.get("notices")

    return asked


def paths(entries):
    return [Path(entry["path"]).as_posix() for entry in entries]


def test_a_folder_is_walked_and_what_is_left_out_is_said(ask):
    skipped = [".git/a.py", "build/a.py", "env/lib/a.py", "x/site-packages/a.py", "._b.py"]
    read = ["A.PY", "run", "book.ipynb", "x/build/__init__.py"]
    write(dict.fromkeys([*skipped, *read, "notes.txt", "LICENSE"], OLD))
    write({"env/pyvenv.cfg": "", "run": "#!/usr/bin/env python3\n" + OLD, read[2]: notebook(OLD)})
    status, result, _ = ask(".", "A.PY")
    assert status == 0 and paths(result["files"]) == paths(result["findings"]) == sorted(read)
    assert dict(
        zip(paths(result["left_out"]), [e["reason"] for e in result["left_out"]], strict=True)
    ) == {
        "._b.py": "hidden",
        ".git": "hidden",
        "build": "build folder",
        "env": "virtual environment",
        "x/site-packages": "installed packages",
    }
    assert paths(ask("build", "notes.txt")[1]["findings"]) == ["build/a.py", "notes.txt"]


def test_nothing_is_run(ask):
    write({"a.py": "open('ran', 'w')\n" + OLD})
    assert ask("a.py", "--patch")[1]["diff"] and os.listdir() == ["a.py"]


def test_links_pipes_and_huge_files_stop_nothing(ask):
    write({"real.py": OLD, "huge.py": ""})
    os.truncate("huge.py", 2**32)
    os.mkfifo("pipe.py")
    os.mkfifo("pipe")
    for target, link in (".", "loop"), ("self.py", "self.py"), ("real.py", "alias.py"):
        os.symlink(target, link)
    _, result, _ = ask(".")
    problems = {file["path"]: file["problem"] for file in result["files"]}
    assert problems.pop("real.py") is None and paths(result["findings"]) == ["real.py"]
    assert "4 MiB" in problems.pop("huge.py") and "regular file" in problems.pop("pipe.py")
    assert list(problems) == ["self.py"] and paths(result["left_out"]) == ["loop", "alias.py"]


@pytest.mark.parametrize(
    ("args", "code", "words"),
    [
        (["nowhere.py"], "not-found", "nowhere.py"),
        (["empty"], "no-code", "empty/.venv (hidden)".replace("/", os.sep)),
        ([], "usage", "Name a script"),
        (["a.py", "--rule", "sync-in-lop"], "unknown-rule", "Did you mean sync-in-loop"),
        (["a.py", "--ignore", "nope"], "unknown-rule", "--list-rules"),
        (["a.py", "--rule", "tf32-off", "--ignore", "tf32-off"], "no-rules", "switched off"),
        (["a.py", "--sarif", "--patch"], "usage", "neither"),
    ],
)
def test_bad_requests_are_refused(ask, args, code, words):
    write({"a.py": OLD, "empty/.venv/a.py": OLD})
    status, error, _ = ask(*args)
    assert (status, error["code"]) == (2, code) and words in error["message"] + error["hint"]


def test_the_nearest_settings_choose_rules_and_files(ask):
    table = "[tool.gpuplan.review]\n"
    write(dict.fromkeys(["a.py", "old/b.py", "x/c_pb2.py", "x/old/d.py", "off/e.py"], OLD))
    write(
        {
            "pyproject.toml": "\ufeff" + table + 'exclude = ["./old", "*_pb2.py"]',
            "x/pyproject.toml": "[project]",
            "off/pyproject.toml": table + 'ignore = ["deprecated-amp"]',
        }
    )
    _, result, notices = ask(".")
    assert paths(result["findings"]) == ["a.py", "x/old/d.py"]
    assert paths(result["left_out"]) == ["old", "x/c_pb2.py"]
    assert [notice["code"] for notice in notices] == ["settings"]
    assert paths(ask("off", "old/b.py", "--rule", "deprecated-amp")[1]["findings"]) == [
        "off/e.py",
        "old/b.py",
    ]
    assert paths(ask("old")[1]["findings"]) == ["old/b.py"]
    write({"pyproject.toml": table + 'select = ["tf32-off", "data-parallel"]'})
    assert ask("a.py", "--ignore", "data-parallel")[1]["rules"] == ["tf32-off"]


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ('select = ["tf32-of"]', "Did you mean tf32-off"),
        ('selct = ["tf32-off"]', "Did you mean select"),
        ('ignore = "tf32-off"', "not a list"),
        ("[tool.gpuplan.reveiw]", "go under [tool.gpuplan.review]"),
        ("ignore = [", "not valid TOML"),
    ],
)
def test_wrong_settings_are_refused(ask, setting, words):
    write({"a.py": OLD, "pyproject.toml": f"[tool.gpuplan.review]\n{setting}"})
    status, error, _ = ask("a.py")
    assert status == 2 and "pyproject.toml" in error["message"]
    assert words in error["message"] + error["hint"]


def test_the_gate(ask):
    write({"old.py": OLD, "new.py": NEW, "bad.py": "def (", "book.ipynb": notebook("(", "a")})
    assert [ask(name, "--ci")[0] for name in ("new.py", "old.py")] == [0, 1]
    assert ask("old.py", "--fail-on", RULES["deprecated-amp"].severity)[0] == 1
    assert ask("old.py", "--ci", "--fail-on", "error")[0] == ask(".")[0] == 0
    status, result, _ = ask(".", "--fail-on", "error")
    assert status == 1 and paths(result["findings"]) == ["old.py"]
    assert result["gate"] == {"fail_on": "error", "passed": False, "findings": 0, "files": 2}
    assert [file["state"] for file in result["files"]] == ["unread", "partly-read", "read", "read"]


def test_the_rules_are_listed(ask):
    assert [rule["id"] for rule in ask("--list-rules")[1]["rules"]] == list(RULES)


def test_it_can_be_cancelled():
    write({"a.py": OLD, "b.py": OLD})
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        analyze(AnalyzeRequest(paths=(".",)), progress=lambda _: cancel.cancel(), cancel=cancel)


def test_a_diff_holds_exact_fixes_unless_rules_are_named(ask):
    write({"a.py": OLD, "b.py": NUMERIC})
    _, result, notices = ask(".", "--patch")
    assert "a/a.py" in result["diff"] and "b.py" not in result["diff"]
    assert "zero-grad-not-none" in notices[-1]["message"]
    diff = ask(".", "--patch", "--rule", "zero-grad-not-none")[1]["diff"]
    assert "+    optimizer.zero_grad()\n" in diff and "a.py" not in diff
    assert ask(".")[1]["diff"] is None


@pytest.fixture
def gpuplan(capsysbinary, monkeypatch):
    def ran(*args):
        monkeypatch.setattr(sys, "argv", ["gpuplan", "analyze", *args])
        assert main() == 0
        return capsysbinary.readouterr()

    return ran


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("where", ["top", "subfolder", "absolute", "outside", "no repository"])
def test_git_applies_the_diff(gpuplan, monkeypatch, tmp_path, where, as_json):
    savers = {
        "crlf.py": lambda text: text.replace("\n", "\r\n").encode(),
        "cr.py": lambda text: text.replace("\n", "\r").encode(),
        "no end.py": lambda text: text.rstrip().encode(),
        "latin.py": lambda text: f"# coding: latin-1\n{text}".encode("latin-1"),
        "wide.py": lambda text: text.encode("utf-16"),
        'a "é"\t\\\n.py': lambda text: text.encode("utf-8-sig"),
        "book.ipynb": notebook,
    }
    top = tmp_path / "top"
    write({top / "sub" / name: save(OLD) for name, save in savers.items()})
    write({"top/sub/bad.py": "(", "elsewhere/a": ""})
    os.chmod(top / "sub" / "crlf.py", 0o755)
    if where != "no repository":
        subprocess.run(["git", "init", "-q", top], check=True)
    folder = {"top": top, "outside": tmp_path / "elsewhere"}.get(where, top / "sub")
    monkeypatch.chdir(folder)
    named = str(top / "sub") if where in ("absolute", "outside") else "."
    out, err = gpuplan(named, "--patch", *["--json"] * as_json)
    said = out if as_json else err
    assert b"bad.py was not read. Line 1" in said
    assert (b"Run `git apply` in" in said) == (where == "outside")
    patch = json.loads(out)["result"]["diff"].encode() if as_json else out
    folder = top if where == "outside" else folder
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=folder, check=True)
    for name, save in savers.items():
        assert (top / "sub" / name).read_bytes() == save(NEW)
    assert os.access(top / "sub" / "crlf.py", os.X_OK)


def test_sarif_has_results_rules_and_unread_files(gpuplan):
    write({"my dir/a#é.py": OLD, "bad.py": "\n(", "book.ipynb": notebook("a", OLD)})
    log = json.loads(gpuplan(".", "--format", "sarif").out)
    assert log == to_sarif(analyze(AnalyzeRequest(paths=(".",)))) and log["version"] == "2.1.0"
    (done,) = log["runs"]
    in_cell, in_script = done["results"]
    assert done["tool"]["driver"]["rules"][in_script["ruleIndex"]]["id"] == "deprecated-amp"
    assert in_script["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "my%20dir/a%23%C3%A9.py", "uriBaseId": "SRCROOT"},
        "region": {"startLine": 2, "startColumn": 10, "endLine": 2},
    }
    assert in_cell["message"]["text"].startswith("Cell 2, line 2: ")
    (invocation,) = done["invocations"]
    (failure,) = invocation["toolExecutionNotifications"]
    assert not invocation["executionSuccessful"] and "never closed" in failure["message"]["text"]
    assert failure["locations"][0]["physicalLocation"]["region"] == {"startLine": 2}
