"""Small models, and ways to run them, that several test modules share."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import psutil

from gpuplan_engine.api import EstimateRequest, InputError
from gpuplan_engine.catalog.gpus import find_gpu
from gpuplan_engine.estimate.cases import trace_job
from gpuplan_engine.estimate.checking import checked
from gpuplan_engine.estimate.reporting import build_report
from gpuplan_engine.schema.trace import Phase, Source, Trace, TracedModule
from gpuplan_engine.sources.models import locate

MIB = 1 << 20
HOSTILE = "[/b]x[i]\x1b[31m宽\udcff\\"
LLAMA = {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 4096,
}
LLAMA_LINEAR = 2 * (2 * 256 * 256 + 2 * 128 * 256 + 3 * 256 * 512)
LLAMA_PARAMETERS = LLAMA_LINEAR + 2 * 1000 * 256 + 5 * 256


def write_config(config=LLAMA, name="config.json"):
    Path(name).write_text(json.dumps(config))
    return name


def write_model(body, prelude=""):
    """A file whose `Net.forward` runs `body`, which is always its line 7."""
    Path("net.py").write_text(
        f"import os, sys, time, torch; {prelude}\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self, width=8):\n"
        "        super().__init__()\n"
        "        self.layer = torch.nn.Linear(8, width)\n"
        "    def forward(self, x):\n"
        f"        {body}\n"
        "        return self.layer(x)\n"
    )
    return "net.py:Net"


def trace(model, **settings):
    """Trace in this process, which is quicker than a worker for a live module or a config dict."""
    from gpuplan_engine.worker.service import answer

    request, _ = checked(
        EstimateRequest(model="config" if isinstance(model, dict) else model, **settings)
    )
    gpu = find_gpu(request.gpu) if request.gpu else None
    source = (
        Source(kind="transformers", config=model)
        if isinstance(model, dict)
        else locate(model, None)
    )
    search_path = list(sys.path)
    job = json.loads(json.dumps(msgspec.to_builtins(trace_job(request, source, gpu))))
    reply = answer(job, lambda _: None)
    sys.path[:] = search_path
    if "error" in reply:
        error = InputError(*(reply["error"][key] for key in ("code", "message", "hint")))
        error.add_note(reply["error"]["traceback"])
        raise error
    return msgspec.convert(reply["result"], Trace)


def report(model, **settings):
    gpu = find_gpu(settings["gpu"]) if "gpu" in settings else None
    return build_report(EstimateRequest(model="m", **settings), trace(model, **settings), gpu, [])


class Counter:
    """A progress callback that counts finished traces."""

    def __init__(self):
        self.traces = 0

    def __call__(self, progress):
        self.traces += progress.stage.lower().endswith("finishing the trace")


def sizes(recorded, operator):
    made = zip(recorded.sizes, recorded.makers, strict=True)
    return [size for size, maker in made if recorded.operators[maker] == operator]


def codes(result):
    return [notice.code for notice in result.notices]


def handmade(events, megabytes, **fields):
    """A one-pass trace of a model with no submodules."""
    count = len(megabytes)
    return Trace(
        **{
            "format": 1,
            "events": events,
            "phases": [
                Phase(name="load", step=0, start=0),
                Phase(name="forward", step=1, start=0),
                Phase(name="end", step=1, start=len(events)),
            ],
            "sizes": [size * MIB for size in megabytes],
            "kinds": ["activations"] * count,
            "owners": [0] * count,
            "makers": [0] * count,
            "operators": ["mm"],
            "skipped_tokens": 0,
            "modules": [
                TracedModule(name="", type="Net", parent=None, parameters=0, trainable_parameters=0)
            ],
            "architecture": "Net",
            "task": "features",
            "dtype": "fp32",
            "seq_len": None,
            "input_shapes": [],
            "assumptions": [],
            "notices": [],
            "unchecked": [],
            "guessed_lines": [],
            "versions": {},
        }
        | fields
    )


def run(*args, module="gpuplan_engine", env=None):
    command = [sys.executable, "-m", module, *args]
    return subprocess.run(
        command, capture_output=True, encoding="utf-8", env=os.environ | (env or {}), timeout=300
    )


def run_json(*args, **options):
    done = run(*args, **options)
    return done.returncode, json.loads(done.stdout)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def written_pids():
    """What a model wrote with WRITE_PID."""
    path = Path("pids")
    return [int(pid) for pid in path.read_text().split()] if path.exists() else []


WRITE_PID = "open('pids', 'a').write(f'{os.getpid()} ')"
