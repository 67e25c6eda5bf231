"""What the sdist, and a wheel built from it, hold. tools/check_packages.py installs them."""

import email
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from trove_classifiers import classifiers

import gpuplan_engine

ROOT = Path(__file__).resolve().parents[2]
NAME = f"gpuplan-{gpuplan_engine.__version__}"


def build(source, target, output):
    command = [sys.executable, "-m", "hatchling", "build", "-t", target, "-d", output]
    subprocess.run(command, cwd=source, check=True, capture_output=True)
    return next(output.iterdir())


def files_in(folder):
    return {
        path.relative_to(folder).as_posix()
        for path in folder.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    with tarfile.open(build(ROOT, "sdist", folder / "sdist")) as archive:
        archive.extractall(folder, **{"filter": "data"} if hasattr(tarfile, "data_filter") else {})
    return folder / NAME


@pytest.fixture(scope="module")
def wheel(sdist):
    with zipfile.ZipFile(build(sdist, "wheel", sdist.parent / "wheel")) as archive:
        yield archive


def test_the_sdist_has_what_the_tests_and_the_manual_need_and_no_junk(sdist):
    assert {path.name for path in sdist.iterdir()} == {
        *"LICENSE PKG-INFO README.md constraints.txt pyproject.toml .gitignore".split(),
        *"docs engine gpuplan_tui schemas screenshots tests tools".split(),
    }
    for folder in ("schemas", "tests/stored"):
        assert files_in(sdist / folder) == files_in(ROOT / folder)
    junk = {"build", "dist", "__pycache__", ".hypothesis", ".pyc", ".so", ".exe", ".orig"}
    assert [p for p in sdist.rglob("*") if p.name in junk or p.suffix in junk] == []


def test_the_wheel_has_both_packages_whole_and_nothing_else(wheel):
    names = set(wheel.namelist())
    info = {name for name in names if name.startswith(f"{NAME}.dist-info/")}
    assert names - info == {
        f"{package.name}/{name}"
        for package in (ROOT / "engine/gpuplan_engine", ROOT / "gpuplan_tui")
        for name in files_in(package)
    }
    assert {"gpuplan_engine/py.typed", "gpuplan_tui/py.typed"} <= names
    kinds = {".py", ".typed", ".csv", ".json", ".gz", ".txt", ".tcss"}
    assert {Path(name).suffix for name in names - info} <= kinds
    assert wheel.read(f"{NAME}.dist-info/licenses/LICENSE") == (ROOT / "LICENSE").read_bytes()


def test_the_wheels_metadata(wheel):
    metadata = email.message_from_bytes(wheel.read(f"{NAME}.dist-info/METADATA"))
    assert (metadata["License-Expression"], metadata["Requires-Python"]) == ("MIT", ">=3.11")
    assert set(metadata.get_all("Classifier")) <= classifiers
    required = [Requirement(line) for line in metadata.get_all("Requires-Dist")]
    always = {each.name for each in required if not each.marker}
    assert "msgspec" in always and not always & {"torch", "transformers", "numpy", "pytest"}
    assert b"gpuplan = gpuplan_tui.main:main" in wheel.read(f"{NAME}.dist-info/entry_points.txt")
    assert wheel.filename.endswith("-py3-none-any.whl")
