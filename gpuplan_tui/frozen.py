"""The entry point of gpuplan.exe: undoes what PyInstaller set up, and keeps an error on screen."""

import contextlib
import ctypes
import importlib
import os
import sys
import traceback
from collections.abc import MutableMapping

CUDA_CHILD = "--cuda-child"  # as bench.process starts it; importing that would slow every start
TOUR = "--tour-tabs"
_NO_ERROR = (0, 1, 130)  # an answer, a failed gate, Ctrl+C


def forget_bootloader(variables: MutableMapping[str, str]) -> None:
    """Programs that we start must not take our libraries for their own."""
    for name in [name for name in variables if name.startswith("_PYI_")]:
        del variables[name]
    if sys.platform == "win32":
        # PyInstaller deletes this one. `nt` still holds the variables that we were started with.
        started_with = importlib.import_module("nt").environ
        variables.update({k: v for k, v in started_with.items() if k.upper() == "VIRTUAL_ENV"})
    elif sys.platform == "linux":
        variables.pop("LD_LIBRARY_PATH", None)
        if original := variables.pop("LD_LIBRARY_PATH_ORIG", None):
            variables["LD_LIBRARY_PATH"] = original


def _keep_libraries_to_ourselves() -> None:
    """Children inherit the bootloader's SetDllDirectory, and do not inherit AddDllDirectory."""
    if sys.platform == "win32":
        os.add_dll_directory(vars(sys)["_MEIPASS"])
        ctypes.WinDLL("kernel32").SetDllDirectoryW(None)


def _owns_console() -> bool:
    """Whether a window was opened for us alone, as by a double click, and will close with us.

    A command that another program started in a console without a window has nobody to wait for.
    """
    if sys.platform != "win32":
        return False
    kernel = ctypes.WinDLL("kernel32")
    alone = kernel.GetConsoleProcessList((ctypes.c_uint32 * 2)(), 2) == 1
    streams = (sys.stdin, sys.stdout, sys.stderr)
    attended = all(stream and stream.isatty() for stream in streams)
    return bool(alone and attended and (not sys.argv[1:] or kernel.GetConsoleWindow()))


def _run(args: list[str]) -> int:
    if args == [CUDA_CHILD]:
        from gpuplan_engine.bench.child.main import main as serve

        serve()
        return 0
    if args == [TOUR]:
        from gpuplan_tui.app.touring import tour

        return tour()
    from gpuplan_tui.main import main as command

    return command()


def main() -> int:
    forget_bootloader(os.environ)
    _keep_libraries_to_ourselves()
    waits = _owns_console()  # asked before a child of ours can join it
    try:
        status = _run(sys.argv[1:])
    except Exception:  # the entry: a file that a virus scanner took away, for one
        traceback.print_exc()
        status = 2
    if waits and status not in _NO_ERROR:
        with contextlib.suppress(EOFError, KeyboardInterrupt, OSError):
            input("\nPress Enter to close this window.")
    return status


if __name__ == "__main__":
    sys.exit(main())
