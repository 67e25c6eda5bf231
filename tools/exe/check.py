"""Unpacks the exe's zip, uses it as a user would, and prints a table. Exits with 1 on a failure.

python tools/exe/check.py --torch PYTHON --standins FOLDER [--zip FILE] [CHECK ...]
"""

import argparse
import io
import sys
import tempfile
from pathlib import Path

import contents
from scene import Failed, Scene

assert sys.platform == "win32", "run this with a Windows Python; wine-setup.sh makes one on Linux"

import command_checks  # noqa: E402
import console_checks  # noqa: E402
import hub_checks  # noqa: E402
import python_checks  # noqa: E402

CHECKS = {
    check.__name__.replace("_", "-"): check
    for module in (command_checks, hub_checks, python_checks, console_checks)
    for check in module.CHECKS
}


def main() -> int:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    built = next(contents.ROOT.glob(f"dist/gpuplan-{contents.version()}-windows-*.zip"), None)
    parser.add_argument("--zip", type=Path, default=built, required=built is None)
    parser.add_argument(
        "--torch", type=Path, required=True, help="python.exe of a venv with torch and transformers"
    )
    parser.add_argument("--standins", type=Path, required=True, help="as standins.py filled it")
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"of: {', '.join(CHECKS)}")
    args = parser.parse_args()
    if unknown := [name for name in args.checks if name not in CHECKS]:
        parser.error(f"there is no check {unknown[0]}")
    for path in (args.zip, args.torch, args.standins / "nvml.dll"):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)
    names, passed = args.checks or list(CHECKS), 0
    with tempfile.TemporaryDirectory(prefix="gpuplan-check-", ignore_cleanup_errors=True) as top:
        scene = Scene(Path(top).resolve(), args.torch.resolve(), args.standins.resolve())
        scene.set_up(args.zip)
        for name in names:
            try:
                print(f"pass  {name:30}{CHECKS[name](scene)}")
                passed += 1
            except Exception as error:
                why = str(error) if isinstance(error, Failed) else repr(error)
                print(f"FAIL  {name:30}{why[:2000]}")
    print(f"{passed} of {len(names)} passed")
    return int(passed < len(names))


if __name__ == "__main__":
    sys.exit(main())
