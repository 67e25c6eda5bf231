"""The moment between the first frame and the first tab."""

import asyncio

from textual import events

from gpuplan_engine.schema.settings import Settings
from gpuplan_tui.app.shell import Shell
from piloting import SIZE, screen, shows


async def test_a_paste_and_keys_that_come_before_the_first_tab_reach_it_in_order(monkeypatch):
    open_first_tab = Shell._open_first_tab
    monkeypatch.setattr(Shell, "_open_first_tab", lambda app: asyncio.sleep(0))
    async with Shell().run_test(size=SIZE) as pilot:
        pilot.app.post_message(events.Paste("CUDA out of memory. Tried to allocate 20.00 GiB"))
        pilot.app.post_message(events.Key("question_mark", "?"))
        await shows(pilot, "4 Estimate")
        assert "Model" not in screen(pilot.app)
        pilot.app.call_later(open_first_tab, pilot.app)
        await shows(pilot, "Esc closes")
        await pilot.press("escape")
        await shows(pilot, "20.0 GiB")


async def test_an_unknown_theme_is_named():
    app = Shell(settings=Settings(theme="[nope]"))
    async with app.run_test(size=SIZE, notifications=True) as pilot:
        await shows(pilot, "There is no theme '[nope]'")
        assert app.theme == "gpuplan-dark"
