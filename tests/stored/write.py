"""Adds a sample of each stored format, as the importable gpuplan writes it.

    python tests/stored/write.py NAME [WRITER...]

The samples go to tests/stored/NAME, which must be new. It needs Linux, gcc and torch. Everything
runs in a folder with a fixed name, on the rig and made-up servers, so no sample names a machine.
"""

import datetime
import json
import os
import platform
import shutil
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PLACE = Path("/tmp/gpuplan-sample")
PYTHON = PLACE / "venv/bin/python"
RATE = ("--metric", "steps_per_second", "--higher-is-better")
sys.path.insert(0, str(HERE.parent))


def answer(*args):
    from outcomes import command

    status, document = command(*args)
    assert status == 0, document
    return document


def machine():
    answer("transfer", "--quick")
    answer("save-card", "desk")


def profiles():
    from comfy_server import Comfy, prompt, vramsuite_profile
    from standins import profile_a_job

    with Comfy() as comfy:
        profile_a_job(comfy, answer)
    (PLACE / "theirs.json").write_text(json.dumps(vramsuite_profile()))
    answer("profile", "--import", str(PLACE / "theirs.json"))
    Path("workflow.json").write_text(json.dumps(prompt()))


def bundle():
    answer("bundle", "--card", "desk", "-o", "bundle.zip")


def prices():
    from standins import refreshing

    with refreshing() as args:
        answer(*args)
    template = answer("prices", "template")["result"]
    Path(template["user_file"]).write_text(template["csv"].replace("\n# ", "\n"))


def calibration():
    """Only a real GPU's runs are kept, so these made-up figures go straight to the store."""
    from gpuplan_engine.schema.verifying import VerifiedRun
    from gpuplan_engine.store import calibration

    assert not calibration.add_matrix_rates("Tesla T4", {"fp32": 4e12, "fp16": 2.5e13}, "2.6.0")
    run = VerifiedRun(
        card="T4",
        total_bytes=None,
        torch_version="2.6.0",
        measured_at=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        job="0123456789abcdef",
        architecture="GPT2LMHeadModel",
        predicted_allocated_bytes=3 << 30,
        predicted_reserved_bytes=4 << 30,
        reserved_bytes=5 << 30,
        context_bytes=400 << 20,
        predicted_seconds=0.5,
        seconds=0.6,
    )
    assert not calibration.add(run)


def runs():
    """One run that is applied, and a later one of another file that is only approved."""
    from standins import SCRIPT

    Path("pyproject.toml").write_text('[tool.gpuplan.review]\nignore = ["tf32-off"]\n')
    for script in ("train.py", "serve.py"):
        Path(script).write_bytes(SCRIPT)
        plan = answer("agent", "optimize", script, "--prepare")["result"]
        run_id, phrase = plan["run_id"], plan["confirm_phrase"]
        answer("agent", "approve", run_id, "--confirm", phrase, "--approved-by", "someone")
        if script == "train.py":
            timing = ("--benchmark", f"{PYTHON} train.py", *RATE, "--runs", "3")
            answer("agent", "apply", run_id, "--test", "true", *timing, "--save")


def history():
    import pytest

    import benchmarking
    from standins import NET, TORCH

    commands = [f"echo steps_per_second: {rate}" for rate in (5, 8)]
    compared = answer("compare", "--run", *commands, *RATE, "--runs", "6", "--save")
    Path("result.json").write_text(json.dumps(compared) + "\n")
    Path("net.py").write_text(NET)
    answer("estimate", "net.py:Net", "--input-shape", "8", "--verify", "--save")
    with pytest.MonkeyPatch.context() as patch:
        benchmarking.script(patch, kind="cpu")
        answer("benchmark", "--suite", "matmul", "--save")
        (PLACE / "torch.py").write_text(TORCH)
        patch.setenv("PYTHONPATH", str(PLACE))
        answer("demo", "cnn", "--runs", "3", "--save")
    answer("history", "export", "history.json", "--full")
    answer("history", "export", "history.csv")


def learning():
    from outcomes import made_up, planted, write_rows

    rows = write_rows(made_up(planted), PLACE / "rows.json")
    answer("model", "train", rows, "--save", "--name", "sample")
    answer("dataset", "collect", "--history", "--demos", "-o", "dataset.json")


def traces():
    """A trace lists all that its Python read. What lies outside the sample is taken out."""
    import msgspec

    from gpuplan_engine.estimate.scaling.family import Sample
    from gpuplan_engine.store.blobs import Blobs

    blobs = Blobs(PLACE / "home/cache/traces")
    for name, data in list(blobs.read("", 100)):
        sample = msgspec.msgpack.decode(data, type=Sample)
        own = {key: value for key, value in sample.rests_on.items() if f"{PLACE}/" in key}
        blobs.write(name, msgspec.msgpack.encode(msgspec.structs.replace(sample, rests_on=own)))


def settings():
    answer("settings", "set", "gpu", "rtx-4090")
    answer("settings", "set", "ascii", "true")
    answer("settings", "set", "models_dirs", ".")


def state():
    from gpuplan_engine.schema.app_state import ChosenDevice, StoredJob
    from gpuplan_engine.store import app_state

    job = StoredJob(kind="model", names=("example:bert-base",), settings={"batch_size": 24})
    chosen = {"tab": "plan", "theme": "nord", "gpu": "L4", "device": ChosenDevice(index=0)}
    assert not app_state.update(chosen | {"job": job, "plan": {"steps": "1000"}})


WRITERS = (machine, profiles, bundle, prices, calibration, runs, history, learning, traces)
WRITERS += (settings, state)


def disguise_the_host():
    from msgspec.structs import replace

    from gpuplan_engine.doctor import host

    real = host.read_host
    made_up = {"os": "A Linux", "kernel": "6.1.0", "cpu": "A processor", "container": None}
    host.read_host = lambda *args: replace(real(*args), **made_up, memory_total_bytes=64 << 30)
    platform.platform = lambda: "Linux-6.1.0-x86_64"


def collect(target):
    """Locks hold nothing, and a .gitignore of everything would keep a run out of git."""
    spare = shutil.ignore_patterns("*.lock", "locks", ".gitignore", "__pycache__", "*.log")
    for name in ("home", "project"):
        if os.listdir(PLACE / name):
            shutil.copytree(PLACE / name, target / name, ignore=spare)


def main(name, *wanted):
    if (target := HERE / name).exists():
        sys.exit(f"{target} exists. Samples are never replaced: choose a new name.")
    if Path(sys.executable) != PYTHON:  # again, through a link that says nothing of this machine
        import subprocess

        from rigging import rig

        (PLACE / "project").mkdir(parents=True)
        try:
            PYTHON.parents[1].symlink_to(sys.prefix)
            with rig("desktop", "pcie_gen = 4") as made:
                env = made.env | {"GPUPLAN_HOME": str(PLACE / "home"), "no_proxy": "*"}
                env.pop("VIRTUAL_ENV", None)
                return subprocess.call([PYTHON, __file__, name, *wanted], env=env)
        finally:
            shutil.rmtree(PLACE)
    os.chdir(PLACE / "project")
    disguise_the_host()
    for writer in WRITERS:
        if not wanted or writer.__name__ in wanted:
            writer()
    collect(target)
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
