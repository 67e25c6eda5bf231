"""The commands, in the exe. Each check returns what it saw, or raises."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time

import contents
from scene import Scene, must, of_tests

GPT2 = 124_439_808
_SCRIPT = (
    "import torch\r\n\r\n# café 宽\r\nwith torch.cuda.amp.autocast():\r\n    pass\r\n".encode()
)


def start(scene: Scene) -> str:
    def seconds() -> float:
        began = time.perf_counter()
        must(contents.version().encode() in (said := scene.run("--version")), said)
        return time.perf_counter() - began

    return f"--version in {statistics.median(seconds() for _ in range(5)):.2f} s, median of 5"


def every_command_loads(scene: Scene) -> str:
    from gpuplan_engine.cli.table import SCHEMAS

    for name in SCHEMAS:
        must(b"Usage:" in (said := scene.run(name, "--help")), said)
    return f"--help of {len(SCHEMAS)} commands"


def doctor(scene: Scene) -> str:
    report = scene.ask("doctor", WINDIR=scene.top, PROGRAMFILES=scene.top)
    must(report["host"]["os"].startswith("Windows") and not report["gpus"], report)
    must(not report["stack"]["examined"], report["stack"])
    return f"{report['host']['os']}, no driver"


def doctor_with_a_driver(scene: Scene) -> str:
    report = scene.ask("doctor", **scene.with_gpu("wddm"))
    (gpu,) = report["gpus"]
    must((gpu["driver_model"], gpu["memory_total_bytes"]) == ("wddm", 16303 << 20), gpu)
    return f"{gpu['name']} (stand-in), {len(report['findings'])} findings"


def processes(scene: Scene) -> str:
    rows = scene.ask("processes", **scene.with_gpu("wddm"))["processes"]
    (ours,) = (row for row in rows if row["pid"] == os.getpid())
    must("check.py" in ours["command"] and ours["memory_bytes"] is None, ours)
    return f"{len(rows)} processes; under WDDM their memory is unknown, not 0"


def cuda_child(scene: Scene) -> str:
    copies = [shutil.copy(path, scene.exe.parent) for path in scene.standins.glob("*.dll")]
    try:
        report = scene.ask("doctor", "--probe", **scene.with_gpu("desktop"))
    finally:
        for copy in copies:
            os.remove(copy)
    must(report["probe"]["allocated_bytes"], report["probe"])
    return f"the probe took {report['probe']['allocated_bytes'] >> 20} MiB of the stand-in"


def estimate_without_torch(scene: Scene) -> str:
    report = scene.ask("estimate", "example:gpt2", "--training", "--gpu", "t4")
    must((report["method"], report["parameters"]) == ("formula", GPT2), report)
    notice = report["notices"]["formula"]
    must("--python" in notice and "pip" not in notice, notice)
    error = scene.ask("estimate", "example:gpt2", "--method", "trace", status=3)
    must(error["code"] == "no-torch", error)
    return "the closed form, labelled; --method trace exits with 3"


def plan(scene: Scene) -> str:
    options = scene.ask("plan", "example:gpt2", "--training")["options"]
    must(any(each["kind"] == "offer" and each["verdict"] == "fits" for each in options), options)
    return f"{len(options)} options"


def inspect(scene: Scene) -> str:
    files = of_tests("weight_files")
    for write, name in (files.write_safetensors, "a.safetensors"), (files.write_gguf, "a.gguf"):
        write(scene.work / name, {"w": (64, 32)})
        must((report := scene.ask("inspect", name))["parameters"] == 2048, report)
    return "safetensors and GGUF"


def workflow(scene: Scene) -> str:
    files, graphs = of_tests("weight_files"), of_tests("workflow_graphs")
    models = scene.top / "ComfyUI" / "models"
    files.write_safetensors(models / "checkpoints" / "sdxl.safetensors", files.checkpoint("sdxl"))
    (scene.work / "flow.json").write_text(json.dumps(graphs.as_ui(graphs.text_to_image())))
    report = scene.ask("estimate", "flow.json", "--models-dir", models, "--gpu", "rtx-4070")
    must(len(report["stages"]) == 3 and report["verdict"], report)
    return ", ".join(stage["kind"] for stage in report["stages"]) + f": {report['verdict']}"


def patch_and_rollback(scene: Scene) -> str:
    (script := scene.work / "train.py").write_bytes(_SCRIPT)
    prepared = scene.ask("agent", "optimize", script.name, "--prepare")
    run = prepared["run_id"]
    for test, status, state in ("exit 1", 1, "rolled-back"), ("type train.py", 0, "applied"):
        must(script.read_bytes() == _SCRIPT, script.read_bytes())
        scene.ask("agent", "approve", run, "--confirm", prepared["confirm_phrase"])
        applied = scene.ask("agent", "apply", run, "--test", test, status=status)
        must(applied["state"] == state, applied)
    wanted = _SCRIPT.replace(b"cuda.amp.autocast()", b'amp.autocast("cuda", dtype=torch.float16)')
    must(script.read_bytes() == wanted, script.read_bytes())
    scene.ask("agent", "rollback", run)
    must(script.read_bytes() == _SCRIPT, script.read_bytes())
    return "a failed test and `rollback` each restore every byte"


def history(scene: Scene) -> str:
    commands = "--run", "echo loss=2", "echo loss=1", "--metric", "loss", "--runs", "3"
    saved = scene.ask("compare", *commands, "--save")["history_id"]
    entries = scene.ask("history", "list")["entries"]
    must([entry["id"] for entry in entries] == [saved], entries)
    return "a comparison is saved and listed"


def starts_itself(scene: Scene) -> str:
    report = scene.ask("model", "safety-check")
    must(report["passed"], report)
    return f"the {len(report['checks'])} steps of `model safety-check`"


def six_tabs(scene: Scene) -> str:
    screens = json.loads(scene.run("--tour-tabs"))
    words = {
        "doctor": "driver",
        "monitor": "PID",
        "transfer": "PCIe",
        "estimate": "GiB",
        "plan": "$",
        "review": "PyTorch",
    }
    for name, word in words.items():
        must(word in screens[name].partition("\n")[2], screens[name])
    must(len(set(screens.values())) == len(words), screens)
    return ", ".join(screens)


def utf8_in_a_pipe(scene: Scene) -> str:
    of_tests("weight_files").write_safetensors(scene.work / "宽é.safetensors", {"w": (2, 2)})
    commands = {
        "宽é": ["inspect", "宽é.safetensors"],
        "✓": ["estimate", "example:gpt2", "--gpu", "t4", "--method", "formula"],
    }
    for sign, args in commands.items():
        installed = subprocess.run(
            [sys.executable, "-m", "gpuplan_tui", *args],
            cwd=scene.work,
            env=scene.environment({"PATH": os.environ["PATH"]}),
            input=b"",
            capture_output=True,
        )
        for said in (scene.run(*args), installed.stdout):
            must(sign in said.decode() and b"\r" not in said, said)
    return "from the exe, and from the package in a Python"


CHECKS = (
    start,
    every_command_loads,
    doctor,
    doctor_with_a_driver,
    processes,
    cuda_child,
    estimate_without_torch,
    plan,
    inspect,
    workflow,
    patch_and_rollback,
    history,
    starts_itself,
    six_tabs,
    utf8_in_a_pipe,
)
