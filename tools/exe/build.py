"""Builds dist/gpuplan/gpuplan.exe and its zip. Fails if torch got in, or a file was left out.

python tools/exe/build.py [--into FOLDER]
"""

import argparse
import importlib
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import contents


def _modules_in(program: Path) -> list[str]:
    readers = importlib.import_module("PyInstaller.archive.readers")
    archive = readers.CArchiveReader(str(program))
    (name,) = (name for name in archive.toc if name.endswith(".pyz"))
    return list(archive.open_embedded_archive(name).toc)


def _files_in(folder: Path) -> dict[str, int]:
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in paths}


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("--into", type=Path, default=contents.ROOT / "dist", metavar="FOLDER")
    into: Path = parser.parse_args().into.resolve()
    if sys.platform != "win32":
        parser.error("run this with a Windows Python; wine-setup.sh makes one on Linux")
    machine = "x64" if platform.machine() == "AMD64" else platform.machine().lower()
    archive = into / f"gpuplan-{contents.version()}-windows-{machine}.zip"
    archive.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="gpuplan-build-") as work:
        options = ["--noconfirm", "--log-level=WARN", f"--distpath={into}", f"--workpath={work}"]
        spec = Path(__file__).with_name("gpuplan.spec")
        if status := subprocess.call([sys.executable, "-m", "PyInstaller", *options, str(spec)]):
            return status
    folder = into / "gpuplan"
    if faults := contents.faults(
        _modules_in(folder / "gpuplan.exe"), _files_in(folder / "_internal")
    ):
        print(*(f"The build {fault}." for fault in faults), sep="\n", file=sys.stderr)
        return 1
    shutil.copy(contents.ROOT / "LICENSE", folder / "LICENSE.txt")
    shutil.make_archive(str(archive.with_suffix("")), "zip", into, folder.name)
    print(f"{folder}: {sum(_files_in(folder).values()) / 1e6:.1f} MB")
    print(f"{archive}: {archive.stat().st_size / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
