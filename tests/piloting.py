"""Ways to drive the app and read its screen."""

import asyncio
import time
from functools import partial

from textual._context import visible_screen_stack
from textual.widgets import Input

SIZE = (80, 24)


def strips(app):
    """With the screens beneath, or a dialog that is first drawn here keeps a blank backdrop."""
    token = visible_screen_stack.set(app._background_screens)
    try:
        return app.screen._compositor.render_strips()
    finally:
        visible_screen_stack.reset(token)


def screen(app):
    return "\n".join(strip.text for strip in strips(app))


async def until(pilot, condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline, screen(pilot.app)
        await asyncio.sleep(0.05)
    await pilot.pause()


async def shows(pilot, words):
    await until(pilot, lambda: words in screen(pilot.app))


async def fill(pilot, **values):
    for name, value in values.items():
        if not pilot.app.query(f"#{name}"):  # on a slow machine its tab may still be opening
            await until(pilot, partial(pilot.app.query, f"#{name}"))
        field = pilot.app.query_one(f"#{name}", Input)
        field.focus()
        await pilot.pause()
        field.value = value
        await pilot.pause()
        await pilot.press("enter")
