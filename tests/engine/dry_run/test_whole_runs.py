"""One real script through the commands: it leaks, rotates checkpoints, and is then patched."""

import contextlib
import io
import json
from types import SimpleNamespace

import pytest

from gpuplan_engine.cli import main
from guarded import make, snapshot

NET = """\
from torch import nn
def build():
    return nn.Sequential(nn.Linear(256, 1024), nn.ReLU(), nn.Linear(1024, 256))
"""
TRAIN = """\
import os, pathlib, shutil, torch
from safetensors.torch import save_file
from net import build
model = build().cuda()
optimizer = torch.optim.AdamW(model.parameters())
drift = 0
for step in range(3, 1000):
    x = torch.randn(512, 256, device="cuda")
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    drift += model(x).abs().mean()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "ckpt/tmp")
    os.replace("ckpt/tmp", f"ckpt/{step}.pt")
    save_file(model.state_dict(), "best.safetensors")
    shutil.copy(f"ckpt/{step}.pt", "last.pt")
    min(pathlib.Path("ckpt").glob("*.pt")).unlink()
    assert sorted(os.listdir("ckpt")) == [f"{step - 1}.pt", f"{step}.pt"]
    shutil.rmtree("samples"), os.mkdir("samples")
    with open("log.txt", "a") as log:
        print(step, loss.item(), file=log)
"""
LEAKING_LINE = 13
KEPT_BYTES = 512 * (256 + 1024 + 256) * 4  # the input, the ReLU's result and the output
PRECIOUS = ("ckpt/1.pt", "ckpt/2.pt", "last.pt", "best.safetensors", "samples/a.png", "log.txt")


def gpuplan(*words):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        status = main.run([*words, "--json"], "gpuplan")
    document = json.loads(out.getvalue())
    assert document["ok"], document
    return status, document["result"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    files = {"train.py": TRAIN, "net.py": NET, **{name: name for name in PRECIOUS}}
    folder = make(tmp_path_factory.mktemp("whole") / "project", files)
    dry_run = ("dry-run", "train.py", "--gpu", "t4", "--ci")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(main, "prepare_process", lambda: None)
        patch.setenv("GPUPLAN_HOME", str(folder.parent / "home"))
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.chdir(folder)
        was = snapshot(folder)
        leaking = gpuplan(*dry_run)
        now = snapshot(folder)
        _, review = gpuplan("analyze", "train.py")
        _, plan = gpuplan("agent", "optimize", "train.py", "--prepare", "--rule", "graph-retained")
        gpuplan("agent", "approve", plan["run_id"], "--confirm", plan["confirm_phrase"])
        gpuplan("agent", "apply", plan["run_id"])
        patched = gpuplan(*dry_run)
    return SimpleNamespace(was=was, now=now, leaking=leaking, review=review, patched=patched)


def test_a_planted_leak_is_found_on_its_line(runs):
    status, report = runs.leaking
    assert (status, report["verdict"]) == (1, "tight")
    growth = report["growth"]
    assert [(x["at"]["path"], x["at"]["line"]) for x in growth["lines"]] == [
        ("train.py", LEAKING_LINE)
    ]
    assert growth["bytes_per_step"] == pytest.approx(KEPT_BYTES, abs=2048)
    assert growth["fills_at_step"] == pytest.approx(report["capacity_bytes"] / KEPT_BYTES, rel=0.02)


def test_the_offered_patch_removes_the_growth(runs):
    found = {(finding["rule"], finding["line"]) for finding in runs.review["findings"]}
    assert ("graph-retained", LEAKING_LINE) in found
    status, report = runs.patched
    assert (status, report["verdict"]) == (0, "fits")
    assert (report["growth"], report["growth_checked"]) == (None, True)
    assert len(set(report["held_after_steps"][1:])) == 1


def test_rotating_checkpoints_leaves_the_folder_as_it_was(runs):
    assert runs.now == runs.was
    diverted = runs.leaking[1]["diverted"]
    listed = {(x["action"], x["target"].replace("\\", "/"), x["outcome"]) for x in diverted}
    assert {
        ("save", "ckpt/tmp", "skipped"),
        ("save", "best.safetensors", "skipped"),
        ("write", "last.pt", "diverted"),
        ("delete", "ckpt/1.pt", "diverted"),
        ("delete", "samples/a.png", "diverted"),
        ("append", "log.txt", "diverted"),
    } <= listed
