"""Every tab and dialog in few colours, in ASCII, and while the window changes size."""

import os
import re
import sys

import pytest
from textual.widgets import Input

from gpuplan_tui.app import themes
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.base import Tab
from gpuplan_tui.app.widgets.background import Background
from gpuplan_tui.present.palette import contrast
from patching_runs import project
from piloting import SIZE, screen, shows, strips, until
from rigging import terminal

# Keys, and words of the screen that they lead to.
TOUR = (
    ("1 j", "Findings"),
    ("2 p j", "PAUSED"),
    ("3 s", "median"),
    ("4 j", "FITS"),
    ("v", "KV cache"),
    ("o", "Paste"),
    ("escape b", "train.py"),
    ("escape 5", "Cheapest"),
    ("j h", "Slurm"),
    ("escape 6 enter", "deprecated"),
    ("d", "Combined diff"),
    ("b", "Benchmark"),
    ("escape H", "History"),
    ("escape question_mark", "Esc closes"),
    ("escape colon", "for commands"),
)


def segments(app):
    return [part for strip in strips(app) for part in strip]


def marked(app):
    """The starts of what is in reverse, which is how a selection is drawn without colour."""
    return [part.text for part in segments(app) if part.style and part.style.reverse]


async def test_every_screen_is_ascii_and_colourless_and_survives_any_size(monkeypatch):
    project(".")
    monkeypatch.setenv("NO_COLOR", "1")
    started, start = [], Background.start
    monkeypatch.setattr(Background, "start", lambda *args: (started.append(args), start(*args)))
    async with Shell(demo=True, ascii_only=True).run_test(size=SIZE, notifications=True) as pilot:
        app = pilot.app
        for keys, words in TOUR:
            await pilot.press(*keys.split())
            await shows(pilot, words)
            await until(pilot, lambda: not any(tab.busy for tab in app.query(Tab)))
            before = marked(app), app.focused, len(started)
            large = [(140, 44)] if re.search(r"\d", keys) else []  # only a tab lays out otherwise
            for size in (*large, (12, 4), SIZE):
                await pilot.resize_terminal(*size)
                assert screen(app).isascii(), screen(app)
                assert not any(
                    part.style.color or part.style.bgcolor for part in segments(app) if part.style
                )
            await pilot.pause()
            assert (marked(app), app.focused, len(started)) == before, keys
        assert not any(field.cursor_blink for field in app.screen.query(Input))
        app.notify("Café 宽", title="A toast")
        await shows(pilot, "Caf? ??")
        assert screen(app).isascii()


async def test_a_tall_monitor_plots_every_gpu_and_keeps_every_row():
    async with Shell("monitor", demo=True).run_test(size=(200, 60)) as pilot:
        await shows(pilot, "Xorg")
        lines = screen(pilot.app).splitlines()
        assert sum("% busy" in line for line in lines) == 3
        assert sum(not line.strip() for line in lines) < 12


@pytest.mark.parametrize("colours", ["256", "sixteen"])
async def test_the_parts_of_a_bar_keep_colours_of_their_own(colours):
    app = Shell()
    app.limit(colours, unicode=True)
    async with app.run_test(size=SIZE) as pilot:
        await shows(pilot, "FITS")
        swatches = [part.style.color.number for part in segments(app) if part.text == "■"]
        assert len(swatches) == len(set(swatches)) == 7 and "▒ fragmentation" in screen(app)
        assert max(swatches) < (256 if colours == "256" else 16)
        assert app.theme == themes.DARK.name  # the choice is kept for a better terminal

        def figure():
            return next(part.style for part in segments(app) if "4.04 GiB" in part.text)

        fresh = figure()
        app.query_one("#report").add_class("stale")
        await until(pilot, lambda: figure() != fresh)


@pytest.mark.parametrize("theme", [themes.DARK, themes.LIGHT], ids=["dark", "light"])
async def test_words_stand_out_from_their_background(theme, monkeypatch):
    project(".")
    monkeypatch.setenv("TEXTUAL_THEME", theme.name)
    async with Shell("monitor", demo=True).run_test(size=SIZE) as pilot:
        for keys, words in (("2", "finetune"), ("1", "Findings"), ("6 enter", "GradScaler")):
            await pilot.press(*keys.split())
            await shows(pilot, words)
            assert pilot.app.screen.styles.background.hex.lower() == theme.background
            faint = [
                part.text
                for part in segments(pilot.app)
                if re.search("[a-z]", part.text)
                and contrast(part.style.color.triplet, part.style.bgcolor.triplet) < 2.9
            ]
            assert not faint


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(
    ("variables", "is_ascii", "colours"),
    [
        (["TERM=screen", "NO_COLOR="], False, True),
        (["TERM=linux"], True, True),
        (["LANG=C", "NO_COLOR=1"], True, False),
    ],
)
def test_the_terminal_decides_the_look(variables, is_ascii, colours):
    unset = [word for name in ("COLORTERM", "LC_ALL", "LC_CTYPE") for word in ("-u", name)]
    command = ["env", *unset, *variables, sys.executable, "-m", "gpuplan_tui"]
    with terminal(command, os.environ, SIZE) as app:
        assert app.shows("activations")
    codes = {
        int(code)
        for style in re.findall(rb"\x1b\[([\d;]+)m", app.output)
        for code in style.split(b";")
    }
    assert app.output.isascii() == is_ascii
    assert not codes & {38, 48} and (max(codes) >= 30) == colours
