"""The exe with an outside Python: each way of finding one, and real traces in it."""

import json
import shutil
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import psutil
from command_checks import GPT2
from scene import SECONDS, WIDTH, Scene, must

assert sys.platform == "win32"

import winreg  # noqa: E402

_NET = """\
import ctypes, os, torch
from engine import WIDTH

print("\\u2713 \\u5bbd")
assert not [name for name in os.environ if name.startswith("_PYI_")], "_PYI_ was inherited"
folder = ctypes.create_unicode_buffer(999)
ctypes.WinDLL("kernel32").GetDllDirectoryW(999, folder)
assert not folder.value, "the DLL directory was inherited"

def build():
    return torch.nn.Linear(8, WIDTH)
"""
_TRAINING = """\
import torch
from engine import WIDTH

model = torch.nn.Linear(8, WIDTH).cuda()
optimizer = torch.optim.Adam(model.parameters())
for step in range(100):
    model(torch.ones(4, 8, device="cuda")).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    open("log.txt", "w").write("written")
"""
_HANGING = """\
import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(900)"])
with open("pids.part", "w") as file:
    print(os.getpid(), child.pid, file=file)
os.replace("pids.part", "pids")
time.sleep(900)
"""


def _traced(scene: Scene, python: Path, how: str, *args: object, **variables: Any) -> Any:
    (scene.work / "net.py").write_text(_NET)
    model = "net.py:build", "--input-shape", "8", "--fresh"
    report = scene.ask("estimate", *model, *args, **variables)
    must((report["method"], report["parameters"]) == ("trace", 9 * WIDTH), report)
    said = report["notices"]["outside-python"]
    must(str(python).lower() in said.lower() and how in said, said)
    return report


def _chosen(scene: Scene, **variables: Any) -> None:
    """The doctor examines the Python that a trace would run, and takes far less time."""
    stack = scene.ask("doctor", **variables)["stack"]
    must(stack["origin"] == "found" and Path(stack["python"]) == scene.torch, stack)
    must(stack["torch"], stack)


def _embed(scene: Scene, folder: Path) -> Path:
    """A Python whose ._pth file shuts out PYTHONPATH and the script's folder, as ComfyUI's does."""
    question = "import json, sys; print(json.dumps([sys.base_prefix, sys.path[1:]]))"
    base, path = json.loads(subprocess.check_output([scene.torch, "-c", question], input=b""))
    (folder / "Lib" / "site-packages" / "torch").mkdir(parents=True)  # the real one is on `path`
    for pattern in ("python.exe", "*.dll", "Library/bin/*.dll"):
        for file in Path(base).glob(pattern):
            shutil.copy(file, folder)
    library = max(folder.glob("python3?*.dll"))
    library.with_suffix("._pth").write_text("\n".join([*path, ".", "import site"]), "utf-8")
    return folder / "python.exe"


def named_python(scene: Scene) -> str:
    job = "estimate", "example:gpt2", "--training", "--gpu", "t4"
    report, formula = scene.ask(*job, "--python", scene.torch), scene.ask(*job)
    must((report["method"], report["parameters"]) == ("trace", GPT2), report)
    total = report["total_bytes"]
    must(formula["total_low_bytes"] <= total <= formula["total_high_bytes"], (total, formula))
    return f"GPT-2 traced by torch {report['versions']['torch']}: {total:,} bytes"


def active_environment(scene: Scene) -> str:
    _traced(scene, scene.torch, "active", VIRTUAL_ENV=scene.torch.parents[1])
    return "a model that imports engine.py; no _PYI_ variable or DLL directory reaches it"


def python_on_path(scene: Scene) -> str:
    _chosen(scene, PATH=f"{Path(sys.base_prefix)};{scene.torch.parent}")
    must(b"found on" in (said := scene.run("doctor", "--details", PATH=scene.torch.parent)), said)
    return "the first that has torch"


def py_launcher(scene: Scene) -> str:
    company = r"Software\Python\GpuplanCheck"
    keys = [company, rf"{company}\3.11", rf"{company}\3.11\InstallPath"]
    with winreg.CreateKey(winreg.HKEY_CURRENT_USER, keys[-1]) as key:
        winreg.SetValueEx(key, "ExecutablePath", 0, winreg.REG_SZ, str(scene.torch))
    try:
        _chosen(scene)
    finally:
        for name in reversed(keys):
            winreg.DeleteKey(winreg.HKEY_CURRENT_USER, name)
    return "through the registry that the launcher reads"


def comfyui_desktop(scene: Scene) -> str:
    base, settings = scene.top / "Desktop base", scene.top / "desktop" / "ComfyUI"
    python = _embed(scene, base / ".venv")
    settings.mkdir(parents=True)
    (settings / "config.json").write_text(json.dumps({"basePath": str(base)}))
    stack = scene.ask("doctor", APPDATA=settings.parent)["stack"]
    must(Path(stack["python"]) == python and stack["torch"], stack)
    return "the .venv that its config.json names"


def comfyui_portable(scene: Scene) -> str:
    portable = scene.exe.parents[1]
    python = _embed(scene, portable / "python_embeded")
    (portable / "ComfyUI").mkdir()
    (main := portable / "ComfyUI" / "main.py").touch()
    try:
        _traced(scene, python, "ComfyUI's embedded")
    finally:
        main.unlink()
    return "traced in python_embeded, with its ._pth file"


def python_in_the_working_folder(scene: Scene) -> str:
    python = _embed(scene, scene.work / ".venv")
    (python.parent / "sitecustomize.py").write_text("open('ran', 'w').close()")
    try:
        report = scene.ask("estimate", "example:gpt2", PATH=".venv;.")
        must(f'--python "{python}"' in report["notices"]["formula"], report["notices"])
        must(not (scene.work / "ran").exists(), "it was run unasked")
        stack = scene.ask("doctor", "--python", ".")["stack"]
        must(Path(stack["python"]) == python and (scene.work / "ran").exists(), stack)
    finally:
        shutil.rmtree(python.parent)
    return "offered, and run only when named"


def dry_run(scene: Scene) -> str:
    (scene.work / "loop.py").write_text(_TRAINING)
    report = scene.ask("dry-run", "loop.py", "--gpu", "t4", "--python", scene.torch)
    must("outside-python" in report["notices"], report["notices"])
    must(not (scene.work / "log.txt").exists(), "the script wrote its file")
    return "a training script, whose writes are held back"


def no_process_is_left(scene: Scene) -> str:
    (scene.work / "hang.py").write_text(_HANGING)
    args = "estimate", "hang.py:Net", "--input-shape", "8", "--python", scene.torch
    pids, deadline, nothing = scene.work / "pids", time.monotonic() + SECONDS, subprocess.DEVNULL
    with subprocess.Popen(
        [scene.exe, *args],
        cwd=scene.work,
        env=scene.environment({}),
        stdout=nothing,
        stderr=nothing,
    ) as exe:
        while not pids.exists() and exe.poll() is None and time.monotonic() < deadline:
            time.sleep(0.1)
        try:
            started = [psutil.Process(int(pid)) for pid in pids.read_text().split()]
        finally:
            exe.kill()
    left = psutil.wait_procs(started, 30)[1]
    for process in left:
        process.kill()
    must(not left, left)
    return "killing the exe ends its worker and the worker's child"


CHECKS = (
    named_python,
    active_environment,
    python_on_path,
    py_launcher,
    comfyui_desktop,
    comfyui_portable,
    python_in_the_working_folder,
    dry_run,
    no_process_is_left,
)
