import io
import os
import re
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from gpuplan_engine.core.errors import InputError
from gpuplan_engine.schema.common import Verbatim
from gpuplan_tui.present.plain import in_cells
from gpuplan_tui.present.terminal import Terminal
from support import run


@pytest.fixture(autouse=True)
def usual_terminal(monkeypatch):
    for name in ("LC_ALL", "LC_CTYPE", "LANG", "COLORTERM", "TERM"):
        monkeypatch.delenv(name, raising=False)


@given(st.text(st.characters(exclude_categories=["Cc", "Cs"])))
def test_ascii_fills_the_same_cells(text):
    assert in_cells(text).isascii() and len(in_cells(text)) == cell_len(text)


@pytest.mark.parametrize("width", ["20", "100"])
def test_ascii_text_loses_nothing_and_a_patch_is_untouched(example, capsys, monkeypatch, width):
    monkeypatch.setenv("COLUMNS", width)
    terminal = Terminal(ascii_only=True)
    terminal.show(example, details=True)
    terminal.show_error(InputError("bad", "No café.", "Look."))
    out, err = capsys.readouterr()
    assert "FITS" in out and out.isascii() and "\\u" not in out and "\x1b" not in out
    assert err == "Error: No caf\\xe9.\nLook.\n"
    terminal.show(Verbatim(text="+é…\n"), details=False)
    assert capsys.readouterr().out == "+é…\n"


@pytest.mark.parametrize(("no_colour", "colours"), [("", {31, 32, 33, 34, 35, 36}), ("1", set())])
def test_sixteen_colours_or_none(example, monkeypatch, no_colour, colours):
    class Tty(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", written := Tty())
    monkeypatch.setattr("rich.console.detect_legacy_windows", lambda: False)
    monkeypatch.setattr("rich.console.WINDOWS", False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_colour)
    Terminal().show(example, details=False)
    codes = {int(code) for code in re.findall(r"(?<=[\[;])\d+(?=[;m])", written.getvalue())}
    assert codes & {*range(31, 39)} == colours
    assert ("AAAA" in written.getvalue()) == bool(no_colour)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no locale variables")
@pytest.mark.parametrize(
    ("variables", "is_ascii"),
    [
        ({}, False),
        ({"LANG": "xx_XX.UTF-8"}, False),  # sent by ssh, and not installed
        ({"LANG": "C"}, True),
        ({"LANG": "C.UTF-8", "LC_ALL": "de_DE.ISO-8859-1"}, True),
    ],
)
def test_the_locale_decides(variables, is_ascii):
    out = run(
        "estimate",
        "example:gpt2",
        "--gpu=t4",
        "--method=formula",
        module="gpuplan_tui",
        env=variables,
    ).stdout
    assert "FITS" in out and out.isascii() == is_ascii
