import os
import tempfile
from pathlib import Path

import pytest

from commands import EDITED, PASS, SHOW, SLEEP, append, python, there
from gpuplan_engine.agent import copying
from gpuplan_engine.api import agent as api
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled
from gpuplan_engine.schema.agent import TrialRequest
from patching_runs import OLD, files_under, prepared, refusal, result

WHERE = python("print(os.getcwd())")


@pytest.fixture(autouse=True)
def temporary(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert os.listdir(folder) == []


@pytest.fixture
def run(script):
    return prepared(script).run_id


def sources():
    return {path: data for path, data in files_under(".").items() if path.parts[0] != ".gpuplan"}


def test_the_copy_is_edited_and_the_original_is_never_touched(script, run, tmp_path):
    Path(".git").mkdir()
    Path("data").mkdir()
    Path("data/rows").write_text("rows")
    Path("absolute").symlink_to(script)
    (tmp_path / "shared").write_text("shared")
    Path("out").symlink_to(tmp_path / "shared")
    files = sources()
    test = f"{EDITED} absolute && test ! -e .git -a ! -e .gpuplan && rm data/rows"
    tried = result("trial", run, "--test", f"{test} && echo x | tee absolute out && chmod 0 data")
    assert (tried["state"], tried["trial"]["passed"], sources()) == ("prepared", True, files)
    assert "out" in tried["notices"]["not-copied"]


def test_it_runs_where_the_user_stands(run, tmp_path):
    Path("sub").mkdir()
    os.chdir("sub")
    result("trial", run, "--test", f"{EDITED} ../train.py")
    os.chdir(tmp_path)
    assert "trial-folder" in result("trial", run, "--test", f"{EDITED} train.py")["notices"]


def test_a_failure_is_remembered_at_approval(run):
    tried = result("trial", run, "--test", "exit 4", status=1)
    assert tried["trial"]["checks"][-1]["exit_code"] == 4
    assert "trial-failed" in result("approve", run, "--confirm", tried["confirm_phrase"])["notices"]


@pytest.mark.parametrize(
    ("test", "verdict", "words"),
    [
        (f"{WHERE} && echo x >> log && {SHOW} log && {SHOW} train.py >&2", "same", "byte for byte"),
        (f"{SHOW} train.py", "different", "line 5"),
        (python("print(os.urandom(8).hex())"), "cannot-tell", "varies"),
        (PASS, "cannot-tell", "prints nothing"),
        (f"{EDITED} train.py", "cannot-tell", "fails without"),
    ],
    ids=["same", "different", "varying", "silent", "failing"],
)
def test_comparing_output(run, test, verdict, words):
    trial = result("trial", run, "--test", test, "--compare", status=verdict != "same")["trial"]
    assert trial["comparison"] == verdict and words in trial["checks"][-1]["detail"]


def test_the_copy_is_bounded(run, monkeypatch):
    Path("weights.bin").write_bytes(bytes(2 << 20))
    test = there("pyproject.toml", but=("weights.bin",))
    tried = result("trial", run, "--test", test, "--max-copy", "1MB")
    assert "weights.bin" in tried["notices"]["not-copied"]
    monkeypatch.setattr(copying, "MOST_ENTRIES", 2)
    assert refusal("trial", run, "--test", "true")["code"] == "project-too-large"


def test_the_whole_path_of_the_script_leads_to_the_copy(script, run):
    tried = result("trial", run, "--test", f'{SHOW} "{script}"', "--compare", status=1)
    assert (tried["trial"]["comparison"], tried["notices"]) == ("different", {})
    for left in (f"echo {script}.txt", f"cd .. && {SHOW} {script}"):
        assert "names-original" in result("trial", run, "--test", left)["notices"]


def test_a_command_that_names_the_original_is_warned_of(script, run):
    test = f'{append("# x")} "{script.parent}/pyproject.toml"'
    notices = result("trial", run, "--test", test)["notices"]
    assert "names-original" in notices and "pyproject.toml" in notices["original-changed"]
    assert not result("trial", run, "--test", f"echo {script.parent}-other")["notices"]


@pytest.mark.parametrize(
    ("name", "text"),
    [("_work.pth", "{}\n"), ("__editable___work_finder.py", "MAPPING = {{'train': '{}/train'}}")],
)
def test_an_environment_is_used_in_place_and_an_editable_install_warned_of(script, run, name, text):
    site, program = Path(".venv/lib/python3.11/site-packages"), Path(".venv/bin/check")
    if os.name == "nt":
        site, program = Path(".venv/Lib/site-packages"), Path(".venv/Scripts/check.bat")
    site.mkdir(parents=True)
    program.parent.mkdir()
    Path(".venv/pyvenv.cfg").touch()
    start = "@" if os.name == "nt" else "#!/bin/sh\n"
    program.write_text(f"{start}{there(but=('.venv',))} && {EDITED} train.py\n")
    program.chmod(0o755)
    assert not result("trial", run, "--test", f"{program} && {program.absolute()}")["notices"]
    (site / name).write_text(text.format(script.parent))
    assert name in result("trial", run, "--test", program)["notices"]["editable-install"]


def test_pythonpath_leads_into_the_copy(script, run, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(script.parent))
    variable = "%PYTHONPATH%" if os.name == "nt" else "$PYTHONPATH"
    assert result("trial", run, "--test", f'{EDITED} "{variable}/train.py"')["trial"]["passed"]


def test_cancelling_records_nothing(script, run):
    cancel = CancelToken()
    request = TrialRequest(run_id=run, test=f"echo x&& {SLEEP}")
    with pytest.raises(Cancelled):
        api.trial_run(request, output=lambda line: cancel.cancel(), cancel=cancel)
    assert (api.show_run(run).trial, script.read_bytes()) == (None, OLD)


def test_a_home_folder_is_not_copied_whole(script, run, monkeypatch):
    monkeypatch.setenv("USERPROFILE" if os.name == "nt" else "HOME", str(script.parent))
    Path(".netrc").touch()
    Path("photos").mkdir()
    test = there("pyproject.toml", but=(".netrc", "photos"))
    assert "photos" in result("trial", run, "--test", test)["notices"]["not-copied"]


def test_gpuboosts_one_step_trial(script):
    tried = result("optimize", "train.py", "--trial", "--quick", "--test", f"{EDITED} train.py")
    assert tried["trial"]["passed"] and tried["diff"] and tried["state"] == "prepared"
