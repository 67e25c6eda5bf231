"""Runs programs against stand-ins for NVIDIA's two driver libraries. rig/README.md has the rest."""

import contextlib
import functools
import hashlib
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RIG = Path(__file__).resolve().parent / "rig"
UNAVAILABLE = (
    None if sys.platform == "linux" and shutil.which("gcc") else "the rig needs Linux and gcc"
)


@functools.cache
def build():
    """The folder of the libraries, compiled once for each state of their source."""
    sources = [RIG / "fake_nvml.c", RIG / "fake_cuda.c"]
    code = b"".join(map(Path.read_bytes, [*sources, RIG / "system.h"]))
    digest = hashlib.sha256(code).hexdigest()[:16]
    folder = RIG / "build" / digest
    folder.mkdir(parents=True, exist_ok=True)
    nvml, cuda = folder / "libnvidia-ml.so.1", folder / "libcuda.so.1"
    for source, library, linked in zip(sources, (nvml, cuda), ([], [nvml, "-ldl"]), strict=True):
        if not library.exists():
            part = folder / f"{library.name}.{os.getpid()}"
            flags = ["-O2", "-Wall", "-shared", "-fPIC", "-pthread", f"-Wl,-soname,{library.name}"]
            subprocess.run(["gcc", *flags, "-o", part, source, *linked], check=True)
            part.replace(library)
    return folder


class Rig:
    """`variables` is what a program needs to find the rig, and `env` a whole environment."""

    def __init__(self, path, pids):
        self.path, self.pids = path, pids
        libraries = [str(build()), os.environ.get("LD_LIBRARY_PATH")]
        self.variables = {
            "LD_LIBRARY_PATH": os.pathsep.join(filter(None, libraries)),
            "FAKE_NVML_SCENARIO": str(path),
            "FAKE_NVML_PIDS": ",".join(map(str, pids)),
        }

    @property
    def env(self):
        return os.environ | self.variables

    def write(self, text):
        """Swap the scenario under a running program, which never reads half of it."""
        part = self.path.with_suffix(".new")
        part.write_text(text)
        part.replace(self.path)

    def append(self, lines):
        """Add lines to the last section, or open a new one."""
        self.write(f"{self.path.read_text()}\n{lines}\n")


@contextlib.contextmanager
def rig(scenario, extra=""):
    """A private copy of a scenario, with a real process for each @N in it."""
    if UNAVAILABLE:
        import pytest

        pytest.skip(UNAVAILABLE)
    text = f"{(RIG / 'scenarios' / f'{scenario}.txt').read_text()}\n{extra}\n"
    count = max((int(number) + 1 for number in re.findall(r"@(\d+)", text)), default=0)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pids = []
        source, sink = os.pipe()  # each cat ends when this closes, even if we are killed
        try:
            for number in range(count):
                title = f"python train.py --rank {number} --config configs/llama-8b.yaml"
                child = subprocess.Popen([title], executable=shutil.which("cat"), stdin=source)
                pids.append(stack.enter_context(child).pid)
        finally:
            os.close(source)
            stack.callback(os.close, sink)
        made = Rig(Path(folder) / "scenario.txt", pids)
        made.write(text)
        yield made


class Terminal:
    """A program in a pseudo-terminal. `output` is all that it has written."""

    def __init__(self, child, master):
        self.child, self._master, self.output = child, master, bytearray()

    def type(self, keys):
        os.write(self._master, keys.encode())

    def read(self, seconds, until=lambda: False):
        """Whether the condition held within this long."""
        end = time.monotonic() + seconds
        while not until():
            if (left := end - time.monotonic()) <= 0:
                return False
            if select.select([self._master], [], [], min(left, 0.02))[0]:
                with contextlib.suppress(OSError):  # the program has gone
                    self.output += os.read(self._master, 1 << 16)
        return True

    def shows(self, words, seconds=60):
        """Whether it writes these words from now on."""
        start = len(self.output)
        return self.read(seconds, lambda: self.output.find(words.encode(), start) >= 0)

    def ends(self, seconds):
        return self.read(seconds, lambda: self.child.poll() is not None)


@contextlib.contextmanager
def terminal(command, env, size=(120, 40)):
    if sys.platform == "win32":
        import pytest

        pytest.skip("needs a pseudo-terminal")
    import termios

    master, slave = os.openpty()
    termios.tcsetwinsize(slave, size[::-1])
    env = {name: value for name, value in env.items() if name not in ("COLUMNS", "LINES")}
    env |= {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with subprocess.Popen(command, env=env, start_new_session=True, **streams) as child:
        os.close(slave)
        try:
            yield Terminal(child, master)
        finally:
            child.kill()
            os.close(master)


if __name__ == "__main__":
    with rig(sys.argv[1]) as started:
        sys.exit(subprocess.call(sys.argv[2:], env=started.env))
