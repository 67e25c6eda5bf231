import os
import shutil
import subprocess

import pytest

from gpuplan_engine.api import InputError
from gpuplan_engine.schema.settings import Settings
from gpuplan_tui.app.handing import quoting
from gpuplan_tui.app.handing.handout import Handout, whatever_the_settings
from support import HOSTILE

WORDS = ["RTX 4090", "it's", "$(touch made)", "`x`;*", "~", "", "a\nb'!\\", HOSTILE, "\u202e1"]


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("width", [None, 20])
def test_bash_reads_back_every_word_and_no_control_character_is_copied(width):
    words = ["printf", r"%s\0", *WORDS]
    line = quoting.folded(words, "sh", width) if width else quoting.line([words], "sh")
    assert line.replace("\\\n", "").isprintable()
    printed = subprocess.run(["bash", "-c", line], capture_output=True, check=True).stdout
    assert printed.split(b"\0")[:-1] == [*map(os.fsencode, WORDS)]


@pytest.mark.parametrize(
    ("shell", "word", "written"),
    [
        ("pwsh", r"C:\models\a.gguf", r"C:\models\a.gguf"),
        ("pwsh", "3,224,224", "'3,224,224'"),
        ("pwsh", "it's \u2019$x", "'it''s \u2019\u2019$x'"),
        ("pwsh", 'act="relu"', "'act=\"relu\"'"),
        ("powershell", 'act="relu"', "'act=\\\"relu\\\"'"),
        ("cmd", "a & b\\", '"a & b\\\\"'),
        ("cmd", "%PATH%", '^"^%^PATH^%^"'),
        ("cmd", 'a"&b', '^"a\\^"^&b^"'),
    ],
)
def test_windows_shells(shell, word, written):
    assert quoting.quoted(word, shell) == written


@pytest.mark.parametrize(
    ("shell", "word"), [("cmd", "a\nb"), ("pwsh", "--%"), ("powershell", 'a "b"'), ("sh", "\0")]
)
def test_what_a_shell_would_change_is_refused(shell, word):
    with pytest.raises(InputError, match="cannot be given"):
        quoting.quoted(word, shell)


def test_a_flag_left_blank_is_not_filled_from_the_settings():
    def second(*words):
        return whatever_the_settings(Handout(["gpuplan", *words]), Settings(gpu="l4")).words[1]

    assert second("dry-run", "a.py", "--", "--gpu", "1") == "--no-settings"
    assert second("estimate", "example:gpt2", "--gpu", "t4") == "estimate"
    assert second("plan", "example:gpt2") == "plan"
