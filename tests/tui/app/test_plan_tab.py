import socket
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuplan_engine.api import EstimateRequest
from gpuplan_engine.store.paths import data_folder
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.plan.tab import PlanTab
from piloting import SIZE, fill, screen, shows, until
from support import HOSTILE

JOB = EstimateRequest(
    model="example:gpt2", training=True, batch_size=32, amp="fp16", method="formula"
)


def opened(**options):
    shell = Shell("plan", **options)
    shell.shared.job = JOB
    return shell


async def planned(pilot):
    await pilot.pause()
    tab = pilot.app.query_one(PlanTab)
    await until(pilot, lambda: not tab.busy)
    return tab


async def test_it_opens_on_the_picks_and_sorts_finds_and_plots():
    async with opened().run_test(size=SIZE) as pilot:
        tab = await planned(pilot)
        board = tab.board
        assert all(words in screen(pilot.app) for words in ("Best value", "Fastest", "q Quit"))
        await pilot.press("b", "b", "b", "j")
        chosen = board.selected
        await pilot.press("s")
        prices = [row.usd_per_hour for row in board.rows if row.usd_per_hour]
        assert prices == sorted(prices) and board.selected is chosen
        await pilot.press("S")
        assert board.rows[0].usd_per_hour == prices[-1] and board.rows[-1].usd_per_hour is None
        await pilot.press("slash", *"h100 -vast", "enter")
        assert board.rows and all("H100" in r.gpu and r.provider != "vast" for r in board.rows)
        await pilot.press("p")
        await shows(pilot, "Cost against time")
        await pilot.press("left")
        await shows(pilot, "Nothing here matches")


async def test_size_and_filters_plan_again_and_a_bad_one_is_named():
    async with opened().run_test(size=SIZE) as pilot:
        tab = await planned(pilot)
        await pilot.press("e", *"2B tokens", "enter")
        await shows(pilot, "batch 32; 2B tokens")
        await fill(pilot, **{"plan-provider": "lambda"})
        await planned(pilot)
        assert {row.provider for row in tab.board.rows} == {"lambda"}
        await pilot.press("Y")
        assert pilot.app.clipboard.endswith("--tokens 2000000000 --provider lambda")
        for field in ("size", "deadline", "daily", "least", "provider", "region"):
            await fill(pilot, **{f"plan-{field}": HOSTILE})
            await shows(pilot, "NO ANSWER")
            assert "[/b]x[i]" in screen(pilot.app) and tab.report is None
            await fill(pilot, **{f"plan-{field}": ""})
            await shows(pilot, "Best value")
        await fill(pilot, **{"plan-daily": "0.5"})
        await shows(pilot, "NO OFFER FITS")


async def test_a_bare_large_size_is_asked_about_and_a_key_keeps_to_one_gpu():
    async with opened().run_test(size=SIZE) as pilot:
        tab = await planned(pilot)
        await pilot.press("e", *"50M", "enter")
        await shows(pilot, "say what 50M counts")
        await fill(pilot, **{"plan-size": "50M tokens"})
        await shows(pilot, "Cheapest/h")
        assert max(row.gpus for row in tab.board.rows) > 1
        await pilot.press("escape", "G")
        await shows(pilot, "One GPU; G uses all")
        assert {row.gpus for row in tab.board.rows} == {1}
        await pilot.press("Y")
        assert pilot.app.clipboard.endswith("--gpus 1")


async def test_the_cursor_starts_on_the_best_value_and_not_on_a_cheaper_tight_offer():
    async with opened().run_test(size=SIZE) as pilot:
        tab = await planned(pilot)
        first, second = [row for row in tab.board.rows if row.verdict == "fits"][:2]
        options = (replace(first, verdict="tight"), second)
        tab.board.show(replace(tab.report, options=options, best_value=second.id))
        assert tab.board.rows[0].id == first.id and tab.board.selected.id == second.id


async def test_hand_over_copies_and_saves_but_never_overwrites():
    async with opened().run_test(size=SIZE) as pilot:
        tab = await planned(pilot)
        await pilot.press("slash", *"lambda", "enter", "h", "e", *"go.py", "enter", "y")
        assert "lambda" in pilot.app.clipboard and "go.py" in pilot.app.clipboard
        Path("plan.csv").write_text("mine")
        await pilot.press("left", "left", "w")
        await shows(pilot, "plan-2.csv")
        await pilot.press(*"plan.csv", "enter")
        await shows(pilot, "exists")
        await pilot.press("ctrl+u", *"new.csv", "enter")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 2)
        assert Path("plan.csv").read_text() == "mine"
        assert len(Path("new.csv").read_text().splitlines()) == 1 + len(tab.board.rows)
        await pilot.press("escape", "enter")
        await shows(pilot, "This offer")


async def test_the_job_comes_from_the_estimate_tab_and_an_offer_goes_back():
    async with Shell().run_test(size=(134, 40)) as pilot:
        await pilot.press("plus", "5")
        tab = await planned(pilot)
        assert tab.report.request.job.batch_size == 12
        await shows(pilot, "Cost against time")
        await pilot.press("slash", *"4x 3090", "enter", "o")
        await shows(pilot, "On each of 4 with ddp")
        assert (pilot.app.shared.job.gpu, pilot.app.shared.job.gpus) == ("RTX 3090", 4)
        before = tab.report
        await pilot.press("5")
        assert (await planned(pilot)).report is before
        await pilot.press("4")
        await fill(pilot, batch_size="many")
        await pilot.press("escape", "5")
        await shows(pilot, "settings have an error")


async def test_a_failed_download_is_asked_for_first_and_keeps_the_prices(monkeypatch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        monkeypatch.setenv("GPUPLAN_GPUHUNT_URL", f"http://127.0.0.1:{unused.getsockname()[1]}")
        async with opened().run_test(size=SIZE) as pilot:
            before = (await planned(pilot)).report.options
            await pilot.press("R", "n")
            assert not pilot.app.query_one(PlanTab).busy
            await pilot.press("R", "y")
            await shows(pilot, "The old prices stay")
            await pilot.press("escape")
            assert (await planned(pilot)).report.options == before


@pytest.mark.parametrize("size", [(80, 24), (200, 60), (40, 12)])
async def test_others_names_stay_text_in_ascii_at_any_size(size):
    data_folder().mkdir(parents=True)
    (data_folder() / "my-prices.csv").write_text("provider,gpu,usd_per_hour\n[/b]x\x1b,h100,0\n")
    async with opened(ascii_only=True).run_test(size=size) as pilot:
        tab = await planned(pilot)
        assert tab.board.selected.job_usd == 0
        for key in ("p", "end", "right", "right", "home", "right", "home"):
            await pilot.press(key)
            assert screen(pilot.app).replace("…", "").isascii()
        assert "[/b]x" in screen(pilot.app) or size[0] < 80
