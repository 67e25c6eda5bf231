import os
import sys
from pathlib import Path

import pytest

from gpuplan_engine.core.files import write_atomically
from gpuplan_engine.store import versioned

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes and named pipes")


def read():
    parse = lambda text: versioned.decoded(text, 2, versioned.Versioned)  # noqa: E731
    return versioned.read(Path("f.json"), 1024, parse)


@pytest.mark.parametrize(
    ("text", "why", "damaged"),
    [
        ('{"format": 3}', "newer", False),
        ('{"format": 1}', "damaged", True),
        ('{"format": true}', "damaged", True),
        ("[", "damaged", True),
        (" " * 1025, "over 1 KiB", True),
    ],
    ids=range(5),
)
def test_a_file_of_no_use_says_why(text, why, damaged):
    Path("f.json").write_text(text)
    with pytest.raises(versioned.Unusable, match=why) as caught:
        read()
    assert (caught.value.damaged, caught.value.newer) == (damaged, why == "newer")


def test_a_file_is_read_in_any_encoding_and_set_aside_without_loss():
    for number in (1, 2):
        assert read() is None
        Path("f.json").write_text('{"format": 2}', "utf-16")
        assert read().format == 2
        assert versioned.set_aside(Path("f.json")).name == f"f.kept-{number}.json"


@posix
def test_a_pipe_is_not_waited_for():
    os.mkfifo("f.json")
    with pytest.raises(versioned.Unusable, match="not a file"):
        read()


@posix
def test_a_replaced_file_keeps_its_permissions():
    write_atomically(path := Path("f.json"), b"1")
    path.chmod(0o640)
    write_atomically(path, b"2")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"2", 0o640)
