"""The Review tab, from a diff to the file and back."""

import json
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from gpuplan_engine.api import agent
from gpuplan_engine.schema.agent import ApplyRequest, PrepareRequest
from gpuplan_engine.store import app_state, history
from gpuplan_tui.app.screens.dialogs import Confirm
from gpuplan_tui.app.tabs.review import code, turn
from piloting import screen, shows, until
from reviewing import (
    EMPTYING,
    FIXED,
    SCRIPT,
    TRAIN,
    WAITS,
    app,
    approve,
    press,
    send,
    set_test,
    start_slow_apply,
    states,
    tab,
    taken,
    type_in,
)
from support import is_running, wait_for


@pytest.fixture(autouse=True)
def script(private_home):
    TRAIN.write_bytes(SCRIPT)


async def test_from_picking_to_rolling_back_by_keys():
    async with app() as pilot:
        await send(pilot, "b", *"tra")
        await shows(pilot, "▸ train.py")
        await send(pilot, "enter")
        await shows(pilot, "3 FINDINGS")
        await shows(pilot, "- torch.autograd.set_detect_anomaly(True)")
        assert taken(pilot) == ["anomaly-detection-on"] and "EXACT" in screen(pilot.app)
        await press(pilot, "end", "space")
        assert "RISKY" in screen(pilot.app) and "1 not exact" in screen(pilot.app)
        await press(pilot, "d")
        assert "1 exact, 1 risky" in screen(pilot.app) and not Path(".gpuplan").exists()
        await set_test(pilot, "print('lines', len(open('train.py').readlines()))")
        await press(pilot, "T")
        assert "The trial passed" in screen(pilot.app) and "lines 9" in screen(pilot.app)
        await press(pilot, "a")
        await send(pilot, *tab(pilot).run.turn.run.confirm_phrase)
        await press(pilot, "enter")
        assert TRAIN.read_bytes() == SCRIPT and states() == ["approved"]
        await press(pilot, "a")
        assert TRAIN.read_bytes() == FIXED.replace(EMPTYING, b"")
        assert "APPLIED" in screen(pilot.app) and "✓ Validate" in screen(pilot.app)
        await press(pilot, "escape")
        await shows(pilot, "1 FINDING")
        await press(pilot, "h")
        await shows(pilot, "applied")
        await press(pilot, "enter", "u", "enter")
        assert states() == ["applied"]
        await press(pilot, "u", "y")
        await shows(pilot, "ROLLED BACK")
        assert TRAIN.read_bytes() == SCRIPT
        await press(pilot, "escape", "escape")
        await shows(pilot, "3 FINDINGS")


async def test_nothing_but_the_phrase_approves():
    async with app() as pilot:
        await press(pilot, "enter", "d", "enter", "y", "space", "a", "enter", "y", "enter")
        assert "not the phrase" in screen(pilot.app)
        await press(pilot, "a", "enter", "escape", "u", "a", "escape")
        assert states() == ["prepared"] and TRAIN.read_bytes() == SCRIPT


@pytest.mark.parametrize("before", [(), ("d",), ("d", "a")], ids=["list", "diff", "phrase"])
async def test_a_file_changed_meanwhile_is_said_and_analysed_again(before):
    async with app() as pilot:
        await press(pilot, "enter", *before)
        TRAIN.write_bytes(edited := b"# mine\n" + SCRIPT)
        if "a" in before:
            await type_in(pilot, tab(pilot).run.turn.run.confirm_phrase)
        else:
            await press(pilot, "a" if before else "j")
        await shows(pilot, "12 empty-cache")
        assert "train.py changed on disk" in screen(pilot.app)
        assert ("That diff was not applied" in screen(pilot.app)) == bool(before)
        assert "approved" not in states() and TRAIN.read_bytes() == edited


async def test_a_failed_test_rolls_back_and_shows_why():
    async with app() as pilot:
        await press(pilot, "enter", "d")
        await set_test(pilot, "raise SystemExit('x[i] \\x1b[2J')")
        await approve(pilot)
        await press(pilot, "a")
        seen = screen(pilot.app)
        assert "ROLLED BACK" in seen and "✗ Validate" in seen and "x[i]" in seen
        assert "\x1b" not in seen and TRAIN.read_bytes() == SCRIPT


async def test_cancelling_an_apply_puts_the_original_back():
    async with app() as pilot:
        await start_slow_apply(pilot)
        await press(pilot, "escape")
        assert "The file is as it was" in screen(pilot.app) and TRAIN.read_bytes() == SCRIPT
        Path("go").touch()
        await press(pilot, "a")
        assert states() == ["applied"]


async def test_quitting_during_an_apply_asks_and_ends_with_the_original():
    async with app() as pilot:
        await start_slow_apply(pilot)
        await send(pilot, "4", "q")
        assert isinstance(pilot.app.screen, Confirm) and "original back" in screen(pilot.app)
        await send(pilot, "y")
    assert TRAIN.read_bytes() == SCRIPT and not is_running(int(Path("pid").read_text()))


async def test_a_closed_terminal_ends_with_the_original(monkeypatch):
    at_death = []
    monkeypatch.setattr(signal, "raise_signal", lambda _: at_death.append(TRAIN.read_bytes()))
    async with app() as pilot:
        await start_slow_apply(pilot)
        pilot.app._hang_up()
    assert at_death == [SCRIPT]


def kill_an_apply():
    Path("check.py").write_text(WAITS)
    words = ["agent", "apply", approved("train.py"), "--test", f'"{sys.executable}" check.py']
    with subprocess.Popen([sys.executable, "-m", "gpuplan_engine", *words]) as applying:
        wait_for(Path("pid").exists)
        applying.kill()


async def test_opening_a_folder_recovers_an_interrupted_apply_unless_readonly():
    kill_an_apply()
    async with app(readonly=True) as pilot:
        await press(pilot, "enter")
        assert "at work or was interrupted" in screen(pilot.app)
        await press(pilot, "h")
        await shows(pilot, "validating")
        await press(pilot, "enter")
        assert "VALIDATING" in screen(pilot.app)
    assert TRAIN.read_bytes() == FIXED
    async with app() as pilot:
        await press(pilot, "enter")
        assert "was interrupted" in screen(pilot.app) and "1 edit taken" in screen(pilot.app)
    assert TRAIN.read_bytes() == SCRIPT


async def test_a_slow_diff_says_that_it_is_coming(monkeypatch):
    go, real = threading.Event(), code.patched
    for module in (code, turn):
        monkeypatch.setattr(module, "patched", lambda *args: go.wait(90) and real(*args))
    async with app() as pilot:
        await press(pilot, "enter")
        await shows(pilot, "Working out the diff")
        await send(pilot, "d")
        await until(pilot, lambda: tab(pilot).run.diff.lines)
        assert "Combined diff" in screen(pilot.app) and "Working out the diff" in screen(pilot.app)
        go.set()
        await shows(pilot, "- torch.autograd.set_detect_anomaly(True)")


async def test_a_trial_says_what_is_not_the_fault_of_the_edits():
    async with app() as pilot:
        await press(pilot, "enter", "d", "o", "T")
        assert "c sets one" in screen(pilot.app) and states() == []
        await set_test(pilot, "raise SystemExit(1)")
        await press(pilot, "T")
        assert "fails without the edits too" in screen(pilot.app)


async def test_edits_in_several_files_go_one_at_a_time():
    Path("other.py").write_bytes(SCRIPT)
    async with app() as pilot:
        await press(pilot, "enter", "d")
        assert "File 1 of 2: other.py" in screen(pilot.app)
        await approve(pilot)
        await press(pilot, "a", "n")
        assert "File 2 of 2: train.py" in screen(pilot.app) and "PREVIEW" in screen(pilot.app)
        await press(pilot, "escape")
        await shows(pilot, "1 edit taken in 1 file")
        assert (Path("other.py").read_bytes(), TRAIN.read_bytes()) == (FIXED, SCRIPT)


async def test_a_run_from_the_shell_is_approved_here_and_keeps_its_policy():
    agent.prepare_run(PrepareRequest(path="train.py", policy="manual-review"))
    async with app() as pilot:
        await press(pilot, "h")
        await shows(pilot, "prepared")
        await press(pilot, "enter")
        assert "- torch.autograd.set_detect_anomaly(True)" in screen(pilot.app)
        await approve(pilot)
        await press(pilot, "a")
        assert states() == ["awaiting-review"]
        await press(pilot, "a")
        assert states() == ["applied"] and TRAIN.read_bytes() == FIXED


async def test_a_run_from_here_is_approved_in_the_shell():
    async with app() as pilot:
        await press(pilot, "enter", "d", "p", "Y")
        run = tab(pilot).run.turn.run
        assert pilot.app.clipboard == f"gpuplan agent show-plan {run.run_id}"
        words = ["agent", "approve", run.run_id, "--confirm", run.confirm_phrase]
        said = subprocess.check_output([sys.executable, "-m", "gpuplan_engine", *words])
        assert json.loads(said)["result"]["state"] == "approved"
        await press(pilot, "r", "a")
        assert TRAIN.read_bytes() == FIXED


def approved(path):
    run = agent.prepare_run(PrepareRequest(path=path))
    return agent.approve_run(run.run_id, run.confirm_phrase).run_id


async def test_rolling_back_over_later_edits_asks_again_and_saves_them():
    agent.apply_run(ApplyRequest(run_id=approved("train.py")))
    TRAIN.write_bytes(edited := FIXED + b"# mine\n")
    async with app() as pilot:
        await press(pilot, "h")
        await shows(pilot, "applied")
        await press(pilot, "enter", "u", "y")
        await shows(pilot, "Save a copy")
        assert TRAIN.read_bytes() == edited
        await press(pilot, "y")
        await shows(pilot, "ROLLED BACK")
        assert Path(tab(pilot).run.turn.run.saved[-1].path).read_bytes() == edited
        assert TRAIN.read_bytes() == SCRIPT


async def test_readonly_stores_applies_and_rolls_back_nothing():
    Path("other.py").write_bytes(SCRIPT)
    agent.apply_run(ApplyRequest(run_id=approved("other.py")))
    approved("train.py")
    before = states()
    async with app(readonly=True) as pilot:
        await press(pilot, "enter", "d", *"aTp")
        assert "Read-only" in screen(pilot.app) and "set_detect_anomaly" in screen(pilot.app)
        await press(pilot, "escape", "h")
        for move in ("home", "end"):
            await shows(pilot, "approved")
            await press(pilot, move, "enter", *"auyxy", "escape")
    assert states() == before
    assert (Path("other.py").read_bytes(), TRAIN.read_bytes()) == (FIXED, SCRIPT)


async def choose_speedup(pilot, percent):
    """The command prints a better rate once the anomaly line is gone, and needs no torch."""
    Path("torch.py").write_text(
        "slow = 'anomaly' in open('train.py').read()\n"
        "print('steps_per_second:', 10 if slow else 15)\nraise SystemExit\n"
    )
    await send(pilot, "b", "space", "space", "enter")
    await shows(pilot, "Percent needs a number")
    for value in (percent, f'"{sys.executable}" -S train.py', "steps_per_second", "", "3"):
        await send(pilot, "tab")
        if value:
            pilot.app.focused.insert_text_at_cursor(value)
    await press(pilot, "enter")


async def test_a_policy_is_chosen_measured_saved_and_then_advises(monkeypatch):
    for module in ("advising", "agent_outcomes"):
        monkeypatch.setattr(f"gpuplan_engine.api.{module}.local_devices", lambda: ["cpu"])
    async with app() as pilot:
        await press(pilot, "enter", "d")
        await choose_speedup(pilot, "80")
        await shows(pilot, "minimum-speedup (80%), by steps_per_second")
        await approve(pilot)
        await press(pilot, "a")
        await shows(pilot, "There is no speed-up of at least 80%")
        assert "1.50x" in screen(pilot.app) and TRAIN.read_bytes() == SCRIPT
        assert history.entries()[0] == []
        await press(pilot, "s")
        assert len(history.entries()[0]) == 1
        await press(pilot, "m")
        assert tab(pilot).run.turn.run is None  # a weaker policy takes a new run
        pilot.app.clear_notifications()
        await press(pilot, "escape", "r")
        await shows(pilot, "Past runs")
        assert taken(pilot) == ["anomaly-detection-on"]


async def test_a_restart_after_a_kill_says_so_and_does_not_drop_the_test_unasked():
    kill_an_apply()
    app_state.update({"review": (str(TRAIN.absolute()),)})
    async with app(remember=True) as pilot:
        await shows(pilot, "at work or was interrupted")
        assert TRAIN.read_bytes() == FIXED
        await press(pilot, "h")
        await shows(pilot, "approved")
        await press(pilot, "enter", "a")
        await shows(pilot, "no test is set now")
        await press(pilot, "a", "enter")
        assert TRAIN.read_bytes() == SCRIPT
        await press(pilot, "a", "y")
        await until(pilot, lambda: tab(pilot).run.turn.run.state == "applied")
        assert TRAIN.read_bytes() == FIXED


async def test_a_diff_that_is_not_stored_is_copied_and_saved():
    async with app() as pilot:
        await press(pilot, "enter", "end", "space", "d", "Y", "W")
        await shows(pilot, "Save the report")
        await send(pilot, "ctrl+e", "ctrl+u")
        await type_in(pilot, "diff.json")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 1)
        words, diff = shlex.split(pilot.app.clipboard)[1:], tab(pilot).run.turn.diff
    again = json.loads(subprocess.check_output([sys.executable, "-m", "gpuplan_engine", *words]))
    saved = json.loads(Path("diff.json").read_text())
    assert saved["schema"] == again["schema"] and saved["result"]["diff"] == diff
    assert again["result"]["diff"].partition("@@")[2] == diff.partition("@@")[2]
    assert "-    torch.cuda.empty_cache()" in diff and not Path(".gpuplan").exists()
