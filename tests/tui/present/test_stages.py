import pytest
from rich.console import Console

from gpuplan_engine.core.units import GIB
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.profiles import Measured
from gpuplan_engine.schema.stages import Link, Suggestion
from gpuplan_tui.present import stages
from gpuplan_tui.present.look import Look
from gpuplan_tui.present.stages import page
from gpuplan_tui.present.stages.chart import Chart
from staged import CARD, model, report, stage
from support import HOSTILE

PLAIN = Look(colour=False, unicode=False)
CARD_GIB = CARD.usable_bytes / GIB
CROWDED = report(
    *(stage(f"Sample, pass {n} of a great many", 9 * n, n) for n in range(1, 12)),
    stage("宽" * 30, None, None),
    models=(model("宽" * 50 + ".safetensors", 2, 1), model("x", None, None)),
    confidence_reasons=("A long reason. " * 20,) * 3,
)


def printed(of, width=80, look=PLAIN, details=False):
    console = Console(width=width)
    lines = console.render_lines(stages.whole(of, width, look, details=details), pad=False)
    return "\n".join("".join(segment.text for segment in line) for line in lines)


def bars(*of):
    chart = Chart(report(*of), 100, PLAIN)
    return [chart.row(each).plain.split()[1] for each in of]


def test_stages_share_a_scale_and_what_is_offloaded_lies_beyond_the_line():
    small, large = bars(stage("a", 5, 2), stage("b", 20, 4))
    per_gib = small.index("|") / CARD_GIB
    assert large.index("|") == small.index("|")
    assert small.count("W") == pytest.approx(5 * per_gib, abs=1)
    assert large.count("A") == pytest.approx(4 * per_gib, abs=1)
    assert large.partition("|")[2].count("o") == pytest.approx((25 - CARD_GIB) * per_gib, abs=1)
    assert small.endswith(".|") and "o" not in large.partition("|")[0]


def test_rounding_moves_no_stage_across_the_line():
    under, over = bars(stage("a", CARD_GIB - 1.001, 0), stage("b", CARD_GIB - 0.999, 0))
    assert under.endswith("W|") and over.endswith("W|o")


def test_an_unknown_size_is_not_drawn_as_room_to_spare():
    unknown, _ = bars(stage("a", None, 2), stage("b", 1, 1))
    assert set(unknown) == set("cA?|") and unknown.endswith("?|")
    text = printed(report(stage("a", None, 2), models=(model("lost.gguf", None, None),)))
    assert "CANNOT TELL" in text and "missing" in text and " 0 B" not in text


def test_a_stage_many_cards_long_leaves_the_card_in_view():
    (bar,) = bars(stage("a", 1, 5000))
    assert bar.index("|") > 25 and bar.endswith("!>")


def test_the_cost_of_offloading_comes_with_its_rate():
    assert "19 s a run, 934 ms a step" in printed(report())
    assert "PCIe 3.0 x16" in printed(report())
    link = Link(bytes_per_second=24.5e9, basis="measured", description="A transfer test.")
    assert "A transfer test." in printed(report(link=link))
    lines = page.Page(report(link=link), None, 99, 30, PLAIN).draw()
    assert any("934 ms a step at 24.5 GB/s, measured" in line for line in lines)
    untimed = stage("a", 20, 1, offload_seconds=None, offload_step_seconds=None)
    assert "adds an unknown time" in printed(report(untimed, link=None))
    assert "Offload" not in printed(report(stage("a", 1, 1)))


def test_suggestions_models_and_a_profile_have_their_numbers():
    seen = Measured(
        config_hash="c",
        gpu="T4",
        gpu_memory_bytes=None,
        runs=2,
        peak_bytes=13 * GIB,
        basis="device",
        run_seconds=61.0,
        measured_at="2026-01-02T03:04:05Z",
        source="gpuplan",
    )
    text = " ".join(printed(report(measured=seen), details=True).split())
    for words in (
        "Use 768 x 768 -1.00 GiB fits",
        "--width 768 --height 768",
        "44.0 GiB f32 22.0 GiB bf16",
        "models/flux1-dev.safetensors",
        "peak 13.0 GiB on the whole GPU, 61 s a run; 2 runs on T4",
    ):
        assert words in text


def test_other_peoples_text_stays_text():
    hostile = report(
        stage(HOSTILE, 20, 1, method=HOSTILE),
        summary=HOSTILE,
        confidence_reasons=(HOSTILE,),
        models=(model(HOSTILE, 2, 1, how=HOSTILE, loaded_dtype="\x1b"),),
        suggestions=(Suggestion(code="c", title=HOSTILE, detail=HOSTILE),),
        notices=(Notice(code="c", severity="note", message=HOSTILE),),
    )
    text = printed(hostile, 200, details=True)
    for item in page.items(hostile):
        text += "".join(line.plain for line in page.Page(hostile, item, 200, 40, PLAIN).draw())
    assert text.count("[/b]x[i]") > 8 and text.replace("\n", "").isprintable()


def test_plain_output_is_ascii():
    assert printed(report(models=(model("x" * 200, 2, 1),)), 60).isascii()


@pytest.mark.parametrize("width", [40, 49, 80, 130])
@pytest.mark.parametrize("of", [report(), CROWDED, report(gpu=None, verdict=None)])
def test_no_bar_wraps(of, width):
    chart = Chart(of, width, Look())
    lines = [*filter(None, [chart.ruler()]), *map(chart.row, of.stages), *chart.legend()]
    assert all(line.cell_len <= width for line in lines)


@pytest.mark.parametrize(("width", "height"), [(49, 21), (93, 36)])
def test_a_page_fits_its_pane_and_keeps_the_cursor_and_every_list_in_view(width, height):
    for item in page.items(CROWDED):
        lines = page.Page(CROWDED, item, width, height, PLAIN).draw()
        marked = [s for line in lines for s in line.spans if s.style == "bold reverse"]
        assert len(lines) <= height and all(line.cell_len <= width for line in lines)
        assert len(marked) == 2  # the badge and the cursor
        text = "".join(line.plain for line in lines)
        assert all(words in text for words in ("T4", "Use 768 x 768", "Stored"))


def test_offloading_outside_the_steps_has_no_cost_for_a_step():
    costs = {"offloaded_bytes": GIB, "offload_seconds": 0.5, "offload_step_seconds": 0.0}
    text = printed(report(stage("Text encode", 30 * GIB, GIB), **costs))
    assert "adds 500 ms a run" in text and "a step" not in text


def drawn(of, width, height):
    lines = page.Page(of, page.first_item(of), width, height, PLAIN).draw()
    return " ".join(" ".join(line.plain for line in lines).split())


def test_the_page_and_the_command_give_the_same_time():
    timed = report(sampling_seconds=600.0, slowdown=1.004, slowdown_basis="rough")
    for text in (printed(timed), drawn(timed, 49, 21)):
        assert "roughly 10 min to sample" in text
    assert "under 1% slower" in drawn(timed, 49, 21)


def test_a_stage_that_cannot_run_needs_its_least_and_not_its_total():
    stuck = report(stage("Sample", 13, 15), least_bytes=16 * GIB)
    assert "DOES NOT FIT  needs 16.0 GiB even offloaded" in printed(stuck)


def test_the_flags_that_find_a_missing_file_stand_above_the_bars():
    lost = report(stage("Sample", None, None), models=(model("x", None, None),))
    assert "--models-dir" in printed(lost).partition("usable")[0]


def test_a_tall_page_spends_its_rows_on_the_suggestions_and_the_method():
    whole = report(assumptions=("It has the card to itself.",))
    tall = drawn(whole, 130, 55).rpartition("Space")[0]
    for words in ("The largest size that fits.", "own budget", "It has the card to itself."):
        assert words in tall
    assert "Assumptions" not in drawn(whole, 49, 21)
