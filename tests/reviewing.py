"""A script with three findings, and ways to drive the Review tab over it."""

import asyncio
import sys
from pathlib import Path

from textual import events

from gpuplan_engine.api import agent
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.review.tab import ReviewTab
from piloting import SIZE, screen, shows, until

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
