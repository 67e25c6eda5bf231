"""Small pickles that name one large value many times. Each took minutes, or gigabytes."""

import struct
import tracemalloc
import zipfile

import pytest

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.sources import torch_tensors
from gpuplan_engine.sources.pickles import Global, Thing
from gpuplan_engine.sources.torch_tensors import Contents


def text(data):
    return b"X" + struct.pack("<I", len(data)) + data


def write(pickle):
    with zipfile.ZipFile("a.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", pickle)
    return "a.pt"


def peak_bytes(root):
    tracemalloc.start()
    try:
        Contents(root)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_rows_that_are_no_pairs_count_towards_the_limit(inspect, monkeypatch):
    monkeypatch.setattr(torch_tensors, "MOST_VALUES", 5000)
    rows = b"ccollections\nOrderedDict\nq\0](" + b"N" * 100 + b"e\x85q\1"
    with pytest.raises(InputError, match="more than 5,000 values"):
        inspect(write(rows + b"(" + b"h\0h\1R" * 100 + b"l."))


def test_one_text_under_many_keys_is_bounded(inspect):
    keys = b"".join(text(b"%d" % number) + b"h\0" for number in range(2000))
    with pytest.raises(InputError, match="characters of text"):
        inspect(write(text(b"a" * 100_000) + b"q\0}(" + keys + b"u."))


def test_a_long_number_is_not_copied_at_each_mention():
    number = -(1 << 8 * 2**20)
    assert peak_bytes(Thing("dict", pairs=[number, number])) < 2**18


def test_a_long_list_of_arguments_is_not_copied_at_each_call():
    stored = Thing("persistent", ("storage", Global("torch.HalfStorage"), "0", "cpu", 0))
    call = Thing("torch._utils._rebuild_tensor_v2", (stored, 0, (), *[None] * 2**17))
    assert peak_bytes(call) < 2**18
