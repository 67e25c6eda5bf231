import re

import pytest
from rich.console import Console

from gpuplan_engine.api import EstimateRequest
from gpuplan_engine.catalog.gpus import find_gpu
from gpuplan_engine.estimate.reporting import build_report
from gpuplan_tui.present import estimate
from gpuplan_tui.present.bars import capacity_bar
from gpuplan_tui.present.look import Look
from gpuplan_tui.present.plot import timeline_plot
from support import HOSTILE, handmade

PLAIN = Look(colour=False, unicode=False)


def of(megabytes, **fields):
    return build_report(
        EstimateRequest(model="m"), handmade([1], [megabytes], **fields), find_gpu("t4"), []
    )


def test_the_bar_is_to_scale():
    bar = capacity_bar(of(7314), 100, PLAIN).plain.splitlines()[0]
    assert bar == "c" + "A" * 49 + "-|" + "." * 48


@pytest.mark.parametrize("megabytes", [1, 14_500, 26_000, 5_000_000])
@pytest.mark.parametrize("width", [30, 49, 160])
@pytest.mark.parametrize("look", [Look(), PLAIN])
def test_drawings_fit_their_space(megabytes, width, look):
    report = of(megabytes)
    plot = timeline_plot(report, width, 7, look).split()
    assert len(plot) == 7
    assert all(
        line.cell_len <= width for line in [*plot, *capacity_bar(report, width, look).split()]
    )


def test_the_mark_stands_over_the_tallest_column(example):
    mark, *rows, _ = timeline_plot(example, 90, 20, PLAIN).plain.splitlines()
    top = next(row for row in rows if any(letter in row[10:] for letter in "AL"))
    assert top[mark.index("v")] == "L"


def test_a_models_names_stay_text():
    console = Console(width=100, record=True)
    console.print(
        estimate.whole(
            of(10, architecture=HOSTILE, assumptions=[HOSTILE]), 100, PLAIN, details=True
        )
    )
    assert console.export_text().count("[/b]x[i]\\x1b[31m宽\\udcff\\") == 2


def test_a_phases_name_is_never_cut(example):
    whole = {"forward", "backward", "optimizer", "fwd", "bwd", "opt"}
    found = set()
    for width in range(18, 60):
        found |= {*re.findall(r"\w+", timeline_plot(example, width, 7, PLAIN).split()[-1].plain)}
    assert found == whole
