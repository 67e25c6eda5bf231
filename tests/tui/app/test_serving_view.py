import asyncio
import time

from textual.app import App

from gpuplan_engine.api import EstimateRequest
from gpuplan_tui.app.handing import quoting
from gpuplan_tui.app.tabs.estimate.serving_view import ServingView
from gpuplan_tui.present.look import Look
from support import HOSTILE, LLAMA, write_config

PANE = (49, 21)
JOB = {"model": "example:llama-3.1-8b", "gpu": "rtx 4090", "batch_size": 4, "seq_len": 4096}


class Host(App):
    look = Look()

    def compose(self):
        self.view = ServingView()
        yield self.view

    def on_mount(self):
        self.view.take_focus()

    def follow(self, **changes):
        self.view.follow(EstimateRequest(**JOB | changes))


def screen(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def shows(pilot, *phrases):
    deadline = time.monotonic() + 30
    while pilot.app.view.work.busy or not all(words in screen(pilot.app) for words in phrases):
        assert time.monotonic() < deadline, screen(pilot.app)
        await asyncio.sleep(0.02)


def command(pilot):
    return quoting.line([pilot.app.query_one(ServingView).handouts()[0].words], "sh")


async def test_the_whole_answer_is_in_a_small_pane_and_follows_the_form():
    async with Host().run_test(size=PANE) as pilot:
        pilot.app.follow()
        await pilot.press("n")
        await shows(pilot, "vllm, bf16", "FITS", "2.00 GiB", "Up to", "▸ 4K", "y copies flags")
        pilot.app.follow(seq_len=32768)
        await shows(pilot, "DOES NOT FIT", "16.0 GiB", "▸ 32K")
        await pilot.press("end")
        await shows(pilot, "Of the form")


async def test_keys_change_the_engine_the_cache_and_the_weights_and_copy_them():
    async with Host().run_test(size=(100, 36)) as pilot:
        pilot.app.follow()
        await shows(pilot, "transformers, bf16")
        await pilot.press("w", "n", "d")
        await shows(pilot, "vllm, fp8 cache", "1.00 GiB")
        await pilot.press("y")
        assert pilot.app.clipboard.endswith("--kv-cache-dtype fp8")
        await pilot.press("n", "w")
        await shows(pilot, "llama.cpp, fp16", "q8_0 weights")
        assert command(pilot) == (
            "gpuplan kv-cache example:llama-3.1-8b --seq-len 4096 --batch-size 4 "
            "--engine llama.cpp --gpu 'rtx 4090' --quant q8_0"
        )


async def test_a_refusal_replaces_the_verdict_and_another_engine_may_cure_it():
    async with Host().run_test(size=PANE) as pilot:
        pilot.app.follow()
        await shows(pilot, "Up to")
        pilot.app.follow(gpus=3)
        await shows(pilot, "NO ANSWER", "--gpus 3 cannot share")
        assert "Up to" not in screen(pilot.app)
        await pilot.press("y")
        assert not pilot.app.clipboard
        await pilot.press("n", "n")
        await shows(pilot, "llama.cpp", "FITS")


async def test_other_peoples_text_stays_text():
    config = write_config(LLAMA | {"model_type": "novel", "architectures": ["[/b]\x1b[31m宽\\"]})
    async with Host().run_test(size=(100, 36)) as pilot:
        pilot.app.follow(model=config)
        await shows(pilot, "does not know [/b]\\x1b[31m宽\\", "KV CACHE")
        assert "\x1b" not in screen(pilot.app)
        pilot.app.follow(model=HOSTILE)
        await shows(pilot, "NO ANSWER", "[/b]x[i]\\x1b[31m宽")
        assert command(pilot).isprintable()
