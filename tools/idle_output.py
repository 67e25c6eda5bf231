"""Counts the bytes that the app writes to a real pseudo-terminal while nothing happens.

    python tools/idle_output.py [--seconds N] [--term NAME]

The device tabs read a steady GPU on the rig, which needs Linux and gcc. Exits 1 unless every
count is 0. The last row is a control, which must write: a GPU whose readings change.
"""

import argparse
import importlib
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
rigging: Any = importlib.import_module("rigging")

QUIET_SECONDS, LONGEST_SETTLING_SECONDS = 5, 60
# The keys that lead on from the case before, and words that show that they have arrived.
CASES = (
    ("Doctor", "", "RTX 4090"),
    ("Monitor", "2", "--rank 2"),
    ("Monitor, in Find", "/rank", "shown"),
    ("Transfer", "\r3", "Benchmarks"),
    ("Estimate", "4", "FITS"),
    ("Estimate, in a field", "g", "Back"),
    ("Plan", "\r\x1b[27u5", "Cheapest"),
    ("Review", "6", "Path"),
    ("The palette", ":", "for commands"),
    ("The palette, after typing", "help", "F1"),
    ("Help", "\r", "Esc closes"),
)


def settle(app: Any) -> None:
    """Until the screen has been still for a while. One that never is gets counted all the same."""
    end, size = time.monotonic() + LONGEST_SETTLING_SECONDS, -1
    while size != len(app.output) and time.monotonic() < end:
        size = len(app.output)
        app.read(QUIET_SECONDS)


def count(app: Any, name: str, seconds: float) -> int:
    process = psutil.Process(app.child.pid)
    size, cpu = len(app.output), sum(process.cpu_times()[:2])
    app.read(seconds)
    written, share = len(app.output) - size, (sum(process.cpu_times()[:2]) - cpu) / seconds
    print(f"{name:28}{written:8,} bytes{share:8.1%} of a core", flush=True)
    return written


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--term", default="xterm-256color")
    asked = parser.parse_args()
    command = ["env", f"TERM={asked.term}", sys.executable, "-m", "gpuplan_tui", "--tab", "doctor"]
    with (
        tempfile.TemporaryDirectory() as home,
        rigging.rig("desktop") as rig,
        rigging.terminal(command, rig.env | {"GPUPLAN_HOME": home}) as app,
    ):
        written = 0
        for name, keys, words in CASES:
            app.type(keys)
            if not app.shows(words, 120):
                sys.exit(f"{name}: the screen never showed {words!r}.")
            settle(app)
            written += count(app, name, asked.seconds)
        app.type("q2")
        settle(app)
        rig.append("temp = 70")
        control = count(app, "Control: the GPU warms", asked.seconds)
    return int(bool(written) or not control)


if __name__ == "__main__":
    sys.exit(main())
