"""The history in the app."""

from pathlib import Path

import pytest

from gpuplan_engine.schema.history import NewEntry
from gpuplan_engine.schema.measuring import Series
from gpuplan_engine.store import history, history_file
from gpuplan_tui.app.keys import key_rows
from gpuplan_tui.app.screens.history import HistoryBrowser
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.base import Tab
from piloting import SIZE, screen, shows, until


class Blank(Tab):
    def enter(self):
        pass


def shell(**options):
    return Shell("doctor", tabs={"doctor": Blank}, **options)


def save(title, seconds):
    samples = tuple(seconds * (1 + step / 100) for step in range(5))
    series = (Series(name="step", unit="s", higher_is_better=False, samples=samples),)
    history.add(NewEntry(kind="benchmark", title=title, summary="", device="cpu", series=series))


@pytest.mark.parametrize("size", [SIZE, (140, 40)])
async def test_comparing_filtering_and_deleting(size):
    save("slow [/b] one", 4)
    save("quick one", 1)
    async with shell().run_test(size=size) as pilot:
        await pilot.press("H")
        await shows(pilot, "1.02 s")
        await pilot.press("space", "down", "space")
        await shows(pilot, "IMPROVED")
        await pilot.press("escape", "slash", "q", "u", "enter")
        await shows(pilot, "1 of 2 entries")
        assert "slow" not in screen(pilot.app)
        await pilot.press("x", "enter", "x")
        await shows(pilot, "Delete entry 2")
        assert history.numbers()[0] == [1, 2]
        await pilot.press("y")
        await shows(pilot, "No entry matches")
        assert history.numbers()[0] == [1]
        await pilot.press("escape")
        await shows(pilot, "slow [/b] one")
        await pilot.press("escape")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 1)


async def test_read_only_neither_deletes_nor_moves():
    save("kept", 1)
    async with shell(readonly=True).run_test(size=SIZE) as pilot:
        await pilot.press("f2")
        await shows(pilot, "1.02 s")
        await pilot.press("x", "y")
        assert history.numbers()[0] == [1] and "Delete" not in screen(pilot.app)
        history_file.path().write_bytes(b"rubbish")
        await pilot.press("r")
        await shows(pilot, "Move that file away")
        assert history_file.path().read_bytes() == b"rubbish"


async def test_an_empty_history_helps_and_damage_is_reported():
    async with shell().run_test(size=SIZE) as pilot:
        await pilot.press("H")
        await shows(pilot, "--save")
        save("lost", 1)
        history_file.path().write_bytes(b"rubbish")
        await pilot.press("r")
        await shows(pilot, "Warning:")
        assert "aside" in screen(pilot.app)


def test_the_manual_lists_its_keys():
    manual = (Path(__file__).parents[3] / "docs/history.md").read_text("utf-8")
    rows = ["| `{}` | {} |".format(*row) for row in key_rows(HistoryBrowser.BINDINGS)]
    assert [row for row in rows if row not in manual] == []


async def test_an_entry_and_a_comparison_are_copied_and_saved():
    save("slow", 4)
    save("quick", 1)
    async with shell().run_test(size=SIZE) as pilot:
        await pilot.press("H")
        await shows(pilot, "1.02 s")
        await pilot.press("Y")
        assert pilot.app.clipboard == "gpuplan history show 2"
        await pilot.press("space", "down", "space")
        await shows(pilot, "IMPROVED")
        await pilot.press("Y", "W", "enter")
        assert pilot.app.clipboard == "gpuplan history compare 1 2"
        await until(pilot, lambda: not pilot.app.screen.query("#answer"))
    saved = Path("history.txt").read_text("utf-8")
    assert saved.startswith("$ gpuplan history compare 1 2") and "IMPROVED" in saved
