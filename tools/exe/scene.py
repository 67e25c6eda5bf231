"""Where the exe is checked: unpacked into an awkward path, beside a project with an engine.py."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contents import ROOT

SECONDS = 600
WIDTH = 48
# Importing it from the exe would be a fault. A traced model must get this one.
_ENGINE = f"""\
import sys
assert not getattr(sys, "frozen", False), "the exe imported the user's engine.py"
WIDTH = {WIDTH}
"""
_OWN = ("PYTHON", "VIRTUAL_ENV", "CONDA", "GPUPLAN_", "HF_", "WINEPATH")


class Failed(Exception):
    pass


def must(holds: object, seen: object) -> None:
    if not holds:
        raise Failed(str(seen))


@dataclass(frozen=True)
class Scene:
    """`torch` is a Python that has torch and transformers. `standins` holds the two DLLs."""

    top: Path
    torch: Path
    standins: Path

    @property
    def exe(self) -> Path:
        return self.top / "Program Filés 宽" / "gpuplan" / "gpuplan.exe"

    @property
    def work(self) -> Path:
        return self.top / "my projéct"

    def set_up(self, archive: Path) -> None:
        shutil.unpack_archive(archive, self.exe.parents[1])
        self.work.mkdir()
        (self.work / "engine.py").write_text(_ENGINE)
        (self.work / "pyproject.toml").touch()

    def environment(self, variables: Mapping[str, object]) -> dict[str, str]:
        """As on a machine with no Python and no network."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith(_OWN)}
        return kept | {
            "PATH": str(Path(os.environ["SYSTEMROOT"], "System32")),
            "APPDATA": str(self.top / "roaming"),
            "GPUPLAN_HOME": str(self.top / "home"),
            "HF_HOME": str(self.top / "hf"),
            "HF_HUB_OFFLINE": "1",
            "HF_HUB_DISABLE_SYMLINKS": "1",  # Wine only pretends to make them
            **{name: str(value) for name, value in variables.items()},
        }

    def run(self, *args: object, status: int = 0, **variables: object) -> bytes:
        """Its stdout, through a pipe."""
        done = subprocess.run(
            [self.exe, *map(str, args)],
            cwd=self.work,
            env=self.environment(variables),
            input=b"",
            capture_output=True,
            timeout=SECONDS,
        )
        said = (done.stderr + done.stdout).decode(errors="replace")[-1500:]
        must(done.returncode == status, f"{args[:2]} exited with {done.returncode}: {said}")
        return done.stdout

    def ask(self, *args: object, status: int = 0, **variables: object) -> Any:
        """The result or the error, with the notices' messages by code."""
        answer = json.loads(self.run(*args, "--json", status=status, **variables))
        notices = {notice["code"]: notice["message"] for notice in answer.get("notices", ())}
        return answer.get("result", answer.get("error")) | {"notices": notices}

    def with_gpu(self, scenario: str) -> dict[str, Any]:
        """Variables that make NVML and CUDA the stand-ins. Both DLLs stay inside the scene."""
        system = self.top / "windows" / "System32"
        system.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.standins / "nvml.dll", system)
        return {
            "WINDIR": system.parent,
            "FAKE_NVML_SCENARIO": ROOT / "tests" / "rig" / "scenarios" / f"{scenario}.txt",
            "FAKE_NVML_PIDS": os.getpid(),
        }


def of_tests(name: str) -> Any:
    """One of the suite's builders of sample files."""
    sys.path.append(str(ROOT / "tests"))
    return __import__(name)
