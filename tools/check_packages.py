"""Installs gpuplan as its users would, outside the checkout, and runs the main job in each place.

    nice python tools/check_packages.py [wheel|wheel+torch|git|git+torch|oldest]...

It builds the sdist of the last commit, and a wheel from that sdist. Each case gets a new
environment and a folder with its own engine.py. Then Textual and Rich are uninstalled, and the
engine runs every command. It needs git, pip's index and a POSIX terminal, and takes some minutes.
`oldest` is the wheel with the earliest series of each dependency that pyproject.toml allows.
"""

import json
import os
import select
import subprocess
import sys
import tempfile
import time
import tomllib
import venv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

ROOT = Path(__file__).resolve().parents[1]
CASES = ("wheel", "git", "wheel+torch", "git+torch", "oldest")
ENGINE = """\
import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(784, 10)

    def forward(self, x):
        return self.layer(x)
"""
GPT2_PARAMETERS = 124_439_808
TABS = ("Doctor", "Monitor", "Transfer", "Estimate", "Plan", "Review")
_FIRST_SCREEN_SECONDS = 120
_INHERITED = ("PYTHONPATH", "PYTHONHOME", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONDONTWRITEBYTECODE")


class Failed(Exception):
    pass


def expect(holds: object, otherwise: object) -> None:
    if not holds:
        raise Failed(str(otherwise)[-3000:])


class Place:
    """A new environment, and a working folder beside it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.work, self.bin = folder, folder / "a project", folder / "venv/bin"
        self.work.mkdir(parents=True)
        (self.work / "engine.py").write_text(ENGINE)
        venv.create(folder / "venv", with_pip=True, symlinks=True)
        self.env = {name: value for name, value in os.environ.items() if name not in _INHERITED}
        self.env |= {"GPUPLAN_HOME": str(folder / "home"), "HF_HUB_OFFLINE": "1"}

    def run(self, program: str, *args: object, status: int = 0) -> str:
        command = [str(self.bin / program), *map(str, args)]
        done = subprocess.run(command, cwd=self.work, env=self.env, capture_output=True, text=True)
        expect(
            done.returncode == status, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
        )
        return done.stdout

    def pip(self, *args: object) -> str:
        return self.run("python", "-m", "pip", "--disable-pip-version-check", *args)

    def answer(self, line: str, status: int = 0) -> Any:
        return json.loads(self.run("gpuplan", *line.split(), "--json", status=status))


def built(scratch: Path) -> tuple[Path, Path]:
    """A clone, and the wheel that its sdist gives."""
    clone, place = scratch / "clone", Place(scratch / "build")
    subprocess.run(["git", "clone", "-q", ROOT, clone], check=True)
    place.pip("install", "build")
    place.run(
        "python", "-m", "build", "--outdir", scratch / "dist", clone
    )  # the wheel by the sdist
    for file in sorted((scratch / "dist").iterdir()):
        print(f"{file.name}: {file.stat().st_size / 2**20:.1f} MiB", flush=True)
    return clone, next((scratch / "dist").glob("*.whl"))


def is_its_own(place: Place) -> None:
    place.pip("check")
    where = place.run("python", "-c", "import gpuplan_engine as e; print(e.__file__)")
    expect(where.startswith(str(place.folder)), where)
    expect("estimate" in place.run("gpuplan", "--help"), "--help names no command")


def traces(place: Place) -> None:
    line = "estimate engine.py:Net --input-shape 784 --training --gpu t4"
    for model in ("engine.py:Net", "engine:Net"):
        found = place.answer(line.replace("engine.py:Net", model))["result"]
        expect((found["method"], found["parameters"]) == ("trace", 7850), found)
    expect("FITS" in place.run("gpuplan", *line.split()), "the text has no verdict")
    found = place.answer("estimate example:gpt2 --lora-rank 8 --training --gpu t4")["result"]
    expect(found["method"] == "trace" and found["parameters"] > GPT2_PARAMETERS, found)


def falls_back(place: Place) -> None:
    line = "estimate example:gpt2 --training --batch-size 32 --gpu t4"
    found = place.answer(line)
    got = [found["result"][key] for key in ("method", "parameters", "verdict")]
    expect(got == ["formula", GPT2_PARAMETERS, "no"], got)
    expect(any(each["severity"] == "warning" for each in found["notices"]), "a silent fallback")
    expect("DOES NOT FIT" in place.run("gpuplan", *line.split()), "the text has no verdict")
    refused = place.answer("estimate engine.py:Net --input-shape 784", status=3)
    expect(refused["error"]["code"] == "no-torch", refused)


def opens(place: Place) -> None:
    import termios

    master, slave = os.openpty()
    termios.tcsetwinsize(slave, (40, 120))
    env = place.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8", "COLUMNS": "120", "LINES": "40"}
    app = subprocess.Popen(
        [place.bin / "gpuplan"], cwd=place.work, env=env, stdin=slave, stdout=slave, stderr=slave
    )
    shown = bytearray()

    def until(condition: Callable[[], bool]) -> None:
        end = time.monotonic() + _FIRST_SCREEN_SECONDS
        while not condition():
            expect(time.monotonic() < end, shown.decode(errors="replace"))
            if select.select([master], [], [], 0.05)[0]:
                shown.extend(os.read(master, 1 << 16))

    try:
        until(lambda: all(word.encode() in shown for word in (*TABS, "GiB")))
        os.write(master, b"\x11")  # Ctrl+Q
        until(lambda: app.poll() is not None)
        expect(app.returncode == 0, shown.decode(errors="replace"))
    finally:
        app.kill()
        app.wait()
        os.close(slave)
        os.close(master)


def runs_headless(place: Place) -> None:
    place.pip("uninstall", "-y", "textual", "textual-autocomplete", "rich")
    tour = place.folder.parent / "clone/tests/touring.py"
    print(f"    {place.run('python', tour, place.folder / 'tour', '--real-benchmark').strip()}")
    line = "-m gpuplan_engine estimate example:gpt2 --gpu t4"
    found = json.loads(place.run("python", *line.split()))["result"]
    expect(found["parameters"] == GPT2_PARAMETERS, found)


def oldest(clone: Path) -> list[str]:
    project = tomllib.loads((clone / "pyproject.toml").read_text("utf-8"))["project"]
    floors = (line.partition(",")[0].split(">=") for line in project["dependencies"])
    return [f"{name}=={floor}{'.0' * ('.' not in floor)}.*" for name, floor in floors]


def check(case: str, clone: Path, wheel: Path) -> int:
    """How many of its checks fail."""
    source, _, extra = case.partition("+")
    extras = f"[{extra}]" if extra else ""
    address = clone.as_uri().replace("file://", "git+file://localhost")  # older pips need a host
    wanted = f"{wheel}{extras}" if source != "git" else f"gpuplan{extras} @ {address}"
    print(case, flush=True)
    with tempfile.TemporaryDirectory(dir=clone.parent) as folder:
        place, failures = Place(Path(folder)), 0
        pins = oldest(clone) if source == "oldest" else ["-c", str(clone / "constraints.txt")]
        place.pip("install", "--no-compile", *pins, wanted)
        for step in (is_its_own, traces if extra else falls_back, opens, runs_headless):
            try:
                step(place)
                print(f"  ok      {step.__name__}", flush=True)
            except Failed as why:
                print(f"  FAILED  {step.__name__}: {why}", flush=True)
                failures += 1
    return failures


@click.command(help=__doc__)
@click.argument("cases", nargs=-1, type=click.Choice(CASES))
def main(cases: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory(prefix="gpuplan-packages-") as scratch:
        clone, wheel = built(Path(scratch))
        failures = sum(check(case, clone, wheel) for case in cases or CASES)
    sys.exit(int(failures > 0))


if __name__ == "__main__":
    main()
