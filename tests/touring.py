"""Runs every command once, with nothing but the engine, and records what each prints.

    python tests/touring.py FOLDER [--real-benchmark]

FOLDER must not exist. It gets the stored samples to work on, and tour.json at the end. Importing a
front end fails here, as it would where Textual and Rich are not installed.
"""

import contextlib
import importlib.abc
import importlib.util
import io
import json
import os
import shutil
import sys
import types
from pathlib import Path
from unittest import mock

STORED = Path(__file__).resolve().parent / "stored"
OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total "
    "capacity of 14.74 GiB of which 1.06 GiB is free. Including non-PyTorch memory, this process "
    "has 13.68 GiB memory in use. Of the allocated memory 12.50 GiB is allocated by PyTorch, and "
    "1.05 GiB is reserved by PyTorch but unallocated."
)
TRAINING = """\
import torch
from engine import Net

model = Net().cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(100):
    model(torch.randn(2, 8, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


class _NoFrontEnd(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name in ("rich", "textual", "textual_autocomplete", "gpuplan_tui"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class Tour:
    """A stop has the `title` of the result that is due, or None where an error is."""

    def __init__(self):
        self.stops = []

    def __call__(self, title, line, *more, status=0, torch=False):
        from gpuplan_engine.cli.main import run

        if torch and not importlib.util.find_spec("torch"):
            title, status = None, 3
        args = [*line.split(), *more]
        with contextlib.redirect_stdout(io.StringIO()) as out:
            got = run(args, "python -m gpuplan_engine")
        lines = out.getvalue().splitlines()
        self.stops.append({"args": args, "title": title, "due": status, "got": got, "lines": lines})
        return json.loads(lines[-1]).get("result", {})


@contextlib.contextmanager
def _no_real_torch():
    """Importing torch takes seconds, which a command that only looks at it can do without."""
    from standins import TORCH

    Path("../lib").mkdir(exist_ok=True)
    Path("../lib/torch.py").write_text(TORCH)
    with mock.patch.dict(os.environ, PYTHONPATH=os.path.abspath("../lib")):
        yield


def _estimates(go):
    from standins import NET

    Path("engine.py").write_text(NET)
    Path("loop.py").write_text(TRAINING)
    gpt2, one = "example:gpt2 --method formula --seq-len 128", "estimate MODEL"
    go(one, "estimate engine.py:Net --input-shape 8 --training --gpu t4", torch=True)
    go(one, f"estimate {gpt2}")
    go(one, f"estimate {gpt2} --gpu t4 --budget 1MB", status=1)
    go(one, f"predict {gpt2} --gpu t4 --sweep --advice --batch-size 512")
    go(one, f"lora {gpt2} --gpu desk")
    go(one, f"predict {gpt2} --gpu l4 --gpus 2 --strategy ddp")
    go(None, "estimate example:gpt2 --gpu no-such-card", status=2)
    go("dry-run", "dry-run loop.py --gpu t4", torch=True)
    go("plan", f"plan {gpt2} --training --steps 1000 --provider oci --export csv")
    go("plan", f"plan {gpt2} --gpu t4 --launch skypilot")
    go("kv-cache", "kv-cache example:llama-3.1-8b --gpu l4 --engine vllm --sweep")
    go("explain-oom", "explain-oom", OOM)
    go("list-gpus", "list-gpus")
    go("estimate --clear-calibration", "estimate --clear-calibration")


def _files(go):
    from comfy_server import Comfy, vramsuite_profile
    from standins import profile_a_job
    from weight_files import checkpoint, write_safetensors

    Path("models/checkpoints/sdxl").mkdir(parents=True)
    write_safetensors(weights := "models/checkpoints/sdxl/base.safetensors", checkpoint("sdxl"))
    go("inspect", f"inspect {weights} --tensors")
    go("estimate FILES, --workflow", f"estimate {weights} --gpu t4")
    staged = "estimate --workflow workflow.json --models-dir models --gpu"
    go("estimate FILES, --workflow", f"{staged} rtx-4090")
    go("analyze-workflow", "analyze-workflow workflow.json --models-dir models")
    os.unlink(weights)  # it is large where a file cannot have holes
    with Comfy() as comfy:
        profile_a_job(comfy, lambda *args: go("profile", *args))
    Path("theirs.json").write_text(json.dumps(vramsuite_profile()))
    go("profile --import", "profile --import theirs.json")
    go("profile --list", "profile --list")


def _machine(go):
    from standins import refreshing

    with refreshing() as args:
        go("prices refresh", *args)
    go("prices", "prices")
    go("prices", "prices list")
    go("prices template", "prices template")
    go("doctor", "--demo doctor --probe --compute-check")
    go("doctor", "--demo info")
    go("processes", "--demo processes --format csv")
    go("processes", "--demo processes --watch 0.1 --interval 0.05")
    go("transfer", "--demo transfer --quick")
    with _no_real_torch():
        go("doctor", "doctor --save here.json")
        go("save-card", "save-card mine")
    go("validate", "validate desk")
    Path("bad.json").write_text('{"schema": "gpuplan.card/1"}')
    go("validate", "validate bad.json", status=1)
    go("compare CARDS", "compare desk here.json")
    go("bundle", "bundle --card desk -o new.zip")


def _patches(go):
    from standins import SCRIPT

    Path("new.py").write_bytes(SCRIPT)
    go("analyze", "analyze new.py loop.py --ci --details", status=1)
    go("analyze --list-rules", "analyze --list-rules")
    go("agent optimize, with nothing stored", "agent optimize new.py")
    one, python = "agent, on one run", f'"{sys.executable}" -S new.py'
    timed = ("--benchmark", python, "--metric", "steps_per_second", "--runs", "3")
    run = go(one, "agent optimize new.py --prepare --policy manual-review")
    name = run["run_id"]
    go(one, f"agent show-plan {name}")
    go(one, f"agent trial {name} --test", python, *timed)
    go(None, f"agent apply {name}", status=2)
    go(one, f"agent approve {name} --confirm", run["confirm_phrase"])
    go(one, f"agent apply {name} --test", python, *timed)
    for word in ("accept", "save", "status", "export", "rollback"):
        go(one, f"agent {word} {name}")
    run = go(one, "agent optimize new.py --prepare")
    go(one, f"agent approve {run['run_id']} --confirm", run["confirm_phrase"])
    go(one, f"agent apply {run['run_id']} --test", "exit 1", status=1)
    go(one, f"agent reject {go(one, 'agent optimize new.py --prepare')['run_id']}")
    go("agent list", "agent list")


def _evidence(go, real_benchmark):
    from outcomes import made_up, planted, write_rows

    if not real_benchmark:
        import benchmarking

        benchmarking.script(types.SimpleNamespace(setattr=setattr), kind="cpu")
    go("benchmark", "benchmark --quick --recommend --suite matmul --save", torch=real_benchmark)
    go("demo", "demo")
    with _no_real_torch():
        go("demo NAME", "demo cnn --runs 3")
    go("compare RESULTS, --run", "compare result.json result.json")
    go("compare RESULTS, --run", "compare --runs 3 --run", "exit 0", "exit 0")
    go("history", "history")
    go("history", "history list")
    go("history show", "history show 1")
    go("history compare", "history compare 1 2")
    go("history export", "history export")
    go("history export", "history export new.csv")
    go("dataset", "dataset")
    rows = write_rows(made_up(planted, workloads=20, seed=1))
    go("dataset", "dataset collect --history -o new.json")
    go("dataset", f"dataset summary {rows}")
    go("dataset", f"dataset split {rows} -o halves")
    go("model evaluate, train", f"model evaluate {rows}")
    go("model evaluate, train", f"model train {rows} --save --name new")
    for line in ("model", "model list", "model delete new"):
        go("model list, delete", line)
    go("model show", "model show sample")
    for line in ("validate sample", f"check sample {rows}", "safety-check"):
        go("model validate, check, safety-check", f"model {line}")
    go("model predict", "model predict sample loop.py")
    go("history delete", "history delete 1")


def _rest(go):
    for line in ("settings set gpu t4", "settings", "settings unset gpu"):
        go("settings", line)
    go("completion", "completion bash")
    go(None, "no-such-command", status=2)
    with mock.patch("gpuplan_engine.api.list_gpus", side_effect=KeyboardInterrupt):
        go(None, "list-gpus", status=130)
    with _no_real_torch():
        Path("../lib/torch.py").write_text("raise ModuleNotFoundError('torch', name='torch')")
        go(None, "demo cnn", status=3)


def main(folder, *flags):
    sys.meta_path.insert(0, _NoFrontEnd())
    folder = Path(shutil.copytree(STORED / "0.1.0", folder)).resolve()
    shutil.rmtree(folder / "home/data/agent/projects")
    os.environ.update(GPUPLAN_HOME=str(folder / "home"), HF_HUB_OFFLINE="1", no_proxy="*")
    os.chdir(folder / "project")
    go = Tour()
    try:
        for part in (_estimates, _files, _machine, _patches):
            part(go)
        _evidence(go, "--real-benchmark" in flags)
        _rest(go)
    finally:
        (folder / "tour.json").write_text(json.dumps(go.stops))
    wrong = [stop for stop in go.stops if stop["got"] != stop["due"]]
    for stop in wrong:
        print(f"{stop['args']} exits {stop['got']}, not {stop['due']}: {stop['lines'][-1][:600]}")
    print(f"{len(go.stops) - len(wrong)} of {len(go.stops)} command lines exit as they should.")
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
