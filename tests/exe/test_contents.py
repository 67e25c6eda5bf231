"""What the build would take from the source tree, and the list of tests that Windows leaves out."""

import importlib
import re
from pathlib import Path

import pytest

import portable

ROOT = Path(__file__).parents[2]


@pytest.fixture
def contents(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools" / "exe")
    return importlib.import_module("contents")


def test_a_build_is_faulted_for_torch_and_for_what_it_lacks(contents):
    modules, files = contents.modules(), list(contents.data_files())
    assert contents.faults([*modules, "torchless"], files) == []
    assert contents.faults([*modules, "torch.nn"], files) == ["holds torch"]
    assert contents.faults(modules, [*files, "torch/lib/c10.dll"]) == ["holds torch"]
    assert {fault.removeprefix("lacks ") for fault in contents.faults([], [])} >= {
        "gpuplan_engine.cli.plan",
        "gpuplan_engine/worker/benchmarks/importable/gpuplan_pictures.py",
        "gpuplan_engine/demo/scripts/cnn.py.txt",
        "gpuplan_tui/app/shell.tcss",
    }


def test_every_test_that_is_left_out_exists():
    for line in " ".join(lines for table in portable.TABLES for lines in table.values()).split():
        file, _, name = line.partition("[")[0].partition("::")
        source = (ROOT / "tests" / file).read_text("utf-8")
        assert re.search(rf"def {name.replace('*', '.*')}\(", source), line
