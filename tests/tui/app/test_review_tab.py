import asyncio
import json
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.text import Text
from textual import events

from gpuplan_engine.api import agent
from gpuplan_engine.schema.agent import ApplyRequest, PrepareRequest
from gpuplan_engine.store import history
from gpuplan_tui.app.screens.dialogs import Confirm
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.review import analysis, code, turn
from gpuplan_tui.app.tabs.review.fitting import folded
from gpuplan_tui.app.tabs.review.summary import shares
from gpuplan_tui.app.tabs.review.tab import ReviewTab
from gpuplan_tui.present.look import Look
from piloting import SIZE, screen, shows, until
from support import is_running, wait_for

ANOMALY, EMPTYING = b"torch.autograd.set_detect_anomaly(True)\n", b"    torch.cuda.empty_cache()\n"
SCRIPT = (
    b"import torch\n\n" + ANOMALY + b"model = torch.nn.DataParallel(torch.nn.Linear(4, 2).cuda())\n"
    b"optimizer = torch.optim.SGD(model.parameters(), lr=0.05)\n"
    b'x = torch.randn(8, 4, device="cuda")\n'
    b"for step in range(20):\n"
    b"    optimizer.zero_grad()\n"
    b"    model(x).sum().backward()\n"
    b"    optimizer.step()\n" + EMPTYING
)
FIXED = SCRIPT.replace(ANOMALY, b"")
NAMES = {" ": "space", "-": "minus"}
TRAIN = Path("train.py")
WAITS = (
    "import os, pathlib, time\nprint('first [/b] line', flush=True)\n"
    "pathlib.Path('pid').write_text(str(os.getpid()))\n"
    "while not os.path.exists('go'): time.sleep(0.02)\n"
)


@pytest.fixture(autouse=True)
def script(private_home):
    TRAIN.write_bytes(SCRIPT)


def app(size=SIZE, **options):
    return Shell("review", **options).run_test(size=size)


def tab(pilot):
    return pilot.app.query_one(ReviewTab)


async def send(pilot, *keys):
    """Quicker than `pilot.press`, which waits for the processor to fall idle after each key."""
    for key in keys:
        pilot.app.post_message(events.Key(NAMES.get(key, key), key if len(key) == 1 else None))
        await pilot.pause(0)
        while pilot.app._settling:
            await asyncio.sleep(0.002)
        await pilot.pause(0)


async def press(pilot, *keys):
    """Each key waits for the work that the last one started."""
    for key in keys:
        await send(pilot, key)
        while tab(pilot).busy:
            await asyncio.sleep(0.005)
    await pilot.pause(0.02)


async def type_in(pilot, text):
    pilot.app.focused.insert_text_at_cursor(text)
    await press(pilot, "enter")


async def approve(pilot):
    await press(pilot, "a")
    phrase = tab(pilot).run.turn.run.confirm_phrase
    assert phrase in screen(pilot.app)
    await type_in(pilot, phrase)


async def set_test(pilot, source):
    Path("check.py").write_text(source)
    await press(pilot, "c")
    await type_in(pilot, f'"{sys.executable}" check.py')


async def start_slow_apply(pilot):
    await press(pilot, "enter", "d")
    await set_test(pilot, WAITS)
    await approve(pilot)
    await send(pilot, "a")
    await shows(pilot, "first [/b] line")
    await until(pilot, lambda: Path("pid").exists() and Path("pid").read_text())
    assert TRAIN.read_bytes() == FIXED


def states():
    return [run.state for run in agent.list_runs().runs]


def taken(pilot):
    return [found.rule for choice in tab(pilot).choices.taken() for found in choice.findings]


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


async def test_code_and_names_are_shown_exactly():
    odd = "x[i] = '[/b]\x1b[2J\u202e模型'\t#" + "w" * 90 + "END\n"
    TRAIN.unlink()
    Path("[b]old.py").write_bytes(SCRIPT.replace(ANOMALY, ANOMALY + odd.encode()))
    async with app() as pilot:
        await press(pilot, "enter")
        await shows(pilot, "[b]old.py, line 3")
        await press(pilot, "d")
        seen = screen(pilot.app)
        assert r"x[i] = '[/b]\x1b[2J\u202e模型'→" in seen and "[b]old.py" in seen
        rows = [row.plain for row in tab(pilot).run.diff.lines]
        assert "w" * 90 + "END" in "".join(row.split("↪ ")[-1] for row in rows)
        assert "\x1b" not in seen and "\u202e" not in seen


async def test_a_file_that_was_not_read_is_never_clean():
    TRAIN.write_text("print(1)\n")
    Path("old.py").write_text("x = 1\nprint 'a[0]'\n")
    async with app() as pilot:
        await press(pilot, "enter")
        await shows(pilot, "2 ▶ print 'a[0]'")
        seen = screen(pilot.app)
        assert "INCOMPLETE" in seen and "1 file not read" in seen and "NO FINDINGS" not in seen
        Path("old.py").write_text("x = 1\n")
        await press(pilot, "r")
        assert "NO FINDINGS  in 2 files" in screen(pilot.app)


async def test_paths_are_completed_pasted_and_refused(tmp_path):
    Path("my src").mkdir()
    for name in ("a.py", "b.py"):
        Path("my src", name).write_bytes(SCRIPT)
    async with app() as pilot:
        await send(pilot, "e", *"my")
        await shows(pilot, "my src/")
        await press(pilot, "tab", "enter")
        assert "in 2 of 2 files" in screen(pilot.app)
        pilot.app.post_message(events.Paste(f"'{tmp_path / 'train.py'}'"))
        await shows(pilot, "in 1 of 1 file")
        await send(pilot, "e", *"nope")
        await press(pilot, "enter")
        assert "no file or folder 'nope'" in screen(pilot.app)


async def test_analysis_blocks_no_key_and_is_cancelled(monkeypatch):
    stopped, real = threading.Event(), analysis.analyze

    def slow(request, *, progress, cancel):
        real(request, progress=progress)
        cancel._event.wait(60)
        stopped.set()
        cancel.check()

    monkeypatch.setattr(analysis, "analyze", slow)
    async with app() as pilot:
        await send(pilot, "enter")
        await shows(pilot, "file 1 of 1")
        await send(pilot, "escape")
        await shows(pilot, "cancelled")
        await until(pilot, stopped.is_set)


async def test_thousands_of_findings_are_found_grouped_and_folded():
    for number in range(40):
        lines = b"import torch\n" + b"torch.cuda.amp.GradScaler()\n" * 50
        Path(f"many{number:02}.py").write_bytes(lines)
    async with app() as pilot:
        await press(pilot, "enter", "end")
        assert "2,003 FINDINGS" in screen(pilot.app) and "row 2,044 of 2,044" in screen(pilot.app)
        await send(pilot, "slash", *"-amp", "enter")
        await shows(pilot, "3 of 2,003")
        assert "2,000 hidden by Find" in screen(pilot.app)
        await press(pilot, "escape", "g", "z")
        assert len(tab(pilot).board.findings.rows) == 4
        await press(pilot, "X")
        assert taken(pilot) == []
        await press(pilot, "x")
        assert len(taken(pilot)) == 2001


async def test_a_notebook_shows_its_cells():
    cells = [
        {"cell_type": "code", "metadata": {}, "outputs": [], "source": source}
        for source in ("%pip list\nimport torch", SCRIPT.decode().partition("\n\n")[2])
    ]
    TRAIN.unlink()
    Path("n.ipynb").write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4}))
    async with app((134, 40)) as pilot:
        await press(pilot, "enter")
        await shows(pilot, "1 - torch.autograd")
        await press(pilot, "j")
        await shows(pilot, "2 ▶ model = torch.nn.DataParallel")
        assert "n.ipynb, cell 2, line 2" in screen(pilot.app)


async def test_ascii_has_no_other_characters_above_the_footer():
    Path("old.py").write_text("print 'é'\n", "utf-8")
    async with app(ascii_only=True) as pilot:
        for key in ("j", "enter", "k", "k", "d", "T", "escape", "h"):
            await press(pilot, key)
            assert screen(pilot.app).rpartition("\n")[0].isascii()


@given(st.text("ab []/\\模😀e\u0301", max_size=80), st.integers(12, 40))
def test_folding_loses_nothing_and_fits(text, width):
    rows = folded(Text(text), width, Look(), Text("12 "))
    assert "".join(row.plain[3:] for row in rows) == text
    assert max(row.cell_len for row in rows) <= width


@given(st.lists(st.integers(0, 10_000), min_size=1, max_size=4), st.integers(4, 80))
def test_a_bar_is_full_and_hides_no_count(counts, cells):
    sizes = shares(counts, cells)
    assert sum(sizes) == cells * any(counts)
    assert [*map(bool, sizes)] == [*map(bool, counts)]


def test_a_diff_keeps_code_that_looks_like_its_headers():
    diff = "--- a/x\n+++ b/x\n@@ -9,2 +9,2 @@\n--- a\n+++ b\n @@ -1 +1 @@\n"
    rows = [row.plain for row in code.of_diff(diff, Look()).rows(80, Look())]
    assert rows == [" 9 - -- a", "   + ++ b", "10   @@ -1 +1 @@"]


@pytest.mark.parametrize("size", [SIZE, (134, 40)], ids=["80x24", "134x40"])
@pytest.mark.parametrize("keys", [("enter",), ("enter", "end", "space", "d")], ids=["list", "diff"])
def test_layout(snap_compare, size, keys):
    async def drive(pilot):
        await press(pilot, *keys)
        await until(pilot, lambda: not tab(pilot).board.loading_code)

    Path("old.py").write_text("print 'a'\n")
    assert snap_compare(Shell("review"), terminal_size=size, run_before=drive)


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
