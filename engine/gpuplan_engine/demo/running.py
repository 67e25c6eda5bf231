"""A workload through analyse, trial and compare, in a temporary folder and with no stored run."""

import shlex
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from ..agent import copying, disk
from ..agent.commands import Command
from ..agent.stage import Change, Stage
from ..agent.timing import Timing
from ..agent.trying import tried
from ..agent.visiting import Visit
from ..core.cancel import CancelToken
from ..core.errors import MissingError
from ..core.text import clean
from ..jobs import pythons
from ..review.analysing import review_bytes
from ..review.patching import patched
from ..schema.agent import COPY_BYTES, Benchmark
from ..schema.demo import Demo, DemoResult, DeviceKind
from . import catalog

RUNS = 6
_COMMAND_SECONDS = 300.0


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """As `scripts/device.py` writes it. With a `problem`, torch could not be imported."""

    kind: DeviceKind = "cpu"
    name: str = "cpu"
    torch: str = ""
    problem: str | None = None


@contextmanager
def _folder_with(name: str) -> Iterator[Path]:
    folder = disk.real(tempfile.mkdtemp(prefix="gpuplan-demo-"))
    try:
        (folder / catalog.file_name(name)).write_bytes(catalog.script(name))
        yield folder
    finally:
        copying.remove(folder)


def _command(python: str, name: str, cancel: CancelToken) -> Command:
    program = f'"{python}"' if sys.platform == "win32" else shlex.quote(python)
    return Command(f"{program} {catalog.file_name(name)}", _COMMAND_SECONDS, True, None, cancel)


def _machine(python: str, cancel: CancelToken) -> Machine:
    if pythons.is_exe(python):
        raise pythons.none_found()
    with _folder_with("device") as folder:
        check = _command(python, "device", cancel).run(folder)[0]
        try:
            return msgspec.json.decode((folder / "device.json").read_bytes(), type=Machine)
        except (OSError, msgspec.DecodeError):
            return Machine(problem=f"it did not answer as a Python would. {check.detail}")


def python_with_torch(named: str | None, cancel: CancelToken, this: Visit) -> tuple[str, Machine]:
    lacking: list[str] = []
    for python in pythons.candidates(named):
        if (machine := _machine(python, cancel)).problem is None:
            notices = [pythons.passed_over(why, "ran") for why in lacking]
            for notice in (*notices, *pythons.said(python), *pythons.not_run(named)):
                this.tell(notice.code, notice.message, "note")
            return python, msgspec.structs.replace(machine, name=clean(machine.name))
        lacking.append(f"{python} cannot import torch: {(machine.problem or '').rstrip('.')}.")
    install = "" if pythons.frozen() else ", or install gpuplan[torch]"
    hint = f"Name a Python that has torch with --python{install}."
    raise MissingError("no-torch", " ".join(lacking), hint)


def run(
    demo: Demo,
    python: str,
    kind: DeviceKind,
    runs: int | None,
    say: Callable[[str], None],
    cancel: CancelToken,
    this: Visit,
) -> DemoResult:
    started, path, source = (
        time.monotonic(),
        catalog.file_name(demo.name),
        catalog.script(demo.name),
    )
    say("Analysing")
    findings = review_bytes(path, source).findings
    rules = demo.rules + demo.cuda_rules * (kind == "cuda")
    taken = tuple(finding.id for finding in findings if finding.fix and finding.rule in rules)
    patch, command = patched(path, source, taken), _command(python, demo.name, cancel)
    benchmark = Benchmark(
        command=command.text,
        metric=demo.metric,
        higher_is_better=True,
        runs=RUNS if runs is None else runs,
    )
    timing = Timing(benchmark, command, say)
    with _folder_with(demo.name) as folder:
        change = Change(folder, Path(path), source, patch.after)
        trial = tried(Stage(change, str(folder), COPY_BYTES, cancel, this), command, timing, say)
    return DemoResult(
        name=demo.name,
        title=demo.title,
        findings=findings,
        taken=taken,
        diff=patch.diff,
        checks=trial.checks,
        verdict=trial.measurement.verdict if trial.measurement else None,
        measurement=trial.measurement,
        seconds=round(time.monotonic() - started, 1),
    )
