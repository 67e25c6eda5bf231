"""The Review tab's findings, paths and layout."""

import json
import threading
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from rich.text import Text
from textual import events

from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.review import analysis, code
from gpuplan_tui.app.tabs.review.fitting import folded
from gpuplan_tui.app.tabs.review.summary import shares
from gpuplan_tui.present.look import Look
from piloting import SIZE, screen, shows, until
from reviewing import (
    ANOMALY,
    SCRIPT,
    TRAIN,
    app,
    press,
    send,
    tab,
    taken,
)


@pytest.fixture(autouse=True)
def script(private_home):
    TRAIN.write_bytes(SCRIPT)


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
@example([1, 1, 1], 4)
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


async def test_a_large_window_shows_the_source_around_an_edit():
    TRAIN.write_bytes(SCRIPT + b"".join(b"n%d = 0\n" % n for n in range(12, 60)))
    async with app((200, 60)) as pilot:
        await press(pilot, "enter")
        await shows(pilot, "26   n26 = 0")
        assert "3 - torch.autograd.set_detect_anomaly(True)" in screen(pilot.app)
