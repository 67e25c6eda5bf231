import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan_engine.api import InputError
from gpuplan_engine.sources import gguf as ours
from gpuplan_engine.sources.gguf import LongArray, find_gguf, read_gguf

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
Kind = gguf.GGUFValueType
Quant = gguf.GGMLQuantizationType


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write(name="m.gguf", **options):
    writer = gguf.GGUFWriter(name, "llama", **options)
    writer.add_block_count(2)
    writer.add_array("heads", [4, 0, 2])
    writer.add_array("words", ["a", "宽"])
    writer.add_tensor("a", np.zeros((3, 64), np.float32))
    writer.add_tensor("b", np.zeros((5, 68), np.uint8), raw_dtype=Quant.Q8_0)
    writer.add_tensor("c", np.zeros(7, np.float16))
    finish(writer)
    return Path(name)


def text(words):
    return struct.pack("<Q", len(words)) + words


def by_hand(*entries, tensors=0, keys=None, version=3):
    keys = len(entries) - tensors if keys is None else keys
    Path("m.gguf").write_bytes(
        b"GGUF" + struct.pack("<IQQ", version, tensors, keys) + b"".join(entries)
    )
    return Path("m.gguf")


def tensor(name, shape, kind, offset):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


def refusal(path):
    with pytest.raises(InputError) as caught:
        read_gguf(path, "M")
    assert caught.value.code == "bad-gguf"
    return caught.value.message


def test_block_sizes_are_those_of_the_gguf_package():
    for number, row in ours.GGML_TYPES.items():
        assert row == (Quant(number).name.lower(), *gguf.GGML_QUANT_SIZES[Quant(number)])


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
def test_metadata_and_tensors_match_the_gguf_package(order):
    path = write(endianess=order)
    model = read_gguf(path, "M")
    assert model.metadata == {
        "general.architecture": "llama",
        "llama.block_count": 2,
        "heads": (4, 0, 2),
        "words": ("a", "宽"),
    }
    assert [(t.name, t.shape, t.type, t.size_bytes, t.elements) for t in model.tensors] == [
        (t.name, tuple(t.shape), t.tensor_type.name.lower(), t.n_bytes, t.n_elements)
        for t in gguf.GGUFReader(path).tensors
    ]


VALUES = st.one_of(
    *(
        st.tuples(st.integers(low, low + 2**bits - 1), st.just(Kind[f"{sign}INT{bits}"]))
        for bits in (8, 16, 32, 64)
        for sign, low in (("U", 0), ("", -(2 ** (bits - 1))))
    ),
    st.tuples(st.floats(allow_nan=False, width=32), st.just(Kind.FLOAT32)),
    st.tuples(st.floats(allow_nan=False), st.just(Kind.FLOAT64)),
    st.tuples(st.booleans(), st.just(Kind.BOOL)),
    st.tuples(st.text(st.characters(codec="utf-8")), st.just(Kind.STRING)),
    st.tuples(st.lists(st.integers(0, 99), min_size=1).map(tuple), st.just(Kind.ARRAY)),
)


@in_one_folder
@given(st.lists(VALUES, max_size=6), st.sampled_from([8, 32, 256]), st.integers(1, 9))
def test_whatever_the_package_writes_is_read_back(values, alignment, rows):
    writer = gguf.GGUFWriter("m.gguf", "x")
    writer.add_custom_alignment(alignment)
    for index, (value, kind) in enumerate(values):
        writer.add_key_value(f"k{index}", value, kind)
    for name in "ab":
        writer.add_tensor(name, np.zeros((rows, 3), np.float16))
    finish(writer)
    model = read_gguf(Path("m.gguf"), "M")
    assert [model.metadata[f"k{i}"] for i in range(len(values))] == [v for v, _ in values]
    assert [t.size_bytes for t in model.tensors] == [rows * 6] * 2


def test_every_truncation_is_refused():
    whole = write().read_bytes()
    last = gguf.GGUFReader("m.gguf").tensors[-1]
    for length in range(4, last.data_offset + last.n_bytes, 3):
        Path("cut.gguf").write_bytes(whole[:length])
        assert "truncated" in refusal(Path("cut.gguf"))


@settings(in_one_folder, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 330), st.binary(min_size=1, max_size=8)), max_size=4))
def test_damage_is_refused_or_read_but_never_crashes(changes):
    data = bytearray((Path("m.gguf") if Path("m.gguf").exists() else write()).read_bytes())
    for place, junk in changes:
        data[place : place + len(junk)] = junk
    Path("bad.gguf").write_bytes(data)
    try:
        model = read_gguf(Path("bad.gguf"), "M")
    except InputError as error:
        assert error.code == "bad-gguf" and error.message.isprintable()
    else:
        assert sum(t.size_bytes for t in model.tensors) <= len(data)


ARRAY_OF = text(b"k") + struct.pack("<I", 9)


@pytest.mark.parametrize(
    ("entries", "options", "words"),
    [
        ((), {"keys": 1 << 60}, "keys, and the limit"),
        ((), {"tensors": 1 << 60, "keys": 0}, "tensors, and the limit"),
        ((), {"version": 1}, "version 1"),
        ((struct.pack("<Q", 1 << 62),), {}, "bytes in a string"),
        ((text(b"k") + struct.pack("<I", 77),), {}, "no value type 77"),
        ((ARRAY_OF + struct.pack("<IQ", 8, 1 << 40),), {}, "arrays hold more"),
        ((ARRAY_OF + struct.pack("<IQ", 4, 1 << 62),), {}, "truncated"),
        ((ARRAY_OF + struct.pack("<IQ", 9, 1) * 9,), {}, "nested"),
        ((text(b"k") + struct.pack("<IB", 0, 1),) * 2, {}, "appears twice"),
        ((text(b"general.alignment") + struct.pack("<II", 4, 0),), {}, "power of two"),
        ((tensor(b"t", (1,) * 6, 0, 0),), {"tensors": 1}, "dimensions"),
        ((tensor(b"t", (33,), 8, 0),), {"tensors": 1}, "whole q8_0 blocks"),
        ((tensor(b"t", (64,), 0, 0), tensor(b"u", (1,), 0, 32)), {"tensors": 2}, "misplaced"),
    ],
)
def test_limits_and_damage_are_named(entries, options, words):
    assert words in refusal(by_hand(*entries, **options))


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"", "empty"), (b"<html>", "not a GGUF"), (b"version https://git-lfs", "LFS pointer")],
)
def test_other_files_are_told_apart(data, words):
    Path("m.gguf").write_bytes(data)
    assert words in refusal(Path("m.gguf"))


def test_a_table_of_zeros_is_refused_at_its_second_tensor():
    """As in a download whose room was set aside first. The file ends before a third."""
    assert "share a name" in refusal(by_hand(bytes(48), tensors=ours.MOST_TENSORS, keys=0))


def test_arrays_of_empty_arrays_have_a_lower_limit_than_a_vocabulary(monkeypatch):
    monkeypatch.setattr(ours, "MOST_SINGLE_VALUES", 100)
    arrays, words = (text(b"k") + struct.pack("<IIQ", 9, kind, 5000) for kind in (9, 8))
    assert "more than 100 texts and arrays" in refusal(by_hand(arrays + bytes(12 * 5000)))
    assert read_gguf(by_hand(words + bytes(8 * 5000)), "M").metadata["k"].length == 5000


def test_a_vocabulary_is_counted_and_not_kept():
    writer = gguf.GGUFWriter("m.gguf", "x")
    writer.add_token_list([f"t{n}" for n in range(5000)])
    writer.add_token_scores([0.5] * 5000)
    writer.add_block_count(3)
    finish(writer)
    values = list(read_gguf(Path("m.gguf"), "M").metadata.values())
    assert values == ["x", LongArray(length=5000), LongArray(length=5000), 3]


def test_a_tensor_of_unknown_type_is_sized_by_its_neighbour():
    path = by_hand(tensor(b"t", (256,), 137, 0), tensor(b"u", (8,), 0, 96), tensors=2)
    path.write_bytes(path.read_bytes() + bytes(200))
    assert [(t.type, t.size_bytes) for t in read_gguf(path, "M").tensors] == [
        ("type 137", 96),
        ("f32", 32),
    ]


def test_any_part_of_a_split_model_gives_all_of_it():
    write(split_max_tensors=1)
    parts = sorted(Path().glob("m-*.gguf"))
    model = read_gguf(parts[2], "M")
    assert [t.name for t in model.tensors] == ["a", "b", "c"]
    assert (model.files, model.metadata["llama.block_count"]) == (tuple(map(str, parts)), 2)
    assert find_gguf(".") == parts[0]
    parts[1].write_bytes(parts[2].read_bytes())
    assert "does not hold part 2 of 3" in refusal(parts[0])
    parts[1].unlink()
    assert "m-00002-of-00003.gguf is missing" in refusal(parts[0])
    assert "not named like" in refusal(parts[0].rename("renamed.gguf"))


def test_a_gguf_is_found_by_content_and_never_guessed_among_several():
    assert find_gguf(str(write("sha256-1234"))) == Path("sha256-1234")
    Path("other.json").write_text("{}")
    assert [find_gguf(name) for name in ("other.json", "owner/model", ".", "a\0b")] == [None] * 4
    write("q4.gguf"), write("mmproj-f16.gguf")
    assert find_gguf(".") == Path("q4.gguf")
    write("q8.gguf")
    with pytest.raises(InputError, match="holds 2 GGUF models"):
        find_gguf(".")
