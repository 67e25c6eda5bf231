"""Each view's copied command, when run, prints the report that the view saves."""

import io
import json
import shlex
from pathlib import Path

import pytest
from msgspec.structs import replace
from textual import events

from gpuplan_engine.bench import simulated
from gpuplan_engine.cli.main import run
from gpuplan_engine.schema.app_state import StoredJob
from gpuplan_engine.store import app_state
from gpuplan_tui.app.handing import quoting, saving
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.estimate.form import Form
from piloting import SIZE, fill, screen, shows, until
from weight_files import checkpoint, write_safetensors
from workflow_graphs import text_to_image, write

OOM = (
    "Traceback (most recent call last):\n  File 'a.py', line 3\n"
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 4.00 GiB. GPU 0 has a total "
    "capacity of 40.00 GiB of which 1.00 GiB is free. Of the allocated memory 30.00 GiB is "
    "allocated by PyTorch, and 7.00 GiB is reserved by PyTorch but unallocated.\n"
)
TRAIN = """\
import sys, torch
torch.autograd.set_detect_anomaly(True)
model = torch.nn.Linear(64, int(sys.argv[-1])).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(3):
    model(torch.ones(8, 64).cuda()).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


@pytest.fixture
def both(monkeypatch):
    """Gives the results that were saved, and those that the copied commands print."""
    monkeypatch.setattr(quoting, "users_shell", lambda: "sh")

    async def compare(pilot, *more):
        app, name = pilot.app, Path(f"saved-{len([*Path().glob('saved-*')])}.JSON")
        await until(pilot, lambda: (all_ := app._handouts()) and all(h.report for h in all_))
        await pilot.press("Y", "W")
        await until(pilot, lambda: app.screen.query("#answer"))
        app.screen.query_one("#answer").value = str(name)
        await pilot.press("enter")
        await until(pilot, lambda: len(app.screen_stack) == 1)
        saved = [json.loads(line) for line in name.read_text().splitlines()]
        text = saving.as_text(app._handouts())
        heading, _, body = text.partition("\n\n")
        assert f"$ {app.clipboard}".startswith(heading) and body.strip()
        printed = []
        for command in app.clipboard.split("; gpuplan "):
            words = shlex.split(command.removeprefix("gpuplan "))
            at = words.index("--") if "--" in words else len(words)
            with monkeypatch.context() as patch, open("out", "w") as out:
                patch.setattr("sys.stdout", out)
                patch.setattr("sys.stderr", io.StringIO())  # click refuses Textual's, on Windows
                assert run([*words[:at], *more, "--json", *words[at:]], "gpuplan") == 0
            printed.append(json.loads(Path("out").read_text().splitlines()[0]))
        for ours, theirs in zip(saved, printed, strict=True):
            assert ours["schema"] == theirs["schema"] and ours.keys() == theirs.keys()
            assert ours["result"].keys() == theirs["result"].keys()
        return [each["result"] for each in saved], [each["result"] for each in printed]

    return compare


def only(results, *keys):
    return [[result[key] for key in keys] for result in results]


async def test_the_estimate_its_views_and_the_plan(both, monkeypatch):
    request = Form.request  # by formula, which spares the traces
    monkeypatch.setattr(Form, "request", lambda form: replace(request(form), method="formula"))
    async with Shell().run_test(size=SIZE) as pilot:
        await fill(pilot, model_args='n_layer=2 activation_function="relu"', budget_bytes="15GB")
        await pilot.press("escape")
        for keys in ((), ("f",), ("m",), ("v", "n"), ("escape", "p", "plus", "c"), ("5",)):
            await pilot.press(*keys)
            saved, printed = await both(pilot)
            assert saved == printed and len(saved) == 1 + ("c" in keys), keys
        assert saved[0]["options"]
        await pilot.press("o")  # an offer comes back with the job's arguments whole
        await until(pilot, lambda: pilot.app.shared.gpu != "T4")
        assert pilot.app.shared.job.model_args == {"n_layer": 2, "activation_function": "relu"}


async def test_a_pasted_error_and_a_workflow(both):
    write_safetensors("my models/checkpoints/sdxl.safetensors", checkpoint("sdxl", 2567 * 10**6))
    write(Path("it's.json"), text_to_image())
    async with Shell().run_test(size=SIZE) as pilot:
        pilot.app.post_message(events.Paste(OOM))
        await shows(pilot, "Copy fix")
        saved, printed = await both(pilot)
        assert "Traceback" not in pilot.app.clipboard
        assert saved == [printed[0] | {"line": 3}]
        await pilot.press("escape")
        await fill(pilot, model="it's.json", **{"staged-models_dirs": "my models"})
        await pilot.press("escape")
        saved, printed = await both(pilot)
        keys = "request", "verdict", "total_bytes", "stages"
        assert saved[0]["verdict"] and only(saved, *keys) == only(printed, *keys)


async def test_a_script_and_its_review(both):
    Path("train.py").write_text(TRAIN)
    job = StoredJob(kind="script", names=("train.py",), settings={"args": ["a b", "4096"]})
    app_state.update({"job": job})
    async with Shell(remember=True).run_test(size=SIZE) as pilot:
        await shows(pilot, "NOT RUN YET")
        await pilot.press("r")
        await shows(pilot, "no sandbox")
        await pilot.press("y")
        saved, printed = await both(pilot)
        keys = "args", "parameters", "total_bytes", "lines"
        assert only(saved, *keys) == only(printed, *keys) and saved[0]["parameters"] == 65 * 4096
        await pilot.press("6")
        await fill(pilot, path="train.py")
        saved, printed = await both(pilot)
        assert saved == printed and saved[0]["findings"]
        await pilot.press("d")
        await shows(pilot, "Approve")
        await pilot.press("p")
        await until(pilot, lambda: pilot.app.query_one("RunView").turn.run)
        saved, printed = await both(pilot)
        keys = "run_id", "state", "diff", "confirm_phrase"
        assert only(saved, *keys) == only(printed, *keys)
        await pilot.press("escape", "h")
        saved, printed = await both(pilot)
        assert saved == printed and saved[0]["runs"]


async def test_the_three_tabs_of_this_machine(both, monkeypatch):
    def listed(results, name, *keys):
        return only(results[0][name], *keys)

    monkeypatch.setattr(simulated, "PAUSE_SECONDS", 0)
    async with Shell("doctor", demo=True).run_test(size=SIZE) as pilot:
        saved, printed = await both(pilot)
        assert listed(saved, "findings", "code", "gpu") == listed(
            printed, "findings", "code", "gpu"
        )
        await pilot.press("g", "2")
        saved, printed = await both(pilot, "--watch", "0.1")
        assert listed(saved, "gpus", "index") == listed(printed, "gpus", "index") == [[1]]
        assert listed(saved, "processes", "pid") == listed(printed, "processes", "pid") != []
        await pilot.press("3")
        await shows(pilot, "NOT MEASURED YET")
        await pilot.press("s")
        saved, printed = await both(pilot)
        assert only(saved, "gpu", "copies") == only(printed, "gpu", "copies")


async def test_text_is_saved_under_its_command_and_never_over_a_file():
    Path("estimate.txt").write_text("mine")
    async with Shell().run_test(size=SIZE, notifications=True) as pilot:
        await pilot.press("Y")
        await shows(pilot, "gpuplan estimate example:gpt2")
        await pilot.press("Y")
        await shows(pilot, "Select it")
        assert "--gpu T4" in screen(pilot.app)
        await pilot.press("escape", "W")
        pilot.app.screen.query_one("#answer").value = "estimate.txt"
        await pilot.press("enter")
        await shows(pilot, "exists")
        pilot.app.screen.query_one("#answer").value = ""
        await pilot.press("enter")
        await until(pilot, lambda: len(pilot.app.screen_stack) == 1)
        text = Path("estimate-2.txt").read_text("utf-8")
        assert text.startswith(f"$ {pilot.app.clipboard}\n") and "FITS" in text
        assert "\x1b" not in text and Path("estimate.txt").read_text() == "mine"
        await fill(pilot, batch_size="many")
        await pilot.press("escape", "W")
        await shows(pilot, "no finished answer")
