import click
import pytest

from gpuplan_engine.cli.main import group
from gpuplan_engine.cli.spellings import ours
from support import run_json


@pytest.mark.parametrize(
    ("theirs", "meant"),
    [
        ("predict m -b 8 -g auto -v", "m --batch-size 8 --gpu local --details"),
        ("predict --max-batch-size m --format=plain", "--sweep=batch m --format plain"),
        ("predict m --sweep -s 3,8 --gpu 4090", "m --sweep --input-shape 3,8 --gpu 4090"),
        ("kv-cache m -s 8K --gpu 1", "m --seq-len 8K --gpu local:1"),
        ("estimate f --available-mb 800 --reserve-mb=0", "f --budget 800MiB --reserve 0MiB"),
        ("plan a.py --script -v -- -b 8", "a.py --script -v -- -b 8"),
        ("processes -w 5 --gpu 1", "--watch 5 --gpu 1"),
        ("benchmark --device 0", "--device cuda:0"),
        ("doctor -o", "--save"),
        ("model show-artifact train-neural", "show train-neural"),
    ],
)
def test_their_words_become_ours(theirs, meant):
    name, *args = theirs.split()
    assert ours(name, group.get_command(click.Context(group), name), args) == meant.split()


def test_a_line_of_kitsune_s_runs():
    status, reply = run_json("kv-cache", "--hf", "example:gpt2", "-s", "64", "-b", "2", "-g", "t4")
    assert (status, reply["result"]["kv_cache_bytes"]) == (0, 2 * 12 * 768 * 64 * 2 * 4)
