import sys
import threading
from contextlib import asynccontextmanager

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from gpuplan_engine.core.text import clean
from gpuplan_engine.monitor.live import open_monitor
from gpuplan_engine.schema.devices import Device
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.base import Tab
from gpuplan_tui.app.tabs.monitor import tab as monitor_tab
from gpuplan_tui.app.widgets.canvas import changed_width
from gpuplan_tui.present.look import Look
from gpuplan_tui.present.monitor.screen import View, draw
from piloting import SIZE, screen, shows, until
from rigging import rig, terminal
from scripted import PID, Scripted, card
from support import HOSTILE, is_running

A, B, C = PID + 1, PID + 2, PID + 3
APP = [sys.executable, "-m", "gpuplan_tui", "--tab", "monitor"]


class Elsewhere(Tab):
    def enter(self):
        self.screen.set_focus(None)


@asynccontextmanager
async def opened(source, **options):
    tab = []

    def make():
        tab.append(monitor_tab.MonitorTab(source.monitor))
        tab[0].feed.interval = 3600
        return tab[0]

    shell = Shell("monitor", tabs={"monitor": make, "plan": Elsewhere}, **options)
    async with shell.run_test(size=SIZE) as pilot:
        await shows(pilot, "every 2 s")
        yield pilot, tab[0]


def show(source, tab, gpu):
    source.gpus = (gpu,)
    tab.feed.wake()


def pids(tab):
    return [row.pid for row in tab.view.rows]


async def test_the_selection_follows_its_process_through_sorting_finding_and_its_exit():
    source = Scripted(card({A: 900, B: 500, C: 100}))
    async with opened(source) as (pilot, tab):
        await pilot.press("j", "S")
        assert (pids(tab), tab.view.selected.pid) == ([C, B, A], B)
        show(source, tab, card({A: 900, B: 5000, C: 100}))
        await until(pilot, lambda: pids(tab) == [C, A, B])
        assert tab.view.selected.pid == B
        await pilot.press("slash", *"-03", "enter")
        assert (pids(tab), tab.view.selected.pid) == ([A, B], B)
        show(source, tab, card({A: 900, C: 100}))
        await shows(pilot, "1 exited")
        await pilot.press("escape", "x", "enter")
        await shows(pilot, "peak 4.88 GiB")
        assert len(tab.view.rows) == 3 and "It has left the GPU" in screen(pilot.app)


async def test_pausing_or_leaving_holds_the_screen_and_still_records():
    source = Scripted(card({A: 900}))
    async with opened(source) as (pilot, tab):
        for away, back, size in (("p", "p", 4000), ("5", "2", 7000)):
            await pilot.press(away)
            held, history = tab.frame, tab.feed.monitor._history[0]
            assert ("PAUSED" in screen(pilot.app)) == (away == "p")
            show(source, tab, card({A: size}))
            await until(pilot, lambda h=history, size=size: h[-1].used_bytes >> 20 == size)
            source.gpus = (card({A: 100}),)
            assert tab.frame is held
            await pilot.press(back)
            await shows(pilot, f"100   {size}")


async def test_a_signal_needs_a_yes_and_goes_to_the_process_that_was_named():
    source = Scripted(card({A: 900, B: 500}))
    async with opened(source) as (pilot, tab):
        await shows(pilot, "x Stop")
        await shows(pilot, "q Quit")
        await pilot.press("k", "x", "enter", "X", "n", "i", "escape", "x")
        await shows(pilot, f"Stop pid {A}?")
        show(source, tab, card({B: 500}))
        await until(pilot, lambda: pids(tab) == [B, A])
        await pilot.press("y")
        assert source.sent == [(A, "terminate")]
        await pilot.press("home", "X")
        source.started[B] = 2.0
        await pilot.press("y")
        await until(pilot, lambda: any("has exited" in n.message for n in pilot.app._notifications))
        assert source.sent == [(A, "terminate")]


@pytest.mark.parametrize("readonly", [True, False], ids=["readonly", "another namespace"])
async def test_no_signal_is_offered(readonly):
    source = Scripted(card({A: 900}))
    source.vouches_for = lambda pid, others_missing: readonly
    async with opened(source, readonly=readonly) as (pilot, _):
        await pilot.press("x", "y", "X", "y", "i", "y")
        assert source.sent == [] and "Stop" not in screen(pilot.app)


async def test_names_stay_text_in_the_table_the_details_and_the_question():
    source = Scripted(card({A: 900}, name=clean(HOSTILE)))
    source.commands[A] = clean(HOSTILE)
    async with opened(source) as (pilot, _):
        for keys in ([], ["enter"], ["escape", "x"]):
            await pilot.press(*keys)
            assert clean(HOSTILE) in screen(pilot.app) and "\x1b" not in screen(pilot.app)


async def test_a_sampler_that_is_stuck_is_said_to_be(monkeypatch):
    monkeypatch.setattr(monitor_tab, "_GRACE_SECONDS", -1.8)
    source, release = Scripted(card({A: 900})), threading.Event()
    async with opened(source) as (pilot, tab):
        vitals, source.vitals = source.vitals, lambda pid: release.wait() and vitals(pid)
        tab.feed.wake()
        await shows(pilot, "STALE: no sample since")
        monkeypatch.setattr(monitor_tab, "_GRACE_SECONDS", 600)
        release.set()
        await until(pilot, lambda: "STALE" not in screen(pilot.app))


async def test_the_demo_opens_on_a_leak_and_offers_no_signal():
    async with Shell(demo=True).run_test(size=SIZE) as pilot:
        await shows(pilot, "GPU 1 runs out in about")
        assert "SIMULATED" in screen(pilot.app) and "Stop" not in screen(pilot.app)
        await pilot.press("right", "right", "Y")
        assert "3 shown on GPU 1" in screen(pilot.app)
        assert pilot.app.clipboard == "gpuplan --demo processes --watch inf --interval 2 --gpu 1"
        await pilot.press("h", "plus")
        assert all(words in screen(pilot.app) for words in ("GPU 2 % busy", "every 1 s"))


def drawn(monitor, size, look, **choices):
    view, frame = View(**choices), monitor.frame()
    view.arrange(frame.report)
    return ["".join(text for text, _ in line) for line in draw(frame, view, *size, look)]


@pytest.mark.parametrize("plots_only", [False, True])
@pytest.mark.parametrize("size", [(80, 22), (109, 30), (160, 46), (300, 90)])
def test_every_layout_fits_and_can_be_ascii(size, plots_only):
    crowd = Scripted()
    many = [card({PID + 200 * gpu + n: n for n in range(125)}, gpu) for gpu in range(16)]
    hung = card({}, 17, state="not-responding", stale_seconds=1e4)
    crowd.step(*many, Device(index=16, state="lost", unavailable={"clients": "lost"}), hung)
    for monitor in (open_monitor(simulated=True), crowd.monitor):
        lines = drawn(monitor, size, Look(colour=False, unicode=False), plots_only=plots_only)
        assert len(lines) == size[1] and max(map(cell_len, lines[:-1])) <= size[0]
        assert "".join(lines).isascii()
    assert ("more GPUs" in "".join(lines)) != ("17 " in "".join(line[:8] for line in lines))


def test_steady_readings_draw_the_same_screen():
    source, screens = Scripted(), set()
    for _ in range(100):
        source.step(card({A: 900}, other=12))
        screens.add(tuple(drawn(source.monitor, (160, 46), Look())))
    assert len(screens) == 2  # the first has no CPU use or trend


SPANS = st.lists(st.tuples(st.text("ab宽", max_size=4), st.sampled_from(["", "dim"])), max_size=3)


@given(SPANS, SPANS)
def test_all_that_changed_in_a_line_is_repainted(old, new):
    def cells(line):
        found = [(c, style) for text, style in line for c in text for _ in range(cell_len(c))]
        return found + [None] * (30 - len(found))

    end = changed_width(old, new, 30)
    assert cells(old)[end:] == cells(new)[end:]


def test_q_quits_while_a_call_hangs_and_the_other_gpus_go_on():
    with rig("faults", "sleep *GetUtilizationRates = 0") as r, terminal(APP, r.env) as app:
        assert app.read(60, lambda: b"LOST" in app.output)
        r.append("sleep * = 600000\n[all]\ntemp = 77\npower_w = 111")
        assert app.read(60, lambda: b"STALE" in app.output and "77°C".encode() in app.output)
        app.type("q")
        assert app.ends(30) and app.child.returncode == 0


def test_q_quits_while_the_driver_is_starting_and_a_mismatch_is_explained():
    for extra, words in (("sleep nvmlInit* = 600000", "Asking the driver"), ("", "Reboot")):
        with rig("mismatch", extra) as r, terminal(APP, r.env) as app:
            assert app.shows(words)
            app.type("q")
            assert app.ends(8) and app.child.returncode == 0


def test_a_real_process_is_stopped():
    with rig("desktop") as r, terminal(APP, r.env) as app:
        assert app.shows("--rank 2")
        app.type("x")
        assert app.shows(f"Stop pid {r.pids[2]}?")
        app.type("y")
        assert app.read(60, lambda: not is_running(r.pids[2]))
        assert is_running(r.pids[0]) and is_running(r.pids[1])


def test_the_memory_plot_of_a_lost_gpu_keeps_its_scale():
    source = Scripted()
    for _ in range(5):
        source.step(card({A: 6000}))
    source.step(Device(index=0, state="lost"))
    (top,) = (line for line in drawn(source.monitor, (80, 24), Look()) if "100%" in line)
    assert top.rstrip().endswith("23G│")
