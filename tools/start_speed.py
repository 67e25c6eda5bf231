"""Start-up: the app's first frame against a one-label Textual app, and quick commands against
`import torch`. Every run is a new process, and the two sides of a ratio take turns.

    python tools/start_speed.py [--rounds N]
"""

import argparse
import fcntl
import json
import os
import pty
import select
import signal
import statistics
import struct
import subprocess
import sys
import tempfile
import termios
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

GPUPLAN = str(Path(sys.executable).with_name("gpuplan"))
ONE_LABEL = """
from textual.app import App
from textual.widgets import Label

class One(App):
    def compose(self):
        yield Label("one label")

One().run()
"""
CONFIG = {
    "model_type": "llama",
    "architectures": ["LlamaForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "torch_dtype": "bfloat16",
}
# Each row: what it is measured against, and the most that it may cost.
TARGETS = {
    "first frame": ("one-label app", 1.5),
    "first answer": ("one-label app", None),
    "--help": ("import torch", 0.1),
    "list-gpus": ("import torch", 0.1),
    "kv-cache": ("import torch", 0.1),
    "list-gpus --json": ("import torch", 0.1),
    "kv-cache --json": ("import torch", 0.1),
}


def ran(*command: str) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def shown(words: bytes, *command: str) -> float:
    """Seconds until an 80x24 terminal is sent these words."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    start, seen = time.perf_counter(), b""
    with (
        tempfile.TemporaryDirectory() as home,  # so that no run restores the last one's job
        subprocess.Popen(
            command,
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            start_new_session=True,
            env=os.environ | {"GPUPLAN_HOME": home},
        ) as child,
    ):
        try:
            while words not in seen:
                if not select.select([ours], [], [], 30)[0]:
                    raise SystemExit(f"{command[0]} never showed {words!r}: {seen[-500:]!r}")
                seen += os.read(ours, 1 << 16)
            return time.perf_counter() - start
        finally:
            os.killpg(child.pid, signal.SIGKILL)
            os.close(ours)
            os.close(theirs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
        os.environ.update(GPUPLAN_HOME=folder, TERM="xterm-256color", LC_ALL="C.UTF-8")
        config = Path(folder, "config.json")
        config.write_text(json.dumps(CONFIG))
        cache = (GPUPLAN, "kv-cache", str(config), "--gpu", "l4")
        timers: dict[str, Callable[[], float]] = {
            "one-label app": partial(shown, b"one label", sys.executable, "-c", ONE_LABEL),
            "first frame": partial(shown, b"4 Estimate", GPUPLAN),
            "first answer": partial(shown, b"FIT", GPUPLAN),
            "import torch": partial(ran, sys.executable, "-c", "import torch"),
            "--help": partial(ran, GPUPLAN, "--help"),
            "list-gpus": partial(ran, GPUPLAN, "list-gpus"),
            "kv-cache": partial(ran, *cache),
            "list-gpus --json": partial(ran, GPUPLAN, "list-gpus", "--json"),
            "kv-cache --json": partial(ran, *cache, "--json"),
        }
        taken = [{name: timer() for name, timer in timers.items()} for _ in range(rounds + 1)][1:]
    met = True
    for name in timers:
        line = f"{name:18}{statistics.median(row[name] for row in taken):7.3f} s"
        if name in TARGETS:
            other, most = TARGETS[name]
            ratio = statistics.median(row[name] / row[other] for row in taken)
            line += f"{ratio:7.3f} of {other}"
            if most:
                line += f" (target {most}: {'met' if ratio <= most else 'MISSED'})"
                met &= ratio <= most
        print(line)
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
