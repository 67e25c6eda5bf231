"""Which Python the exe runs. tools/exe/check.py tries the same in a real build."""

import json
import os
import shutil
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from gpuplan_engine.api import EstimateRequest, MissingError, estimate
from gpuplan_engine.bench.process import FROZEN_ARGUMENT
from gpuplan_engine.jobs import places, pythons
from gpuplan_tui import frozen
from support import codes


def environment(folder, *packages):
    """A real Python, with empty packages of these names."""
    venv.create(folder, symlinks=os.name != "nt")
    site = Path(sysconfig.get_path("purelib", "venv", {"base": os.path.abspath(folder)}))
    for name in packages:
        (site / name).mkdir()
        (site / name / "__init__.py").touch()
    (site / "mark.pth").write_text("import sys; open(sys.prefix + '/ran', 'w').close()")
    return places.in_folder(folder)


@pytest.fixture(autouse=True)
def exe(monkeypatch, tmp_path):
    """Frozen, on a machine with no Python. Gives the way to put some on PATH."""
    monkeypatch.setattr(sys, "frozen", True, raising=False)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "apps" / "gpuplan" / "gpuplan.exe"))
    monkeypatch.setattr(places, "_registered", list)
    monkeypatch.setenv("APPDATA", str(tmp_path / "roaming"))

    def on_path(*found):
        monkeypatch.setenv("PATH", os.pathsep.join(map(os.path.dirname, found)))

    on_path()
    return on_path


def test_without_a_python_the_closed_form_answers_and_nobody_is_sent_to_pip(exe):
    exe(bare := environment("bare"))
    report = estimate(EstimateRequest(model="example:gpt2"))
    assert (report.method, codes(report)[0]) == ("formula", "formula")
    assert "has no torch" in report.notices[0].message and "pip" not in report.notices[0].message
    with pytest.raises(MissingError, match="--python") as caught:
        estimate(EstimateRequest(model="example:gpt2", method="trace"))
    assert os.path.dirname(bare) in caught.value.message


def test_the_first_with_torch_then_the_first_with_transformers_too(exe, monkeypatch):
    bare, plain = environment("bare"), environment("plain", "torch")
    full, later = (environment(name, "torch", "transformers") for name in ("full", "later"))
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("bare"))
    exe(plain, full, later)
    found = pythons.candidates(None)
    assert list(map(os.path.dirname, found)) == list(map(os.path.dirname, (plain, full)))
    assert not Path("later/ran").exists()
    assert "found on PATH" in pythons.said(found[0])[0].message
    assert f"{bare} has no torch" in pythons.not_run(None)[0].message
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("later"))
    assert (pythons.candidates(None), pythons.not_run(None)) == ([later], [])


def test_one_in_the_working_folder_is_offered_and_never_run(exe):
    near = environment(".venv", "torch")
    exe(os.path.relpath(near), "")
    assert pythons.is_exe(pythons.candidates(None)[0])
    assert f'--python "{near}"' in pythons.none_found().hint
    exe(environment("other", "torch"))
    assert near in pythons.not_run(None)[0].message
    assert not Path(".venv/ran").exists()
    assert (pythons.candidates("."), pythons.not_run(".")) == ([near], [])


def test_comfyuis_own():
    embedded, desktop = environment("apps/python_embeded"), environment("base/.venv")
    assert places.trusted() == {}
    for folder in ("apps/ComfyUI", "roaming/ComfyUI"):
        os.makedirs(folder)
    Path("apps/ComfyUI/main.py").touch()
    config = Path("roaming/ComfyUI/config.json")
    config.write_text(json.dumps({"basePath": os.path.abspath("base")}), "utf-8-sig")
    assert list(places.trusted()) == [embedded, desktop]
    for text in ("{", "[]", "{}", '{"basePath": 3}', '{"basePath": "base"}'):
        config.write_text(text)
        assert list(places.trusted()) == [embedded]


def test_a_broken_python_is_passed_over(exe):
    broken, good = environment("broken", "torch"), environment("good", "torch")
    shutil.rmtree(os.path.dirname(broken))
    os.mkdir(os.path.dirname(broken))
    Path(broken).write_text("no program")
    Path(broken).chmod(0o755)
    exe(broken, good)
    assert list(map(os.path.dirname, pythons.candidates(None))) == [os.path.dirname(good)]


def test_the_entry_point_knows_the_cuda_child_and_hides_the_bootloader():
    variables = {"_PYI_ARCHIVE_FILE": "x", "KEPT": "1"}
    frozen.forget_bootloader(variables)
    variables.pop("VIRTUAL_ENV", None)  # put back, if these tests were started with it
    assert (variables, frozen.CUDA_CHILD) == ({"KEPT": "1"}, FROZEN_ARGUMENT)
