import json
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from textual import events

import comfy_server
from gpuplan_engine.api import Progress, weighing
from gpuplan_engine.cli.main import run
from gpuplan_tui.app.screens.dialogs import Confirm
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.estimate.answer import Answer
from gpuplan_tui.app.tabs.estimate.staged.answer import StagedAnswer
from piloting import SIZE, fill, screen, shows, until
from support import HOSTILE, LLAMA
from weight_files import checkpoint, model, write_gguf, write_safetensors
from workflow_graphs import png, text_to_image, text_to_video, write

VIDEO = "my flows/clip (1).png"


@pytest.fixture(autouse=True)
def files(private_home):
    write_safetensors("store/unet/wan.safetensors", model("wan", 5 * 10**9))
    write_safetensors("store/clip/umt5_xxl_fp8.safetensors", model("umt5", 5 * 10**9), "F8_E4M3")
    write_safetensors("store/vae/wan_vae.safetensors", model("wan-vae", 127 * 10**6))
    write_safetensors("store/checkpoints/sdxl.safetensors", checkpoint("sdxl", 2567 * 10**6))
    write(Path(VIDEO), png(prompt=text_to_video(frames=81)))
    write(Path("still.json"), text_to_image(height=768))


async def drop(pilot, *names):
    pilot.app.post_message(events.Paste(shlex.join(str(Path(n).resolve()) for n in names) + " "))
    await pilot.pause()


async def answer(pilot, condition=lambda report: True):
    def settled():
        panes = pilot.app.screen_stack[0].query(StagedAnswer)
        return next((p.report for p in panes if p.report and condition(p.report)), None)

    await until(pilot, settled)
    return settled()


async def opened(pilot, name):
    await drop(pilot, name)
    await answer(pilot)
    await drop(pilot, "store")
    return await answer(pilot, lambda report: report.verdict)


def form(pilot):
    return "\n".join(line[:29] for line in screen(pilot.app).splitlines())


async def test_a_dropped_image_is_answered_in_full_and_follows_the_keys(capsys):
    async with Shell().run_test(size=SIZE) as pilot:
        await drop(pilot, VIDEO)
        await shows(pilot, "3 files not found")
        assert "????" in screen(pilot.app) and "FITS" not in screen(pilot.app)
        await pilot.press("B")
        await shows(pilot, "Use this folder")
        await pilot.press(*"../store/")
        await shows(pilot, "checkpoints")
        await pilot.press("enter")
        first = await answer(pilot, lambda report: report.verdict)
        for words in ("OFFLOADS", "T4: 14.6 GiB", "Decode", "GB/s", "Suggestions", "Loaded"):
            assert words in screen(pilot.app)
        assert "Frames     81" in form(pilot) and "Optimizer" not in form(pilot)

        triable = next(at for at, each in enumerate(first.suggestions) if each.settings)
        await pilot.press("f", *"j" * triable, "enter")
        tried = await answer(pilot, lambda report: report.request != first.request)
        assert tried.verdict == first.suggestions[triable].verdict == "fits"
        await pilot.press("u", "less_than_sign", "right_parenthesis")
        last = await answer(pilot, lambda report: report.gpu.name != "T4")
        assert (last.width, last.frames) == (832, 65)
        await pilot.press("Y")
    assert run([*shlex.split(pilot.app.clipboard)[1:], "--json"], "gpuplan") == 0
    assert json.loads(capsys.readouterr().out)["result"]["total_bytes"] == last.total_bytes


async def test_browsing_from_the_models_field_fills_that_field():
    async with Shell().run_test(size=SIZE) as pilot:
        await drop(pilot, VIDEO)
        await shows(pilot, "3 files not found")
        pilot.app.query_one("#staged-models_dirs").focus()
        await pilot.press("ctrl+o")
        await shows(pilot, "Use this folder")
        await pilot.press(*"../store/")
        await shows(pilot, "checkpoints")
        await pilot.press("enter")
        found = await answer(pilot, lambda report: report.verdict)
        assert Path(found.request.workflow).samefile(VIDEO)
        assert Path(*found.request.models_dirs).samefile("store")


async def test_a_traces_settings_come_back_and_other_views_say_what_they_need():
    async with Shell().run_test(size=SIZE) as pilot:
        before = pilot.app.shared.job
        await opened(pilot, "still.json")
        await pilot.press("plus", "greater_than_sign")
        await answer(pilot, lambda r: (r.batch_size, r.width, r.height) == (2, 1152, 864))
        for key in "mcv":
            await pilot.press(key)
            await shows(pilot, "NOT FOR A WORKFLOW")
        await pilot.press("5")
        await shows(pilot, "A plan needs a model that can be traced")
        await pilot.press("4", "escape")
        await drop(pilot, VIDEO)
        await answer(pilot, lambda report: (report.width, report.batch_size) == (832, 1))
        await fill(pilot, model="example:gpt2")
        await shows(pilot, "peak in backward")
        assert pilot.app.shared.job == before and "Width" not in form(pilot)


async def test_a_config_is_traced_and_a_log_is_explained():
    write(Path("a config.json"), LLAMA)
    Path("run.log").write_text("CUDA out of memory. Tried to allocate 2.00 GiB")
    async with Shell().run_test(size=SIZE) as pilot:
        await pilot.press("o")
        await drop(pilot, "still.json")
        await shows(pilot, "1 file not found")
        await drop(pilot, "run.log")
        await shows(pilot, "2.00 GiB")
        await drop(pilot, "a config.json")
        await until(pilot, lambda: pilot.app.shared.job)
        assert pilot.app.shared.job.model == "a config.json" and pilot.app.query_one(Answer).display


async def test_files_are_completed_picked_and_dropped_on_the_field():
    async with Shell().run_test(size=(134, 40)) as pilot:
        await pilot.press("e", *"store/unet/w", "enter")
        report = await answer(pilot)
        assert report.request.files == ("store/unet/wan.safetensors",)
        await shows(pilot, "Frames")
        assert "Hub" not in form(pilot)
        await drop(pilot, "store/unet/wan.safetensors", "store/vae/wan_vae.safetensors")
        await answer(pilot, lambda report: len(report.models) == 2)
        await pilot.press("ctrl+o")
        await shows(pilot, "▸ wan.safetensors")
        await pilot.press(*"../../stil")
        await shows(pilot, "▸ still.json")
        await pilot.press("enter")
        await shows(pilot, "1024 x 768")
        assert isinstance(pilot.app.focused, StagedAnswer)


async def test_a_gguf_language_model_has_a_cache_and_is_served():
    sizes = {"block_count": 2, "embedding_length": 512, "context_length": 32768}
    sizes |= {"attention.head_count": 8, "feed_forward_length": 1024, "vocab_size": 1024}
    tensors = {"token_embd.weight": (1024, 512), "output.weight": (1024, 512)}
    tensors |= {f"blk.{at}.attn_q.weight": (512, 512) for at in range(2)}
    metadata = {"general.architecture": "llama"} | {f"llama.{k}": v for k, v in sizes.items()}
    async with Shell().run_test(size=SIZE) as pilot:
        await drop(pilot, write_gguf("tiny.gguf", tensors, "Q8_0", metadata))
        await shows(pilot, "3 of 3")
        assert "Tokens     4096" in form(pilot) and "Width" not in form(pilot)
        await pilot.press("y")
        assert pilot.app.clipboard.startswith("llama-server -m")
        await fill(pilot, **{"staged-seq_len": "8192"})
        report = await answer(pilot, lambda report: report.request.seq_len == 8192)
        assert report.kv_cache_bytes == 32 << 20
        await pilot.press("escape", "v")
        await shows(pilot, "1 user x 8,192 tokens")
        await pilot.press("plus")
        await shows(pilot, "2 users x 8,192 tokens")


async def test_bad_input_is_an_error_in_place_of_the_verdict():
    write(Path("photo.png"), png())
    async with Shell().run_test(size=(134, 40)) as pilot:
        await opened(pilot, "still.json")
        await fill(pilot, **{"staged-width": HOSTILE})
        await shows(pilot, "Width cannot be '[/b]x[i]\\x1b")
        await fill(pilot, **{"staged-width": "512"})
        await shows(pilot, "512 x 768")
        await pilot.press("escape")
        await drop(pilot, "photo.png")
        await shows(pilot, "has no workflow")
        await drop(pilot, "still.json", VIDEO)
        await shows(pilot, "estimated by itself")
        assert "FITS" not in screen(pilot.app)


async def test_a_slow_reading_withdraws_the_verdict_and_is_cancelled(monkeypatch):
    tokens, release = [], threading.Event()

    def slow(request, *, progress, cancel):
        tokens.append(cancel)
        progress(Progress(stage="Reading a slow disk"))
        release.wait(30)
        return old

    async with Shell().run_test(size=SIZE) as pilot:
        old = await opened(pilot, "still.json")
        monkeypatch.setattr(weighing, "estimate_workflow", slow)
        await pilot.press("plus")
        await shows(pilot, "Reading a slow disk")
        await pilot.press("y")
        assert "FITS" not in screen(pilot.app) and not pilot.app.clipboard
        await pilot.press("escape")
        await shows(pilot, "cancelled")
        release.set()
        await pilot.pause(0.1)
        assert "cancelled" in screen(pilot.app)  # the late answer is dropped
        with pytest.raises(Exception, match="Cancelled"):
            tokens[0].check()


async def test_profiling_shows_each_run_and_feeds_the_estimate():
    graph = text_to_image(height=768)
    with comfy_server.Comfy() as comfy:
        async with Shell().run_test(size=SIZE) as pilot:
            await opened(pilot, "still.json")
            await fill(pilot, gpu="RTX 4090", **{"staged-server": comfy.url})
            assert not comfy.requests
            await pilot.press("escape", "P")
            await shows(pilot, "Waiting")
            comfy.used = 9 << 30
            comfy.start(graph)
            await shows(pilot, "Peak so far 9.00 GiB")
            await pilot.press("q")
            assert isinstance(pilot.app.screen, Confirm)
            await pilot.press("n")
            comfy.finish()
            report = await answer(pilot, lambda report: report.measured)
            assert report.measured.peak_bytes == 9 << 30
            assert "Stored 9.00 GiB" in form(pilot) and "Measured" in screen(pilot.app)
            comfy.instantly(graph, "interrupted")
            await shows(pilot, "Not counted: interrupted")
            await pilot.press("P")
            await shows(pilot, "Not profiling")
            comfy.go_down()
            await pilot.press("P")
            await until(
                pilot, lambda: "runs stored" not in form(pilot) and "Not prof" in form(pilot)
            )
            assert comfy.url.removeprefix("http://") in "".join(
                form(pilot).split("P starts")[1].split()
            )
            comfy.dropping = False
            await pilot.press("P")
            await shows(pilot, "Waiting")
            await pilot.press("q")
        assert pilot.app.return_code == 0


def test_the_first_frame_imports_no_reader():
    code = (
        "import sys, gpuplan_tui.app.shell, gpuplan_tui.app.tabs.estimate.tab; print(*sys.modules)"
    )
    names = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    parts = {part for name in names.split() if "gpuplan" in name for part in name.split(".")}
    assert "form" in parts
    assert not parts & {"comfy", "workflows", "profiling", "weighing", "stages", "staged", "picker"}


async def test_the_computers_ram_is_a_setting():
    async with Shell().run_test(size=SIZE) as pilot:
        await opened(pilot, VIDEO)
        pilot.app.query_one("#staged-ram_bytes").focus()
        await pilot.press(*"8GB", "enter")
        report = await answer(pilot, lambda report: report.request.ram_bytes == 8 << 30)
        assert "ram-short" in [notice.code for notice in report.notices]
