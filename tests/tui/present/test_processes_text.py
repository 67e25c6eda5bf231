"""What `processes` and the Monitor tab say of a shared server."""

import io

from msgspec.structs import replace
from rich.console import Console

from gpuplan_engine.schema.monitor import Unowned
from gpuplan_tui.present.look import Look
from gpuplan_tui.present.monitor import screen, table, whole
from scripted import PID, Scripted, card
from support import MIB

LOOK = Look(colour=False, unicode=False)


def server():
    cards = (card({PID + 1: 9000}), card({}), card({PID + 2: 500}))
    gpus = (replace(gpu, index=at, uuid=f"GPU-{at}") for at, gpu in enumerate(cards))
    monitor = Scripted(*gpus).monitor
    monitor.sample()
    return monitor.frame()


def text_of(report):
    console = Console(file=io.StringIO(), width=80)
    console.print(whole(report, 80, LOOK, details=False))
    return console.file.getvalue()


def test_the_gpu_with_most_free_memory_is_named_unless_its_reading_is_old():
    report = server().report
    assert "Most free: GPU 1" in text_of(report) and "with no process." in text_of(report)
    assert "--gpu local:1" in text_of(report)
    first, second, third = report.gpus
    hung = replace(report, gpus=(first, replace(second, state="not-responding"), third))
    assert "Most free of 2 compared: GPU 2" in text_of(hung)
    assert "Most free" not in text_of(replace(report, gpus=(first,)))


def test_a_short_watch_does_not_pass_for_one_without_growth():
    report = replace(server().report, samples=17, watched_seconds=8.0)
    assert "--watch 90" in text_of(report)
    assert "--watch 90" not in text_of(replace(report, watched_seconds=90.0))


def test_memory_without_an_owner_keeps_its_place_among_peaks():
    report = replace(
        server().report, unowned=(Unowned(gpu=1, instance=None, memory_bytes=4000 * MIB),)
    )
    assert [row.memory_bytes // MIB for row in table.rows_of(report, table.PEAK)] == [
        9000,
        4000,
        500,
    ]


def test_the_live_screen_says_where_there_is_room_and_how_to_leave_one_gpu():
    frame = server()
    for gpu, words in ((None, "most free: GPU 1"), (1, "Esc shows all, o estimates on it")):
        view = screen.View(gpu=gpu)
        view.arrange(frame.report)
        status = "".join(text for text, _ in screen.draw(frame, view, 80, 22, LOOK)[-1])
        assert words in status and len(status) <= 80
