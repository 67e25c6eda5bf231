"""The exe in a console of its own, as a double click gives it.

As a script, this joins the console of the process PID, types KEYS and prints the screen.
"""

import contextlib
import ctypes
import re
import struct
import subprocess
import sys
import time
from collections.abc import Iterator

import psutil
from scene import Scene, must

assert sys.platform == "win32"

_WAITING, _SECONDS, _CELLS = "Press Enter", 120, 120 * 60
_READ_AND_WRITE, _SHARED, _EXISTING, _KEY_EVENT = 0xC0000000, 3, 3, 1


def _visit(pid: int, keys: str) -> str:
    kernel, count = ctypes.WinDLL("kernel32"), ctypes.c_uint32()
    kernel.CreateFileW.restype = ctypes.c_void_p
    kernel.FreeConsole()
    if not kernel.AttachConsole(pid):
        return ""
    keyboard, screen = (
        ctypes.c_void_p(
            kernel.CreateFileW(
                name, ctypes.c_uint32(_READ_AND_WRITE), _SHARED, None, _EXISTING, 0, None
            )
        )
        for name in ("CONIN$", "CONOUT$")
    )
    text = ctypes.create_unicode_buffer(_CELLS + 1)
    kernel.ReadConsoleOutputCharacterW(screen, text, _CELLS, 0, ctypes.byref(count))
    for key in keys:
        for down in (1, 0):
            event = struct.pack("HiHHHHI", _KEY_EVENT, down, 1, ord(key.upper()), 0, ord(key), 0)
            kernel.WriteConsoleInputW(keyboard, event, 1, ctypes.byref(count))
    return text.value


def _screen(pid: int, keys: str = "") -> str:
    command = [sys.executable, __file__, str(pid), keys.encode().hex()]
    return subprocess.run(command, input=b"", capture_output=True).stdout.decode()


@contextlib.contextmanager
def _window(
    scene: Scene, *command: object, **variables: object
) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen(
        list(map(str, command)),
        cwd=scene.work,
        env=scene.environment(variables),
        creationflags=subprocess.CREATE_NO_WINDOW,  # a new console that needs no display
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def _shows(process: subprocess.Popen[bytes], words: str) -> str:
    """Joins only once the exe is idle: a visitor at its start would make it share the console."""
    deadline, seen, used = time.monotonic() + _SECONDS, "", 0.0
    while not re.search(words, seen):
        must(process.poll() is None, f"it ended with {process.returncode}")
        must(time.monotonic() < deadline, " ".join(seen.split()))
        before, used = used, sum(psutil.Process(process.pid).cpu_times()[:2])
        if seen or used == before > 0:
            seen = _screen(process.pid)
        time.sleep(2)
    return seen


def _broken_home(scene: Scene) -> dict[str, object]:
    home = scene.top / "broken"
    path = scene.ask("settings", GPUPLAN_HOME=scene.top / "home")["path"]
    file = home / type(home)(path).relative_to(scene.top / "home")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("this is = = no TOML")
    return {"GPUPLAN_HOME": home}


def double_click(scene: Scene) -> str:
    with _window(scene, scene.exe) as exe:
        _shows(exe, "Quit|\x1b.48;")  # Wine's console keeps the colour codes that it cannot draw
        _screen(exe.pid, "q")
        must(exe.wait(_SECONDS) == 0, exe.returncode)
    return "the app opens, and q closes it"


def an_error_waits(scene: Scene) -> str:
    with _window(scene, scene.exe, **_broken_home(scene)) as exe:
        must("Error" in (seen := _shows(exe, _WAITING)), seen)
        _screen(exe.pid, "\r")
        must(exe.wait(_SECONDS) == 2, exe.returncode)
    with _window(scene, "cmd", "/c", scene.exe, **_broken_home(scene)) as shell:
        must(shell.wait(_SECONDS) == 2, shell.returncode)
    with _window(scene, scene.exe, "no-such-command") as unseen:
        must(unseen.wait(_SECONDS) == 2, unseen.returncode)
    return "for Enter in its own console; not in a shell's, nor for a command that nobody sees"


CHECKS = (double_click, an_error_waits)

if __name__ == "__main__":
    sys.stdout.buffer.write(_visit(int(sys.argv[1]), bytes.fromhex(sys.argv[2]).decode()).encode())
