"""Opens each tab by its key, with simulated GPUs and no terminal, to prove that a build can."""

import asyncio
import json
import time

from textual.pilot import Pilot

from .shell import SMALLEST, Shell
from .tabs.registry import ORDER

_SETTLING_SECONDS, _LOOK_SECONDS, _STILL_LOOKS = 30, 0.1, 5


def _text(app: Shell) -> str:
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def _settled(app: Shell, pilot: Pilot[None]) -> str:
    """The screen once it stops changing."""
    deadline, seen = time.monotonic() + _SETTLING_SECONDS, [_text(app)]
    while seen[-_STILL_LOOKS:] != seen[-1:] * _STILL_LOOKS and time.monotonic() < deadline:
        await pilot.pause(_LOOK_SECONDS)
        seen.append(_text(app))
    return seen[-1]


async def screens() -> dict[str, str]:
    app, found = Shell(demo=True, readonly=True), {}
    async with app.run_test(size=SMALLEST) as pilot:
        for key, name in enumerate(ORDER, 1):
            await pilot.press(f"alt+{key}")
            found[name] = await _settled(app, pilot)
    return found


def tour() -> int:
    """Prints each tab's screen, as JSON. A tab that fails raises."""
    print(json.dumps(asyncio.run(screens()), indent=1))
    return 0
