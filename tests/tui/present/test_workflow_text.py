import io

import pytest
from rich.cells import cell_len
from rich.console import Console

from gpuplan_engine.schema.workflows import WorkflowsReport
from gpuplan_engine.workflows.reading import from_prompt
from gpuplan_tui.present.look import Look
from gpuplan_tui.present.workflows import whole
from workflow_graphs import node, text_to_image, text_to_video

PLAIN = Look(colour=False, unicode=False)


def shown(*workflows, width=80, details=False):
    console = Console(file=io.StringIO(), width=width)
    console.print(whole(WorkflowsReport(workflows=workflows), width, PLAIN, details=details))
    return console.file.getvalue()


def test_one_workflow_shows_its_stages_and_risks_in_ascii():
    text = shown(from_prompt(text_to_video(), "wan.json"))
    assert text.isascii()
    assert "832 x 480, 33 frames, 20 steps, euler" in text
    assert "20 steps of 2 passes" in text and "without tiles" in text


@pytest.mark.parametrize("width", [60, 80])
def test_a_folder_has_a_line_for_each(width):
    long = from_prompt(text_to_image(), "all/" + "宽" * 90 + "-2.json")
    workflows = from_prompt(text_to_video(), "all/a.json"), long
    header, first, second, *_ = shown(*workflows, width=width).splitlines()
    assert first.split() == ["a.json", "832x480x33", "20", "3", "1", "high"]
    assert "-2.json" in second and cell_len(second) == len(first) < len(header) <= width
    assert shown(*workflows, details=True).count("Hashes") == 2


@pytest.mark.parametrize("count", [1, 2])
def test_others_text_stays_text(count):
    odd = "[/b]x\x1b[31m\udcff"
    prompt = text_to_image(odd + ".pt") | {"7": node(odd, images=["6", 0])}
    text = shown(*[from_prompt(prompt, "a" + odd[2:])] * count)
    assert "b]x\\x1b[31m\\udcff" in text and "\x1b" not in text
