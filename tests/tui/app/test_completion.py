import os
from pathlib import Path

from gpuplan_engine.catalog.gpus import all_gpus, find_gpu
from gpuplan_tui.app import paths
from gpuplan_tui.app.widgets.fields import offered


def test_enter_takes_the_gpu_that_the_commands_would():
    names = [name for gpu in all_gpus() for name in (gpu.name, *gpu.aliases[:1])]
    assert offered("3060", names)[:2] == ["RTX 3060", "RTX 3060 Ti"]
    for gpu in all_gpus():
        for typed in (*gpu.aliases, gpu.name, gpu.name.removeprefix("RTX ")):
            if first := offered(typed, names)[:1]:
                assert find_gpu(first[0]) == gpu, typed


def test_a_folder_that_is_typed_in_full_is_not_swapped_for_its_neighbour():
    for name in ("My AI/ComfyUI", "My AI/ComfyUI-old", "My AI/ComfyUI (2)"):
        Path(name).mkdir(parents=True)
    typed = "My AI/ComfyUI"
    assert offered(typed, paths.nearby(typed, folders=True))[0] == "My AI/ComfyUI/"
    dropped = "My AI\\Com" if os.name == "nt" else r"My\ AI/Com"
    assert len(paths.nearby(dropped, folders=True)) == 3
