import json
import os
import sys
from pathlib import Path

import pytest

from commands import EDITED, FAIL, PASS, SLEEP, append, python
from gpuplan_engine.api import agent as api
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled, InputError
from gpuplan_engine.schema.agent import ApplyRequest, PrepareRequest
from patching_runs import (
    EDIT,
    FIRST,
    HALF,
    NEW,
    OLD,
    SECOND,
    approved,
    files_under,
    prepared,
    refusal,
    result,
)

NOT_EXACT = b"""

def train(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model.cuda()
    for batch in batches:
        optimizer.zero_grad(set_to_none=False)
        model(batch.cuda()).sum().backward()
        optimizer.step()
"""
APPEND = f"{append('# mine')} train.py"


def test_from_plan_to_rollback(script):
    plan = result("optimize", "train.py", "--prepare")
    run = plan["run_id"]
    assert '+    with torch.amp.autocast("cuda", dtype=torch.half):' in plan["diff"]
    assert result("show-plan", run)["diff"] == plan["diff"]
    assert refusal("apply", run)["code"] == "not-approved"
    assert refusal("rollback", run)["code"] == "not-applied"
    assert result("approve", run, "--confirm", plan["confirm_phrase"])["state"] == "approved"
    assert result("apply", run, "--dry-run")["state"] == "approved"
    assert script.read_bytes() == OLD

    applied = result("apply", run, "--test", f"{EDITED} train.py")
    assert (applied["state"], applied["validated"], script.read_bytes()) == ("applied", True, NEW)
    assert result("show-plan", run)["diff"] == plan["diff"]
    assert refusal("apply", run)["code"] == "already-applied"
    assert refusal("reject", run)["code"] == "wrong-state"

    undone = result("rollback", run)
    assert (undone["state"], undone["validated"]) == ("rolled-back", False)
    assert script.read_bytes() == OLD
    assert Path(undone["saved"][0]["path"]).read_bytes() == NEW
    assert refusal("apply", run)["code"] == "not-approved"


def test_a_second_rollback_does_nothing(script, run):
    result("apply", run)
    result("rollback", run)
    script.write_bytes(OLD + EDIT)
    files = files_under(".")
    assert "already-rolled-back" in result("rollback", run, "--force")["notices"]
    assert files_under(".") == files


def test_only_exact_fixes_unless_chosen(script):
    script.write_bytes(OLD + NOT_EXACT)
    plan = result("optimize", "train.py", "--prepare")
    assert [edit["id"] for edit in plan["edits"]] == [FIRST, SECOND]
    assert "zero-grad-not-none" in plan["notices"]["not-taken"]
    plan = result("optimize", "train.py", "--prepare", "--rule", "Zero_Grad_Not_None")
    assert [edit["rule"] for edit in plan["edits"]] == ["zero-grad-not-none"]


@pytest.mark.parametrize("flags", [("--finding", FIRST), ("--exclude-action", SECOND)])
def test_single_findings(script, flags):
    plan = result("optimize", "train.py", "--prepare", *flags)
    result("approve", plan["run_id"], "--confirm", plan["confirm_phrase"])
    result("apply", plan["run_id"])
    assert script.read_bytes() == HALF


def test_rules_switched_off_in_pyproject_are_taken_only_by_name(script):
    Path("pyproject.toml").write_text('[tool.gpuplan.review]\nignore = ["deprecated-amp"]')
    plan = result("optimize", "train.py")
    assert plan["diff"] == "" and "settings" in plan["notices"]
    assert result("optimize", "train.py", "--rule", "deprecated-amp")["diff"]


def test_a_preview_or_a_clean_file_stores_nothing(script):
    assert "torch.amp" in result("optimize", "train.py")["diff"]
    script.write_bytes(NEW)
    plan = result("optimize", "train.py", "--prepare")
    assert (plan["run_id"], plan["confirm_phrase"], plan["diff"]) == (None, None, "")
    with pytest.raises(InputError, match="no edit to make"):
        prepared(script)
    assert not Path(".gpuplan").exists()


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (("gone.py",), "not-found"),
        ((".",), "not-a-file"),
        (("broken.py",), "unreadable"),
        (("train.py", "--rule", "deprecated"), "unknown-rule"),
        (("train.py", "--finding", "deprecated-amp:1:1"), "unknown-finding"),
        (("train.py", "--skip", "nothing"), "unknown-finding"),
        (("train.py", "--acceptance-policy", "no_worse"), "unknown-policy"),
        (("train.py", "--test", "true"), "usage"),
        (("train.py", "--interactive-apply"), "unsupported-flag"),
        (("train.py", "--benchmark", "x"), "usage"),
        (("train.py", "--repo-root", ".gpuplan-none"), "not-found"),
    ],
)
def test_bad_requests_store_nothing(script, args, code):
    Path("broken.py").write_text("def (")
    assert refusal("optimize", "--prepare", *args)["code"] == code
    assert not Path(".gpuplan").exists()


def test_the_hash_that_the_user_saw_must_hold(script):
    with pytest.raises(InputError, match="changed since it was reviewed"):
        api.prepare_run(PrepareRequest(path="train.py", sha256="0" * 64))


def test_only_this_runs_phrase_approves(script):
    plan, other = prepared(script), prepared(script)
    for phrase in ("", "yes", "APPLY", plan.confirm_phrase.lower(), other.confirm_phrase):
        error = refusal("approve", plan.run_id, "--confirm", phrase)
        assert error["code"] == "wrong-phrase"
        assert plan.confirm_phrase not in json.dumps(error)
    assert refusal("approve", plan.run_id)["code"] == "wrong-phrase"
    for verb in ("approve", "apply"):
        assert refusal(verb, plan.run_id, "--yes")["code"] == "unsupported-flag"
    assert result("status", plan.run_id)["state"] == "prepared"


def test_a_rejected_run_is_closed(script, run):
    phrase = result("reject", run, "--reason", "later")["confirm_phrase"]
    assert result("reject", run)["events"][-1]["message"] == "Rejected: later"
    assert refusal("apply", run)["code"] == "not-approved"
    assert refusal("approve", run, "--confirm", phrase)["code"] == "wrong-state"


def test_a_stale_plan_is_refused(script, run):
    plan = prepared(script)
    script.write_bytes(OLD + EDIT)
    assert refusal("approve", plan.run_id, "--confirm", plan.confirm_phrase)["code"] == "stale-plan"
    assert refusal("apply", run)["code"] == refusal("trial", run)["code"] == "stale-plan"
    shown = result("show-plan", run)
    assert (shown["next_steps"], shown["diff"]) == (["reject"], None)
    assert script.read_bytes() == OLD + EDIT


@pytest.mark.parametrize(
    "command",
    ["exit 3", "no-such-program", "kill -9 $$", python("os.remove('train.py'); sys.exit(1)")],
    ids=["exit", "missing", "killed", "deleting"],
)
def test_a_failed_test_rolls_back_and_needs_a_new_approval(script, run, command):
    script.chmod(0o750)
    mode = script.stat().st_mode
    failed = result("apply", run, "--test", command, status=1)
    assert (failed["state"], failed["checks"][-1]["passed"]) == ("rolled-back", False)
    assert (script.read_bytes(), script.stat().st_mode) == (OLD, mode)
    result("approve", run, "--confirm", failed["confirm_phrase"])
    assert result("apply", run)["state"] == "applied"


@pytest.mark.parametrize(
    "flags", [("--test", " "), ("--test", "true", "--timeout", "nan"), ("--cwd", "none")]
)
def test_a_bad_test_command_is_refused_before_any_write(script, run, flags):
    refusal("apply", run, *flags)
    assert result("status", run)["backup"] is None


def test_an_edit_by_a_failing_test_is_saved(script, run):
    failed = result("apply", run, "--test", f"{APPEND} && {FAIL}", status=1)
    [copy] = failed["saved"]
    assert (script.read_bytes(), Path(copy["path"]).read_bytes()) == (OLD, NEW + b"# mine\n")
    assert str(Path(copy["path"])) in failed["notices"]["edit-saved"]


def test_an_edit_during_a_passing_test_is_kept_but_not_validated(script, run):
    changed = result("apply", run, "--test", APPEND, status=1)
    assert (changed["state"], changed["validated"]) == ("awaiting-review", False)
    assert result("accept", run)["validated"] is False
    assert script.read_bytes() == NEW + b"# mine\n"


@pytest.mark.parametrize(("ending", "status"), [(PASS, 0), (FAIL, 1)])
def test_a_test_that_cleans_the_state_away(script, run, ending, status):
    clean = python("import shutil; shutil.rmtree('.gpuplan', ignore_errors=True)")
    result("apply", run, "--test", f"{clean} && {ending}", status=status)
    assert result("rollback", run)["state"] == "rolled-back"
    assert script.read_bytes() == OLD


def test_rolling_back_an_edited_file_takes_force_and_saves_it(script, run):
    result("apply", run)
    script.write_bytes(NEW + EDIT)
    assert refusal("rollback", run)["code"] == "file-edited"
    assert script.read_bytes() == NEW + EDIT
    [copy] = result("rollback", run, "--force")["saved"]
    assert (script.read_bytes(), Path(copy["path"]).read_bytes()) == (OLD, NEW + EDIT)


def test_a_damaged_backup_is_never_restored(script, run):
    Path(result("apply", run)["backup"]).write_bytes(OLD[:20])
    assert refusal("rollback", run, "--force")["code"] == "backup-damaged"
    assert script.read_bytes() == NEW


@pytest.mark.parametrize(
    ("verb", "state", "data"),
    [("accept", "applied", NEW), ("rollback", "rolled-back", OLD)],
    ids=["kept", "undone"],
)
def test_manual_review(script, verb, state, data):
    plan = result("optimize", "train.py", "--prepare", "--acceptance-policy", "manual_review")
    run = plan["run_id"]
    result("approve", run, "--confirm", plan["confirm_phrase"])
    assert refusal("accept", run)["code"] == "wrong-state"
    assert (result("apply", run)["state"], script.read_bytes()) == ("awaiting-review", NEW)
    assert (result(verb, run)["state"], script.read_bytes()) == (state, data)


def test_a_file_that_is_gone_cannot_be_accepted(script, run):
    result("apply", run, "--policy", "manual-review")
    script.unlink()
    assert result("status", run)["next_steps"] == ["rollback"]
    assert refusal("accept", run)["code"] == "file-edited"


def test_a_test_that_runs_in_another_checkout_is_pointed_out(script, run, tmp_path):
    def warned(*flags):
        return "test-elsewhere" in result("apply", run, "--dry-run", *flags)["notices"]

    assert not warned("--test", "pytest")
    os.chdir(tmp_path)
    assert not warned("--test", "pytest")
    os.mkdir("clone")
    os.chdir("clone")
    assert warned("--test", "pytest")
    assert not (warned() or warned("--test", f"python {script}"))
    assert not warned("--test", "pytest", "--cwd", ".")


def test_stacked_runs_come_off_newest_first(script):
    first = approved(script, FIRST)
    result("apply", first)
    second = approved(script)
    result("apply", second)
    error = refusal("rollback", first, "--force")
    assert (error["code"], script.read_bytes()) == ("stacked-run", NEW)
    assert second in error["hint"]
    status = result("status", first)
    assert status["next_steps"] == [] and second in status["notices"]["stacked-run"]
    result("rollback", second)
    assert script.read_bytes() == HALF
    result("rollback", first)
    assert script.read_bytes() == OLD


def test_output_streams_and_cancel_restores(script, run):
    cancel, lines, stages = CancelToken(), [], []

    def hear(line):
        lines.append((line, script.read_bytes()))
        cancel.cancel()

    request = ApplyRequest(run_id=run, test=f"echo started&& {SLEEP}")
    with pytest.raises(Cancelled, match="holds its original again"):
        api.apply_run(request, progress=stages.append, output=hear, cancel=cancel)
    assert lines == [("started", NEW)]
    assert stages[-1].stage == "Running the test command"
    assert (api.show_run(run).state, script.read_bytes()) == ("approved", OLD)


def test_source_and_output_are_stored_and_shared_only_on_request(script, run):
    test = python("print('printed', 6 * 7, sep='-')")
    result("trial", run, "--test", test)
    assert not any(b"secret_name" in data for data in files_under(".gpuplan").values())
    assert "printed-42" not in json.dumps(
        result("apply", run, "--test", f"{test} && {APPEND} && {FAIL}", status=1)
    )
    stored = files_under(".gpuplan") | files_under(os.environ["GPUPLAN_HOME"])
    assert {path.suffix for path, data in stored.items() if b"secret_name" in data} == {".bak"}
    assert not any(b"printed-42" in data for data in stored.values())

    result("trial", run, "--test", test, "--keep-output")
    shared = json.dumps(result("export", run))
    assert not any(word in shared for word in ("secret_name", "printed", str(script.parent)))
    assert "secret_name" in result("export", run, "--include-source")["diff"]
    assert "printed-42" in json.dumps(result("export", run, "--include-output"))


def test_git_is_never_touched(script, monkeypatch):
    Path(".git").mkdir()
    Path(".git/index").write_text("index")
    Path("git").write_text("#!/bin/sh\ntouch .git/ran\n")
    Path("git").chmod(0o755)
    monkeypatch.setenv("PATH", str(script.parent))
    run = approved(script)
    for verb in ("trial", "apply", "rollback"):
        result(verb, run)
    assert files_under(".git") == {Path(".git/index"): b"index"}
    assert Path(".gpuplan/.gitignore").read_text().splitlines()[-1] == "*"


def test_a_script_is_never_imported_or_run(script):
    script.write_bytes(OLD + b"open('ran', 'w')\n")
    result("apply", approved(script))
    assert not Path("ran").exists() and "train" not in sys.modules
