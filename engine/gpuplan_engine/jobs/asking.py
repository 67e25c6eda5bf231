"""Asks a Python for its version and where its packages are. None of them is imported."""

import subprocess
from typing import NamedTuple

import msgspec

ANSWER_SECONDS = 10
_MARK = b"\ngpuplan:"
# The working folder leaves the path before any import. Finding a package does not run it.
_QUESTION = """\
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import importlib.util, json
spec = importlib.util.find_spec("torch")
torch = spec.origin if spec and spec.has_location else None
print("\\ngpuplan:" + json.dumps(["%d.%d.%d" % sys.version_info[:3], sys.prefix, sys.path, torch]))
"""


class Answer(NamedTuple):
    """`torch` is the path of that package's `__init__.py`."""

    version: str
    prefix: str
    path: list[str]
    torch: str | None


def ask(python: str) -> Answer | str:
    """Or why it gave no answer."""
    try:
        done = subprocess.run(
            [python, "-B", "-c", _QUESTION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=ANSWER_SECONDS,
        )
        line = done.stdout.rpartition(_MARK)[2].partition(b"\n")[0]
        return msgspec.json.decode(line, type=Answer)
    except OSError as error:
        return f"cannot be started ({error.strerror})"
    except subprocess.TimeoutExpired:
        return f"did not answer in {ANSWER_SECONDS} s"
    except (ValueError, msgspec.DecodeError):
        return f"did not answer as a Python 3 does (exit status {done.returncode})"
