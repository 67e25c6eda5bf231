import json
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from msgspec.structs import replace
from textual.widgets import Input

from gpuplan_engine.api import InputError, Progress
from gpuplan_engine.api.diagnosing import doctor
from gpuplan_engine.core.text import clean
from gpuplan_engine.core.units import GIB
from gpuplan_engine.devices.simulated import Simulated
from gpuplan_engine.doctor.reporting import build_report
from gpuplan_engine.doctor.simulated import simulated_facts
from gpuplan_engine.schema.devices import Device, Driver
from gpuplan_engine.schema.doctor import DoctorRequest
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.doctor.tab import DoctorTab
from piloting import SIZE, screen, shows, until
from support import HOSTILE, wait_for

SNAPSHOT = Simulated(lambda: 0).sample()


def report_of(**changes):
    return build_report(DoctorRequest(), simulated_facts(replace(SNAPSHOT, **changes)), 0)


async def enter(pilot, text):
    await until(pilot, lambda: isinstance(pilot.app.focused, Input))
    pilot.app.focused.value = text
    await pilot.press("enter")


@pytest.fixture
def opened(monkeypatch):
    """The tab on a report, or on a function in place of the doctor."""

    @asynccontextmanager
    async def open_tab(answer, size=SIZE, **options):
        stand_in = answer if callable(answer) else lambda request, **_: answer
        monkeypatch.setattr("gpuplan_tui.app.tabs.doctor.tab.doctor", stand_in)
        app = Shell("doctor", **options)
        async with app.run_test(size=size) as pilot:
            await shows(pilot, "Read at")
            yield pilot, app.query_one(DoctorTab)
        assert app.failure is None

    return open_tab


async def test_a_small_window_reaches_everything_in_ascii(opened):
    async with opened(report_of(), ascii_only=True) as (pilot, tab):
        for words in ("NEEDS A LOOK", "2 warnings", "[thermal-throttle]", "more air", "q Quit"):
            await shows(pilot, words)
        steps = [
            ("down", "Load: 98%"),
            ("right", "PCIe Gen4 x4 of Gen4 x16"),
            ("right", "FP8"),
            ("right", "cuDNN 9.10"),
            ("right", "Neither starts by itself"),
        ]
        for key, words in steps:
            await pilot.press(key)
            await shows(pilot, words)
            assert screen(pilot.app).isascii()
        assert tab.board.gpu.index == 2 and tab.report.probe is None


async def test_a_large_window_shows_every_pane_and_others_text_as_text(opened):
    gpus = (replace(SNAPSHOT.gpus[0], name=clean(HOSTILE)), Device(index=1, state="lost"))
    async with opened(report_of(gpus=gpus), (160, 48)) as (pilot, _):
        for words in ("PROBLEMS", "[gpu-lost]", "[/b]x[i]\\x1b[31m", "Flash attention", "cuDNN"):
            assert words in screen(pilot.app)
        await pilot.press("right", "enter")
        await shows(pilot, "memory_bus_bits")


async def test_with_no_driver_it_says_why_and_offers_no_test(opened):
    report = report_of(gpus=(), driver=Driver(failure="mismatch", error_code=18))
    async with opened(report) as (pilot, _):
        await pilot.press("p", "c", "g", "down")
        for words in ("NO GPU", "Estimates and plans still work", "Reboot"):
            assert words in screen(pilot.app)
        assert "Probe" not in screen(pilot.app)


async def test_tests_of_one_gpu_join_the_report_and_its_command(opened):
    async with opened(doctor, demo=True) as (pilot, tab):
        await pilot.press("g", "p")
        await shows(pilot, "Probe GPU 1")
        await enter(pilot, "lots")
        await shows(pilot, "'lots' is not a size")
        await enter(pilot, "30GB")
        await shows(pilot, "OOM risk")
        await pilot.press("c")
        await until(pilot, lambda: tab.report.compute_check)
        assert (len(tab.report.gpus), tab.report.probe.required_bytes) == (3, 30 * GIB)
        assert "SIMULATED" in screen(pilot.app).splitlines()[1] and "Save" not in screen(pilot.app)
        await pilot.press("Y")
        assert pilot.app.clipboard == (
            f"gpuplan --demo doctor --gpu 1 --probe --required {30 * GIB}B --compute-check"
        )
        await pilot.press("r")
        await until(pilot, lambda: tab.report.probe is None)


async def test_a_check_shows_progress_and_is_cancelled(opened):
    ended = threading.Event()

    def slow(request, progress, cancel):
        if request.compute_check:
            progress(Progress(stage="Multiplying"))
            try:
                wait_for(cancel.check)
            finally:
                ended.set()
        return report_of()

    async with opened(slow) as (pilot, tab):
        await pilot.press("c")
        await shows(pilot, "Multiplying")
        assert tab.busy
        await pilot.press("escape")
        await until(pilot, ended.is_set)
        assert not tab.busy and "Cancelled" in screen(pilot.app)


async def test_a_bad_python_keeps_the_report_and_is_not_remembered(opened):
    asked = []

    def choosy(request, **_):
        asked.append(request.python)
        if request.python:
            raise InputError("bad-python", f"There is no Python at {request.python}.", "Retype.")
        return report_of()

    async with opened(choosy) as (pilot, _):
        await pilot.press("e")
        await enter(pilot, "[/b]")
        await shows(pilot, "There is no Python at [/b].")
        await pilot.press("r")
        await until(pilot, lambda: len(asked) == 3)
        assert asked == [None, "[/b]", None]


async def test_a_card_is_replaced_only_when_agreed(opened):
    card = Path("rig.json")

    async def save_again(pilot, answer):
        await pilot.press("w")
        await enter(pilot, "rig.json")
        await shows(pilot, "Replace that card?")
        await pilot.press(answer)

    async with opened(report_of()) as (pilot, _):
        await pilot.press("w")
        await enter(pilot, "rig.json")
        await until(pilot, card.exists)
        card.write_text(mine := json.dumps(json.loads(card.read_text()) | {"generated_by": "me"}))
        await save_again(pilot, "enter")
        assert card.read_text() == mine
        await save_again(pilot, "y")
        await until(pilot, lambda: card.read_text() != mine)
