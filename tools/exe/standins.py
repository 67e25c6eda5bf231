"""Builds the rig's stand-ins for nvml.dll and nvcuda.dll with MinGW, on Linux or on Windows.

python tools/exe/standins.py FOLDER
"""

import shutil
import subprocess
import sys
from pathlib import Path

from contents import ROOT


def main(folder: Path) -> None:
    compiler = shutil.which("x86_64-w64-mingw32-gcc")
    if compiler is None:
        sys.exit("MinGW's x86_64-w64-mingw32-gcc is not on PATH.")
    folder.mkdir(parents=True, exist_ok=True)
    rig, nvml = ROOT / "tests" / "rig", folder / "nvml.dll"
    command = [compiler, "-O2", "-Wall", "-shared", "-static", "-pthread", "-o"]
    subprocess.run([*command, nvml, rig / "fake_nvml.c"], check=True)
    subprocess.run([*command, folder / "nvcuda.dll", rig / "fake_cuda.c", nvml], check=True)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
