import pytest
from textual import events

from gpuplan_tui.app.screens.dialogs import Confirm, Reader
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.base import Tab
from gpuplan_tui.app.tabs.estimate.answer import Answer
from gpuplan_tui.app.tabs.estimate.module_tree import ModuleTree
from gpuplan_tui.app.tabs.estimate.settings import FIELDS
from gpuplan_tui.app.tabs.estimate.tab import EstimateTab
from gpuplan_tui.app.tabs.registry import TABS
from piloting import SIZE, fill, screen, shows, until
from support import HOSTILE, WRITE_PID, is_running, wait_for, write_model, written_pids


async def hang(pilot):
    await fill(pilot, input_shapes="8", model=write_model(f"{WRITE_PID}; time.sleep(300)"))
    await until(pilot, written_pids)
    await pilot.press("escape")


async def test_it_opens_complete_on_an_answer_with_keys_that_work():
    async with Shell().run_test(size=SIZE) as pilot:
        for words in (
            "FITS",
            "T4: 14.6 GiB usable",
            "activations",
            "peak in backward",
            "GPT2Block",
            "Expandable",
            "Quit",
        ):
            await shows(pilot, words)
        assert isinstance(pilot.app.focused, ModuleTree)
        assert not pilot.app.query_one(EstimateTab).busy


async def test_edits_by_keyboard_give_the_answer_to_the_last_of_them():
    async with Shell().run_test(size=SIZE) as pilot:
        answer = pilot.app.query_one(Answer)
        await pilot.press(
            "g", "down", "down", "1", "6", "enter", "backspace", "backspace", "3", "2", "enter"
        )
        await shows(pilot, "DOES NOT FIT")
        assert answer.report.request.batch_size == 32
        await pilot.press("escape", "g", *"h10", "enter")
        await shows(pilot, "H100 SXM: 79.2 GiB usable")
        await pilot.press("down", "right")
        await until(pilot, lambda: not answer.report.request.training)
        assert "New tokens" in screen(pilot.app) and "Optimizer" not in screen(pilot.app)


async def test_models_are_completed():
    async with Shell().run_test(size=SIZE) as pilot:
        await pilot.press("e", *"bert-b")
        await shows(pilot, "google-bert/bert-base-uncased")
        await pilot.press("tab")
        assert pilot.app.query_one("#model").value == "example:bert-base"


async def test_a_hung_trace_blocks_no_key_and_is_cancelled():
    async with Shell().run_test(size=SIZE) as pilot:
        await hang(pilot)
        await shows(pilot, "Tracing forward")
        assert "previous answer" in screen(pilot.app) and "FITS" not in screen(pilot.app)
        await pilot.press("y")
        assert pilot.app.clipboard == ""
        await pilot.press("question_mark")
        assert isinstance(pilot.app.screen, Reader)
        await pilot.press("escape", "escape")
        await shows(pilot, "cancelled")
        await until(pilot, lambda: not is_running(written_pids()[0]))


async def test_quitting_asks_while_tracing_and_leaves_no_worker():
    async with Shell().run_test(size=SIZE) as pilot:
        await hang(pilot)
        await pilot.press("q")
        assert isinstance(pilot.app.screen, Confirm)
        await pilot.press("enter")
        assert pilot.app.return_code is None
        await pilot.press("ctrl+c", "y")
    assert pilot.app.return_code == 0
    wait_for(lambda: not is_running(written_pids()[0]), 5)


@pytest.mark.parametrize(
    "name", [field.name for field in FIELDS if not field.choices and field.training is not False]
)
async def test_hostile_text_in_any_field_is_an_error_shown_as_text(name):
    async with Shell().run_test(size=SIZE) as pilot:
        await fill(pilot, **{name: HOSTILE})
        await shows(pilot, "NO ANSWER")
        await pilot.press("escape", "Y")
        assert "\x1b" not in screen(pilot.app) + pilot.app.clipboard


async def test_trust_does_not_pass_to_the_next_model():
    async with Shell().run_test(size=SIZE) as pilot:
        await pilot.press("e", "up", "right")
        await shows(pilot, "trust and run")
        await pilot.press("down", "x")
        assert pilot.app.query_one("#trust_remote_code").value == "refuse"


async def test_the_tree_opens_sorts_and_keeps_its_cursor():
    async with Shell().run_test(size=(120, 50)) as pilot:
        tree = pilot.app.query_one(ModuleTree)
        await pilot.press("j", "j", "j", "l", "j")
        assert tree.cursor_node.data.name == "transformer.h.0.mlp"
        await pilot.press("s")
        await shows(pilot, "in order")
        await until(pilot, lambda: tree.cursor_node.data.name == "transformer.h.0.mlp")
        assert tree.cursor_node.parent.children[0].data.name == "transformer.h.0.ln_1"


async def test_copying_assumptions_palette_and_theme():
    async with Shell().run_test(size=SIZE) as pilot:
        await pilot.press("Y")
        assert (
            pilot.app.clipboard
            == "gpuplan estimate example:gpt2 --training --batch-size 8 --seq-len 512 --gpu T4"
        )
        await pilot.press("t", "colon", *"assumptions")
        await shows(pilot, "Key: a")
        await pilot.press("enter")
        await shows(pilot, "torch.optim.AdamW")
        assert pilot.app.theme == "gpuplan-light"


async def test_tabs_are_mounted_on_their_first_visit():
    class Other(Tab, can_focus=True):
        def enter(self):
            self.focus()

    async with Shell("doctor", tabs={"doctor": Other, "estimate": TABS["estimate"]}).run_test(
        size=SIZE
    ) as pilot:
        assert not pilot.app.query(EstimateTab)
        await pilot.press("4")
        first = pilot.app.query_one(EstimateTab)
        await pilot.press("right_square_bracket", "2")
        assert isinstance(pilot.app.focused, Other)
        await pilot.press("4")
        assert list(pilot.app.query(EstimateTab)) == [first]


async def test_a_small_window_is_said():
    async with Shell().run_test(size=SIZE) as pilot:
        await pilot.resize_terminal(50, 12)
        await shows(pilot, "under 80x24")
        assert "FITS" in screen(pilot.app)


async def test_that_is_taken_back_though_a_dialog_closes_as_the_window_grows():
    async with Shell().run_test(size=(50, 12)) as pilot:
        await pilot.press("question_mark")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 2)
        pilot.app.screen._invoke_later = lambda *_: None  # it closes before its next frame
        await pilot.resize_terminal(*SIZE)
        await pilot.app.pop_screen()
        await shows(pilot, "FITS")
        assert "under 80x24" not in screen(pilot.app)


@pytest.mark.parametrize("size", [SIZE, (140, 44)], ids=["80x24", "140x44"])
def test_layout(snap_compare, size):
    assert snap_compare(Shell(), terminal_size=size)


async def test_keys_that_arrive_together_keep_their_order():
    async with Shell().run_test(size=SIZE) as pilot:
        for key in ("g", "down", "down", "1", "2", "backspace", "3", "down", "6", "4"):
            pilot.app.post_message(events.Key(key, key if len(key) == 1 else None))
        await until(pilot, lambda: pilot.app.query_one("#seq_len").value == "64")
        assert pilot.app.query_one("#batch_size").value == "13"


async def test_a_tall_window_explains_the_focused_setting():
    async with Shell().run_test(size=(140, 40)) as pilot:
        await pilot.press("g")
        await shows(pilot, "Part of a name")
        await pilot.press("escape")
        await shows(pilot, "Press e to edit")
