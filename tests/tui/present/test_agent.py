import io
import os
import subprocess
import sys

import pytest
from rich.console import Console

from gpuplan_engine.api import agent as api
from gpuplan_engine.schema.agent import ApplyRequest, PrepareRequest, TrialRequest
from gpuplan_tui.present import agent
from gpuplan_tui.present.look import Look
from patching_runs import NEW, OLD, approved, prepared, project, record_path
from support import run as run_command


@pytest.fixture
def script(tmp_path):
    return project(tmp_path / "work")


def drawn(report, *, details=False):
    console = Console(file=io.StringIO(), width=80)
    console.print(agent.whole(report, 80, Look(colour=False, unicode=False), details=details))
    text = console.file.getvalue()
    assert text.isascii() and "\x1b" not in text
    return text


def test_the_phrase_is_shown_only_beside_the_diff(script):
    plan = prepared(script)
    text = drawn(plan)
    assert f'gpuplan agent approve {plan.run_id} --confirm "{plan.confirm_phrase}"' in text
    assert 'batch["secret_name"]' in text and "2 edits to train.py" in text
    status = drawn(api.show_run(plan.run_id, diff=False), details=True)
    assert plan.confirm_phrase not in status and "show-plan" in status and "History" in status


def test_a_long_line_of_a_diff_cannot_pass_for_two():
    code = "x = (" + "a " * 37 + "- b)"
    diff = f"--- a/x\n+++ b/x\n@@ -1 +1 @@\n-y\n+{code}\n"
    rows = agent._diff(diff, 80, Look(colour=False, unicode=False)).renderables
    assert [row.plain for row in rows[-2:]] == [f"+{code[:79]}", ">- b)"]


def test_a_failed_apply_says_why_and_where_the_edit_went(script):
    run = approved(script)
    api.trial_run(TrialRequest(run_id=run))
    text = drawn(api.apply_run(ApplyRequest(run_id=run, test="echo x >> train.py&& exit 7")))
    assert "ROLLED BACK" in text and "[x] trial" in text and "[!] validate" in text
    assert "exited with 7" in text and "edited-" in "".join(text.split())


def test_names_stay_text(tmp_path):
    script = project(tmp_path / "work", name="[b]x\x1b[31m.py")
    for report in (
        prepared(script),
        api.list_runs(),
        api.preview_run(PrepareRequest(path=str(script))),
    ):
        assert r"[b]x\x1b[31m.py" in drawn(report)


def test_lists_and_empty_answers(script):
    assert "No runs here" in drawn(api.list_runs())
    record_path(approved(script)).write_text("{")
    text = drawn(api.list_runs())
    assert "unreadable" in text and "is damaged" in text
    script.write_bytes(NEW)
    assert "NO EDITS" in drawn(api.preview_run(PrepareRequest(path="train.py")))


def test_a_terminal_asks_for_the_phrase_and_test_output_goes_to_stderr(script):
    plan = prepared(script)
    ours, theirs = os.openpty()
    os.write(ours, f"{plan.confirm_phrase}\n".encode())
    command = [sys.executable, "-m", "gpuplan_tui", "agent", "approve", plan.run_id]
    assert subprocess.run(command, stdin=theirs, stdout=theirs, timeout=60).returncode == 0
    os.close(ours)
    os.close(theirs)
    test = "echo $((6*7000)); false"
    done = run_command("agent", "apply", plan.run_id, "--test", test, module="gpuplan_tui")
    assert (done.returncode, done.stderr, script.read_bytes()) == (1, "42000\n", OLD)
