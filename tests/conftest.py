import gc
import os
import sys

# Textual and huggingface_hub read these on import.
for name in ("NO_COLOR", "FORCE_COLOR", "TEXTUAL_THEME", "VIRTUAL_ENV", "CONDA_PREFIX", "HF_TOKEN"):
    os.environ.pop(name, None)
os.environ.pop("HF_HUB_ETAG_TIMEOUT", None)  # Windows' sockets refuse a very long one
os.environ["HF_HUB_OFFLINE"] = "1"
# Hundreds of child processes would each compile our source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

import portable  # noqa: E402
from gpuplan_engine.api import Session  # noqa: E402
from gpuplan_engine.estimate.opening import opening_report  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, max_examples=100, deadline=None, database=None
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := portable.why_left_out(item.nodeid):
            item.add_marker(pytest.mark.skip(reason=reason))


def pytest_collection_finish():
    gc.freeze()  # what the test modules imported is never garbage, so no collection need walk it


@pytest.fixture(autouse=True)
def private_home(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GPUPLAN_HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.setenv("HF_HOME", str(tmp_path_factory.getbasetemp() / "hf"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def one_shell(request, monkeypatch):
    """The app's tests read its commands as sh would. test_quoting.py has the other shells."""
    if sys.platform == "win32" and request.path.parent.name == "app":
        monkeypatch.setattr("gpuplan_tui.app.handing.quoting.users_shell", lambda: "sh")


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call():
    os.environ.pop("PYTEST_CURRENT_TEST", None)  # a changed environment restarts a warm worker
    try:
        return (yield)
    finally:
        os.environ["PYTEST_CURRENT_TEST"] = ""


@pytest.fixture(scope="module")
def session():
    with Session() as warm:
        yield warm


@pytest.fixture(scope="session")
def example():
    return opening_report()
