"""The keys and views of the Estimate tab that ask "what if", on small models."""

from textual import events

from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.estimate.answer import Answer
from gpuplan_tui.app.tabs.estimate.tab import EstimateTab
from gpuplan_tui.app.tabs.estimate.view import View
from piloting import SIZE, fill, screen, shows, until
from support import LLAMA, report, write_config

OUT_OF_MEMORY = (
    "RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB (GPU 0; 15.78 GiB total "
    "capacity; 9.10 GiB already allocated; 1.20 GiB free; 13.40 GiB reserved in total by PyTorch)"
)


async def choose(pilot, **settings):
    tab = pilot.app.query_one(EstimateTab)
    tab.post_message(View.Chosen({"model": write_config(), **settings}))
    return await answered(pilot, model="config.json", **settings)


async def answered(pilot, **settings):
    tab, answer = pilot.app.query_one(EstimateTab), pilot.app.query_one(Answer)

    def is_there():
        request = answer.report and not tab.busy and answer.report.request
        return request and all(getattr(request, name) == settings[name] for name in settings)

    await until(pilot, is_there)
    return answer.report


def footer_is_whole(app):
    return screen(app).rstrip().endswith("q Quit")


async def test_the_closed_form_shows_first_and_then_keys_need_no_trace():
    async with Shell().run_test(size=SIZE) as pilot:
        tab = pilot.app.query_one(EstimateTab)
        await fill(pilot, gpu="a100", model=write_config())
        await shows(pilot, "by formula")
        assert tab.busy
        await pilot.press("escape")
        before = await answered(pilot, model="config.json")
        assert before.method == "trace"
        await until(pilot, lambda: not tab.asker.learning)
        await pilot.press("plus", "plus", "greater_than_sign", "right_parenthesis")
        shown = await answered(pilot, batch_size=16, seq_len=768)
        assert shown.scaled_from_traces and shown.gpu != before.gpu
        direct = report(LLAMA, training=True, batch_size=16, seq_len=768, gpu=shown.gpu.name)
        assert shown.total_bytes == direct.total_bytes
        await shows(pilot, "by scaled trace")
        await pilot.press("minus", "less_than_sign", "left_parenthesis")
        await answered(pilot, batch_size=12, seq_len=512, gpu=before.gpu.name)


async def test_one_key_applies_a_fix_and_the_pins_show_what_it_saved():
    async with Shell().run_test(size=SIZE) as pilot:
        assert (await choose(pilot, batch_size=512)).verdict == "no"
        await pilot.press("c")
        await shows(pilot, "Nothing is pinned")
        await pilot.press("p", "f")
        await shows(pilot, "Least invasive ways to fit")
        assert footer_is_whole(pilot.app)
        await pilot.press("y")
        assert ".backward()" in pilot.app.clipboard
        await pilot.press("enter")
        await shows(pilot, "FITS")
        fixed = await answered(pilot)
        assert fixed.request.batch_size * fixed.request.grad_accum == 512
        await pilot.press("c")
        await shows(pilot, "A batch-size 512")
        assert "B less A" in screen(pilot.app) and footer_is_whole(pilot.app)
        await pilot.press("x")
        await shows(pilot, "Nothing is pinned")


async def test_a_cell_of_the_map_goes_into_the_form():
    async with Shell().run_test(size=SIZE) as pilot:
        await choose(pilot)
        await pilot.press("m")
        await shows(pilot, "Largest batch at 512 tokens")
        await pilot.press("down", "right")
        await shows(pilot, "16 x 1,024: fits")
        assert footer_is_whole(pilot.app)
        await pilot.press("enter")
        await answered(pilot, batch_size=16, seq_len=1024)


async def test_a_tall_window_tells_of_other_changes_and_has_a_taller_map():
    async with Shell().run_test(size=(200, 60)) as pilot:
        await choose(pilot, batch_size=2, seq_len=64)
        await pilot.press("f")
        await shows(pilot, "bitsandbytes.optim.AdamW8bit")  # which the cursor is not on
        await pilot.press("m")
        await shows(pilot, "2 x 64:")
        starts = [line[44:].split()[:1] for line in screen(pilot.app).splitlines()[1:]]
        assert starts.index(["8"]) - starts.index(["4"]) == 3


async def test_a_view_gives_way_to_a_bad_setting_and_comes_back():
    async with Shell().run_test(size=SIZE) as pilot:
        await pilot.press("v")
        await shows(pilot, "KV cache")
        assert footer_is_whole(pilot.app)
        await fill(pilot, batch_size="many")
        await shows(pilot, "Batch cannot be 'many'")
        await fill(pilot, batch_size="3")
        await shows(pilot, "KV cache")


async def test_a_pasted_error_is_explained():
    async with Shell().run_test(size=SIZE) as pilot:
        pilot.app.post_message(events.Paste(OUT_OF_MEMORY))
        await shows(pilot, "expandable_segments")
        assert footer_is_whole(pilot.app)
        await pilot.press("escape")
        await shows(pilot, "GPT2Block")
