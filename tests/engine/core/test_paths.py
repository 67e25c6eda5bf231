import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuplan_engine.core.paths import typed_path
from gpuplan_engine.core.text import decode

posix = pytest.mark.skipif(sys.platform == "win32", reason="a backslash always separates there")


@pytest.mark.parametrize(
    "typed",
    [
        "\u201cmy files/a.json\u201d",
        "\u202amy files/a.json",
        'my files\\a.json"',
        pytest.param("my\\ files/a.json ", marks=posix),
    ],
)
def test_what_a_paste_adds_is_taken_off(typed):
    Path("my files").mkdir()
    Path("my files/a.json").touch()
    assert os.path.samefile(typed_path(typed), "my files/a.json")


@pytest.mark.parametrize("name", ["owner/model", "hf://a/b/", "C:\\no\\a.json", "it's", '""', ""])
def test_a_name_that_is_no_file_passes_through(name):
    assert typed_path(name) == name


@posix
def test_a_new_file_keeps_a_backslash_only_in_a_folder_that_has_one():
    Path("a\\b").mkdir()
    assert typed_path("a\\b/new", new=True) == "a\\b/new"
    assert typed_path("a\\c/new", new=True) == "a/c/new"


@given(st.lists(st.sampled_from([*"~\\/\"' .a\0\ud800", "x" * 5000]), max_size=6), st.booleans())
def test_any_text_is_taken(parts, new):
    assert isinstance(typed_path("".join(parts), new=new), str)


def test_a_mark_decides_the_encoding_even_of_a_damaged_file():
    assert decode("café au".encode("utf-16")[:-1]).startswith("café a")
    assert decode("café ".encode("utf-8-sig") + b"\xff").startswith("café ")
