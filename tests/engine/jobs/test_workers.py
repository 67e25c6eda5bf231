"""Real worker processes, and models that misbehave in them."""

import os
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from gpuplan_engine.api import (
    Cancelled,
    CancelToken,
    EstimateRequest,
    GpuplanError,
    MissingError,
    estimate,
)
from support import WRITE_PID, codes, is_running, wait_for, write_config, write_model, written_pids

SPAWN_CHILD = (
    "import subprocess; child = subprocess.Popen([sys.executable, '-c', 'import time; "
    "time.sleep(300)']); "
    "open('pids', 'a').write(f'{child.pid} ')"
)


def request(body, prelude=WRITE_PID, **settings):
    return EstimateRequest(model=write_model(body, prelude), input_shapes=("8",), **settings)


def all_ended():
    return written_pids() and not any(map(is_running, written_pids()))


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        ("time.sleep(300)", "timeout", "net.py:7"),
        ("import faulthandler; faulthandler._sigsegv()", "worker-crashed", "net.py:7"),
        ("os._exit(0)", "worker-crashed", "status 0"),
        ("sys.exit(4)", "model-failed", "net.py:7"),
        ("input()", "trace-failed", "EOFError"),
        ("import no_such_package", "missing-package", "no_such_package"),
        ("x = = 1", "model-failed", "net.py:7"),
        ("while x.sum() > 0: x = x / 2", "data-dependent-loop", "net.py:7"),
    ],
)
def test_a_failing_model_is_explained_and_leaves_no_worker(body, code, words):
    with pytest.raises(GpuplanError, match=words) as caught:
        estimate(request(body, timeout_seconds=2 if code == "timeout" else 60))
    assert caught.value.code == code
    wait_for(lambda: not any(map(is_running, written_pids())), 5)


def test_cancelling_ends_the_worker_and_its_children():
    token = CancelToken()

    def progress(step):
        if step.stage == "Tracing forward":
            token.cancel()

    with pytest.raises(Cancelled):
        estimate(
            request("time.sleep(300)", f"{WRITE_PID}; {SPAWN_CHILD}"),
            progress=progress,
            cancel=token,
        )
    assert len(written_pids()) == 2
    wait_for(all_ended)


@pytest.mark.parametrize("ending", ["SIGKILL", "SIGTERM", "SIGINT"])
def test_a_worker_that_holds_the_gil_dies_with_its_parent(ending):
    model = write_model(f"{WRITE_PID}; import ctypes; ctypes.PyDLL(None).sleep(300)")
    command = [sys.executable, "-m", "gpuplan_engine", "estimate", model, "--input-shape", "8"]

    def hear_interrupts():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits "ignore"

    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=hear_interrupts) as parent:
        wait_for(written_pids)
        parent.send_signal(getattr(signal, ending))
        output = parent.stdout.read()
    wait_for(all_ended, 20)
    assert (b'"cancelled"' in output) == (ending != "SIGKILL")


def test_both_sides_of_a_branch_are_traced_and_the_larger_is_shown():
    result = estimate(request("x = x.repeat(1_000_000, 1) if x.sum() > 0 else x"))
    assert result.breakdown.activations_bytes >= 32_000_000
    assert codes(result) == ["data-dependent-branch"]
    assert "net.py:7" in result.notices[0].message


def test_an_assertion_on_values_does_not_stop_the_trace():
    assert "the other raises" in estimate(request("assert (x > 0).all()")).notices[0].message


def test_an_edited_file_is_read_again_and_the_folder_stays_clean(session):
    Path("engine.py").write_text("WIDTH = 3")
    Path("job.py").write_text("WIDTH = 5")  # also the name of one of the worker's modules
    for module, width in (("engine", 3), ("job", 5)):
        body = f"import {module}; assert {module}.WIDTH == {width}"
        result = estimate(request(body, "pass", model_args={"width": width}), session=session)
        assert result.parameters == 9 * width
    assert sorted(os.listdir()) == ["engine.py", "job.py", "net.py"]


@pytest.fixture
def bare_python():
    venv.create("bare", symlinks=os.name != "nt")
    return os.path.abspath("bare")


def test_a_named_python_without_torch(bare_python):
    with pytest.raises(MissingError, match="pip install torch") as caught:
        estimate(EstimateRequest(model="example:gpt2", python=bare_python, method="trace"))
    assert (caught.value.code, caught.value.exit_code) == ("no-torch", 3)


def test_without_torch_the_closed_form_stands_in_where_it_can(bare_python):
    result = estimate(EstimateRequest(model="example:gpt2", python=bare_python, training=True))
    assert (result.method, result.parameters) == ("formula", 124_439_808)
    assert codes(result)[0] == "formula" and "pip install torch" in result.notices[0].message
    for model in (write_config({"model_type": "rwkv"}), write_model("pass")):
        with pytest.raises(MissingError, match="torch") as caught:
            estimate(EstimateRequest(model=model, python=bare_python))
        assert caught.value.exit_code == 3


def test_a_warm_worker_does_not_outlive_an_upgrade(session, monkeypatch):
    os.mkdir("site")
    monkeypatch.setenv("PYTHONPATH", os.path.abspath("site"))
    worker = "os.getpid()" if os.name == "nt" else "os.getsid(0)"
    body = f"print({worker}, file=open('parents', 'a'), flush=True)"

    def worker_after(batch):
        estimate(request(body, batch_size=batch), session=session)
        return Path("parents").read_text().split()[-1]

    first = worker_after(1)
    assert worker_after(2) == first or sys.platform != "linux"
    os.mkdir("site/torch-9.dist-info")
    assert worker_after(1) != first


def test_passing_over_the_active_environment_is_said(bare_python, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", bare_python)
    assert codes(estimate(request("pass"))) == ["other-python"]


def test_a_python_that_is_not_there():
    with pytest.raises(GpuplanError, match="no Python at nowhere"):
        estimate(EstimateRequest(model="example:gpt2", python="nowhere"))
