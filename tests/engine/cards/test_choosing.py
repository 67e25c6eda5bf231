from types import SimpleNamespace

from gpuplan_engine.cards.choosing import chosen, units_of
from gpuplan_engine.cards.naming import Wanted
from gpuplan_engine.core.units import GIB


def note(*free):
    usual = {"name": "A", "state": "ok", "mig": False, "instances": ()}
    gpus = [
        SimpleNamespace(index=at, memory_total_bytes=80 * GIB, memory_free_bytes=size, **usual)
        for at, size in enumerate(free)
    ]
    taken, (notice,) = chosen(Wanted("local", None, None, None, None), units_of(gpus), 1, None)
    assert taken[0].number == "0"
    return notice.message


def test_the_first_gpu_is_used_and_an_emptier_one_is_named():
    assert "GPU 2 has the most free, 79.0 GiB" in note(GIB, None, 79 * GIB)
    assert "most free" not in note(79 * GIB - 1, 79 * GIB)
    assert "most free" not in note(None, GIB)
