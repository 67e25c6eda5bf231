"""What carries from tab to tab, and from one start to the next."""

import json
import os
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuplan_engine.api.transferring import transfer
from gpuplan_engine.bench import simulated
from gpuplan_engine.cards import scanning
from gpuplan_engine.core.units import parse_size
from gpuplan_engine.devices.simulated import Simulated
from gpuplan_engine.estimate import estimator
from gpuplan_engine.estimate.lookups import recent_or
from gpuplan_engine.schema.app_state import AppState, ChosenDevice, StoredJob
from gpuplan_engine.schema.settings import Settings
from gpuplan_engine.sources import hub
from gpuplan_engine.sources.models import locate
from gpuplan_engine.store import app_state, transfers
from gpuplan_tui.app.memory import jobs
from gpuplan_tui.app.shared import Shared
from gpuplan_tui.app.shell import Shell
from gpuplan_tui.app.tabs.estimate.form import Form
from gpuplan_tui.app.tabs.estimate.settings import FIELDS, as_text, as_value
from gpuplan_tui.app.tabs.transfer import tab as transfer_tab
from piloting import SIZE, fill, screen, shows, until
from support import HOSTILE, wait_for, write_config, write_model
from weight_files import checkpoint, write_safetensors
from workflow_graphs import text_to_image, write


@pytest.fixture
def by_formula(monkeypatch):
    request = Form.request
    monkeypatch.setattr(Form, "request", lambda form: replace(request(form), method="formula"))


@pytest.fixture
def reached(monkeypatch):
    """Lists each use of the worker or the hub, and lets neither happen."""
    uses = []

    def refuse(*args):
        uses.append(args)
        raise estimator.InputError("refused", "It was reached.", "")

    monkeypatch.setattr(estimator, "run_trace", refuse)
    monkeypatch.setattr(hub, "fetch_config", refuse)
    return uses


def move_to(folder):
    os.mkdir(folder)
    os.chdir(folder)


async def test_each_change_is_stored_at_once_and_comes_back_in_another_folder(reached):
    config = os.path.abspath(write_config())
    async with Shell(remember=True).run_test(size=SIZE) as pilot:
        await fill(pilot, model="config.json", gpu="RTX 4090", input_shapes="3,8; mask=8:bool")
        await pilot.press("escape", "t", "5")
        await fill(pilot, **{"plan-size": "2B tokens"})
        job = pilot.app.shared.job
        wait_for(lambda: app_state.load()[0].plan)  # while the app is still open
    move_to("elsewhere")
    reached.clear()
    settings = Settings(gpu="L4", theme="nord")
    async with Shell(remember=True, settings=settings).run_test(size=SIZE) as pilot:
        await shows(pilot, "Press r to plan it")
        assert pilot.app.theme == "gpuplan-light" and "2B tokens" in screen(pilot.app)
        await pilot.press("4")
        await shows(pilot, "Your last job is restored")
        assert replace(pilot.app.shared.job, model="config.json") == job and not reached
        assert os.path.samefile(os.path.expanduser(pilot.app.shared.job.model), config)
        await pilot.press("ctrl+n", "y")
        await until(pilot, lambda: pilot.app.query("#gpu") and reached)
        assert pilot.app.query_one("#gpu").value == "L4" and pilot.app.theme == "nord"
        assert pilot.app.shared.job.model == "example:gpt2"
    assert app_state.load()[0] == AppState(tab="estimate")


@pytest.mark.parametrize("model", [write_model, lambda _: "someone/model"], ids=["file", "hub"])
async def test_restoring_runs_no_code_asks_no_hub_and_gives_no_trust(reached, model):
    settings = {"input_shapes": ["8"], "trust_remote_code": True, "python": "./x", "verify": True}
    job = StoredJob(kind="model", names=(model("pass"),), settings=settings)
    app_state.update({"job": job})
    async with Shell(remember=True).run_test(size=SIZE) as pilot:
        await shows(pilot, "Your last job is restored")
        await pilot.press("e", "down", "escape", "o", "escape", "5")
        await shows(pilot, "Press r to plan it")
        await pilot.press("4")
        await shows(pilot, "Your last job is restored")
        asked = pilot.app.shared.job
        assert not (reached or asked.trust_remote_code or asked.python or asked.verify)
        await pilot.press("r")
        await shows(pilot, "It was reached")
    assert app_state.load()[0].job == job


async def test_a_hub_model_is_answered_from_the_cache_alone(reached, by_formula):
    recent_or("someone/model", lambda: locate(write_config(), None), fresh=True)
    job = StoredJob(kind="model", names=("someone/model",))
    app_state.update({"job": job, "review": (os.path.abspath("config.json"),)})
    async with Shell(remember=True).run_test(size=SIZE) as pilot:
        await shows(pilot, "FITS")
        assert "someone/model" in screen(pilot.app) and not reached
        await pilot.press("6")
        await shows(pilot, "Review again: config.json")


async def test_a_workflow_is_answered_again_and_one_that_has_gone_is_named_and_kept():
    write_safetensors("store/checkpoints/sdxl.safetensors", checkpoint("sdxl", 2567 * 10**6))
    flow = Path(write(Path("still.json"), text_to_image())).resolve()
    settings = Settings(models_dirs=(os.path.abspath("store"),))
    ram = parse_size("30GB")
    async with Shell(remember=True, settings=settings).run_test(size=SIZE) as pilot:
        await fill(pilot, model="still.json", **{"staged-width": "640"})
        await shows(pilot, "FITS")
        await fill(pilot, **{"staged-ram_bytes": "30GB"})
        pane = pilot.app.query_one("StagedAnswer")
        await until(pilot, lambda: pane.report and pane.report.request.ram_bytes == ram)
    before = app_state.load()[0]
    assert before.job.settings == {"width": 640, "ram_bytes": ram} and before.models_dirs is None
    move_to("elsewhere")
    async with Shell(remember=True, settings=settings).run_test(size=SIZE) as pilot:
        await shows(pilot, "FITS")
        assert pilot.app.query_one("StagedAnswer").report.width == 640
        assert pilot.app.query_one("StagedAnswer").report.request.ram_bytes == ram
        await until(pilot, lambda: pilot.app.query_one("StagedAnswer").has_focus)
    flow.unlink()
    async with Shell(remember=True).run_test(size=SIZE) as pilot:
        await shows(pilot, "There is no file")
        await pilot.press("6")
    assert app_state.load()[0].job == before.job


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        ({"format": 9}, "newer"),
        ({"format": 1, "job": {"kind": "files", "names": []}}, "cannot be restored"),
        ({"format": 1, "tab": HOSTILE, "theme": HOSTILE, "gpu": HOSTILE}, "NO ANSWER"),
    ],
    ids=["newer", "job", "text"],
)
async def test_a_state_of_no_use_is_said(stored, words):
    app_state.path().parent.mkdir(parents=True)
    app_state.path().write_text(json.dumps(stored))
    async with Shell(remember=True).run_test(size=(200, 30), notifications=True) as pilot:
        await shows(pilot, words)
        assert "\x1b" not in screen(pilot.app)


def test_a_refused_gpu_is_not_kept_and_local_is_read_as_the_engine_reads_it():
    shared = Shared()
    for name in ("L4", "zz9"):
        shared.set_gpu(name)
    assert (shared.gpu, shared.keeper.state.gpu) == ("zz9", "L4")
    shared.set_gpu("local : 1")
    assert shared.local and shared.keeper.state.device.index == 1


def test_a_job_is_kept_once_the_working_folder_has_gone(monkeypatch):
    def gone():
        raise FileNotFoundError

    shared = Shared()
    with monkeypatch.context() as patch:
        patch.setattr(os, "getcwd", gone)
        shared.set_job(replace(shared.job, batch_size=3))
        assert jobs.near(__file__).endswith("test_carrying.py") and not shared.last_run("a.py")
    assert shared.keeper.state.job.settings["batch_size"] == 3


def test_a_length_is_typed_as_for_the_command():
    assert as_value(next(field for field in FIELDS if field.name == "seq_len"), "2K", None) == 2048


def test_a_flag_wins_then_the_settings_tab_then_the_last_tab():
    app_state.update({"tab": "plan", "gpu": ""})
    settings = Settings(tab="review", gpu="L4")
    assert Shell("doctor", remember=True, settings=settings)._current == "doctor"
    assert Shell(remember=True, settings=settings)._current == "review"
    assert Shell(remember=True)._current == "plan" and Shell()._current == "estimate"
    assert Shell(remember=True, settings=settings).shared.gpu is None
    assert Shell(remember=True, settings=replace(settings, remember=False)).shared.gpu == "L4"


def test_a_card_keeps_its_whole_path_and_a_gpu_is_found_by_its_uuid():
    Path("rig.json").touch()
    assert jobs.whole_gpu("./rig.json:0.1:free") == os.path.abspath("rig.json") + ":0.1:free"
    assert jobs.whole_gpu("local:0.1") == "local:0.1"
    shared = Shared(settings=Settings(gpu="local:0:total"))
    shared.set_device(ChosenDevice(index=0, uuid="b"))
    gpus = [ChosenDevice(index=0, uuid="a"), ChosenDevice(index=1, uuid="b")]
    assert shared.chosen(gpus[:1]) is None
    assert shared.chosen(gpus) == gpus[1] and shared.gpu == "local:1:total"


async def test_one_gpu_is_chosen_in_three_tabs_and_the_demo_keeps_nothing(reached):
    app_state.update({"tab": "review", "device": ChosenDevice(index=2)})
    before = app_state.path().read_bytes()
    async with Shell(demo=True, remember=True).run_test(size=SIZE) as pilot:
        await shows(pilot, "Sort")
        await pilot.press("g", "g", "1")
        board = pilot.app.query_one("ReportBoard")
        await until(pilot, lambda: board.gpu)
        assert board.gpu.index == 1
        await pilot.press("g", "3")
        await shows(pilot, "NOT MEASURED YET")
        await pilot.press("Y")
        assert pilot.app.clipboard.endswith("--gpu 2")
        await pilot.press("g", "2")
        await shows(pilot, "on GPU 0")
        await pilot.press("t", "o")
        await until(pilot, lambda: pilot.app.query("#gpu"))
        assert pilot.app.query_one("#gpu").value == "RTX 4090"
    assert app_state.path().read_bytes() == before


async def test_a_transfer_test_prices_offloading_in_estimate_and_plan(by_formula, monkeypatch):
    class Machine(Simulated):
        simulated = False

        def sample(self, *args, **how):
            found = super().sample(*args, **how)
            gpus = tuple(replace(gpu, name="NVIDIA GeForce RTX 4090") for gpu in found.gpus)
            return replace(found, gpus=gpus)

    def measure(request, **how):
        report = transfer(replace(request, simulated=True), **how)
        transfers.save(report)
        return report

    monkeypatch.setattr(simulated, "PAUSE_SECONDS", 0)
    monkeypatch.setattr(transfer_tab, "transfer", measure)
    for module in (transfer_tab, scanning):
        monkeypatch.setattr(module, "backend", lambda _: Machine())
    async with Shell().run_test(size=SIZE) as pilot:
        answer = pilot.app.query_one("Answer")
        pilot.app.query_one("#offload").put("optimizer")
        await fill(pilot, batch_size="1")
        await pilot.press("escape", "3")
        await shows(pilot, "NOT MEASURED YET")
        await pilot.press("G", "o")
        await until(pilot, lambda: answer.report and answer.report.gpu.given_as == "local:2")
        assumed = answer.report.step_seconds
        await pilot.press("5")
        await shows(pilot, "g plans on local:2")
        await pilot.press("g")
        await shows(pilot, "Only local:2")
        plan = pilot.app.query_one("PlanTab")
        planned = plan.board.selected.step_seconds
        await pilot.press("3", "s", "4")
        await until(pilot, lambda: answer.report.gpu.target.bandwidth)
        assert answer.report.step_seconds != assumed
        await pilot.press("5")
        await until(pilot, lambda: plan.report and plan.board.selected.step_seconds != planned)
        assert "as measured on this GPU" in str(plan.board.selected.speed.assumptions)


def test_a_stored_value_reads_back_from_its_field():
    fields = {field.name: field for field in FIELDS}
    for name, value in [
        ("model_args", {"note": "a b=c", "sizes": [1, 2], "on": True}),
        ("input_shapes", ("3,8", "mask=8:bool")),
        ("budget_bytes", 15 << 30),
        ("budget_bytes", 123_456),
    ]:
        assert as_value(fields[name], as_text(fields[name], value), None) == value
