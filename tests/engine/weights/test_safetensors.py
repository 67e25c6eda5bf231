"""Sound files against the safetensors package, and every way for a file not to be one."""

import json
import math
import os
import struct
from pathlib import Path

import pytest
import safetensors
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled, InputError
from gpuplan_engine.sources.blobs import LocalBlob
from gpuplan_engine.weights.reading import names_weights, read_weights
from support import codes, run_json
from weight_files import BITS, model, write_gguf, write_safetensors, write_torch

fuzz = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 2147483648\n"


def raw(header, data=0, length=None):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text) if length is None else length) + text + bytes(data)


def entry(first, last, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [last - first], "data_offsets": [first, last]}


@fuzz
@given(
    st.dictionaries(
        st.text(st.characters(codec="utf-8"), max_size=8),
        st.tuples(
            st.sampled_from(sorted(BITS.keys() - {"F4"})), st.lists(st.integers(0, 5), max_size=3)
        ),
        min_size=1,
        max_size=5,
    )
)
def test_tensors_are_those_that_the_package_reads(inspect, tensors):
    report = inspect(write_safetensors("m.safetensors", tensors))
    theirs = safetensors.deserialize(Path("m.safetensors").read_bytes())
    ours = [tensor for group in report.tensors.values() for tensor in group]
    assert sorted((t.name, t.dtype.upper(), list(t.shape), t.size_bytes) for t in ours) == sorted(
        (name, t["dtype"], t["shape"], len(t["data"])) for name, t in theirs
    )
    assert report.weight_bytes == sum(len(t["data"]) for _, t in theirs)
    assert report.parameters == sum(math.prod(t["shape"]) for _, t in theirs)


@pytest.mark.parametrize(
    "data",
    [
        raw(b" " + json.dumps({"a": entry(0, 4)}).encode() + b"  ", 4),
        raw({"__metadata__": None, "a": entry(0, 4)}, 4),
        raw({"b": entry(2, 4), "a": entry(0, 2), "empty": entry(2, 2, [0])}, 4),
        raw({"a": entry(0, 4, [8], "F4")}, 4),
    ],
)
def test_odd_files_that_the_package_accepts(inspect, data):
    assert safetensors.deserialize(data)
    Path("no-suffix").write_bytes(data)
    assert inspect("no-suffix").weight_bytes == 4 and names_weights("no-suffix")


def test_an_unknown_dtype_is_sized_by_its_offsets(inspect):
    Path("m.sft").write_bytes(raw({"a": entry(0, 6, [16], "F3")}, 6))
    report = inspect("m.sft")
    assert (report.bytes_by_dtype, codes(report)) == ({"f3": 6}, ["unknown-dtype"])


@pytest.mark.parametrize(
    ("data", "code", "words"),
    [
        (b"", "empty-file", "is empty"),
        (LFS.encode(), "lfs-pointer", "2.00 GiB"),
        (LFS.replace("\n", "\r\n").encode("utf-16"), "lfs-pointer", "Git LFS"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web-page", "HTML"),
        (b'{"error":"Invalid username or password."}', "not-weights", "Invalid username"),
        (bytes(4096), "not-weights", "zeros"),
        (b"\x89PNG\r\n\x1a\n" + bytes(9), "not-weights", "PNG"),
        (b"\x10\x00\x00", "bad-safetensors", "truncated"),
        (raw({"a": entry(0, 400)}, 100), "bad-safetensors", "truncated"),
        (raw({"a": entry(0, 4)}, 4)[:30], "bad-safetensors", "truncated"),
        (raw({"a": entry(0, 4)}, 4, 1 << 62), "bad-safetensors", "the limit is"),
        (raw({"a": entry(0, 4)}, 4, (1 << 64) - 1), "bad-safetensors", "the limit is"),
        (raw({"a": entry(0, 400)}, 400, 200), "bad-safetensors", "binary data starts"),
        (raw({"a": entry(0, 4)}, 4, 20), "bad-safetensors", "no JSON object"),
        (raw(b'{"a":' + b"[" * 100_000), "bad-safetensors", "no JSON object"),
        (raw({"a": entry(0, 4)}, 9), "bad-safetensors", "5 bytes follow"),
        (raw({"a": entry(2, 4)}, 4), "bad-safetensors", "hole"),
        (raw({"a": entry(0, 4), "b": entry(2, 4)}, 4), "bad-safetensors", "overlap"),
        (raw({"a": entry(0, 4, [1 << 40])}, 4), "bad-safetensors", "does not suit"),
        (raw({"a": entry(4, 0, [4], "X")}, 4), "bad-safetensors", "does not suit"),
        (raw({"a\x1b": entry(0, 4, [-4])}, 4), "bad-safetensors", "is wrong"),
        (raw({}), "no-weights", "no tensors"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_is_named(refusal, data, code, words):
    Path("m.safetensors").write_bytes(data)
    error = refusal("m.safetensors")
    assert (error.code, error.exit_code) == (code, 2) and words in error.message


def test_what_is_no_file_is_never_opened(refusal):
    os.mkfifo("pipe")
    os.symlink("gone", "link.gguf")
    assert "FIFO" in refusal("pipe").message and not names_weights("pipe")
    assert refusal("link.gguf").code == "model-not-found"


@pytest.mark.parametrize("source", ["", "absent.gguf", "models/absent.pt", "./a/b", "a\0b"])
def test_an_absent_path_is_not_asked_of_the_hub(refusal, source):
    assert refusal(source).code == "model-not-found"


WRITERS = [
    write_safetensors,
    write_gguf,
    write_torch,
    lambda path, tensors: write_torch(path, tensors, legacy=True),
]


@fuzz
@given(st.sampled_from(WRITERS), st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255))))
def test_damage_is_read_or_refused(inspect, write, changes):
    data = bytearray(Path(write("m", {"a.weight": (2, 2), "a.bias": (2,)})).read_bytes())
    for place, value in changes[:3]:
        data[place % len(data)] = value
    Path("m").write_bytes(data)
    try:
        assert inspect("m").weight_bytes <= len(data)
    except InputError as error:
        assert error.message.startswith("m ")


@pytest.mark.parametrize("write", WRITERS)
def test_no_cut_file_is_taken_for_whole(refusal, write):
    data = Path(write("m.bin", {"a": (4, 8)})).read_bytes()
    for length in range(0, len(data), 3):
        Path("m.bin").write_bytes(data[:length])
        assert refusal("m.bin").exit_code == 2


@pytest.mark.parametrize("write", [WRITERS[0], WRITERS[1], WRITERS[3]])
def test_the_weights_are_not_read(inspect, write, monkeypatch):
    counts, read = [], LocalBlob.read
    monkeypatch.setattr(LocalBlob, "read", lambda *a: counts.append(a[2]) or read(*a))
    assert inspect(write("m", model("flux", 10**10))).parameters == 10**10
    assert sum(counts) < 100_000


def test_paths_as_people_paste_them(inspect):
    write_safetensors("my models/M.SAFETENSORS", {"a": (3,)})
    for typed in ('"my models/M.SAFETENSORS" ', "my models\\M.SAFETENSORS", "my models/"):
        assert inspect(typed).weight_bytes == 6 and names_weights(typed)


def test_cancelling():
    token = CancelToken()
    token.cancel()
    with pytest.raises(Cancelled):
        read_weights(write_safetensors("m.safetensors", {"a": (3,)}), cancel=token)


def test_the_command():
    write_safetensors("m.safetensors", model("flux", 10**9), "BF16", {"title": "x"})
    status, reply = run_json("inspect", "m.safetensors")
    assert run_json("inspect", "--hf", "m.safetensors") == (status, reply)
    assert run_json("inspect")[0] == 2
    wanted = {"weight_bytes": 2 * 10**9, "parameters": 10**9, "family": "flux", "tensors": None}
    assert (status, reply["schema"]) == (0, "gpuplan.inspect/1")
    assert reply["result"].items() >= (wanted | {"metadata": {"title": "x"}}).items()
