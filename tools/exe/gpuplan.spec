# PyInstaller's description of gpuplan.exe. build.py runs it and checks the result.
# One folder, not one file: a single file unpacks itself at every start, and each CUDA call is one.
import sys
from pathlib import Path

from PyInstaller.utils.hooks import copy_metadata

sys.path.insert(0, SPECPATH)
import contents

analysis = Analysis(
    [str(contents.ROOT / "gpuplan_tui" / "frozen.py")],
    pathex=[str(contents.ROOT), str(contents.ROOT / "engine")],
    datas=[(str(source), str(Path(name).parent)) for name, source in contents.data_files().items()]
    # For their licences, and because some read their own version.
    + [each for name in contents.dependencies() for each in copy_metadata(name, recursive=True)],
    hiddenimports=contents.modules() + contents.lazy_modules(),
    excludes=[*contents.FORBIDDEN, *contents.UNUSED],
)
program = EXE(
    PYZ(analysis.pure),
    analysis.scripts,
    exclude_binaries=True,
    name="gpuplan",
    console=True,
    upx=False,  # packed programs trip virus scanners
)
COLLECT(program, analysis.binaries, analysis.datas, name="gpuplan", upx=False)
