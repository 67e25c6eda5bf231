"""Where Pythons lie on this machine. Only files and the registry are read: nothing is run."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

_INSIDE = ("bin/python", "Scripts/python.exe", "python.exe")
# ComfyUI's portable build spells it with one d.
EMBEDDED = ("python_embeded", "python_embedded", "../python_embeded", "../python_embedded")
IN_PROJECT = (*EMBEDDED, ".venv", "venv")
_LARGEST_CONFIG_BYTES = 1 << 20


def in_folder(folder: str | Path) -> str | None:
    """An environment's interpreter. Links are not resolved: a venv's Python is one."""
    paths = (os.path.abspath(os.path.join(folder, name)) for name in _INSIDE)
    return next(filter(os.path.isfile, paths), None)


def inside(folder: str | Path, names: Iterable[str]) -> Iterator[str]:
    return filter(None, (in_folder(os.path.join(folder, name)) for name in names))


def active() -> str | None:
    return os.environ.get("VIRTUAL_ENV") or os.environ.get("CONDA_PREFIX")


def on_path(name: str) -> Iterator[str]:
    """Never from the working folder, where Windows and an empty entry would look first."""
    endings = ("", ".exe", ".bat", ".cmd") if sys.platform == "win32" else ("",)
    for entry in os.environ.get("PATH", "").split(os.pathsep):
        if os.path.isabs(folder := entry.strip('"')):
            for path in (os.path.join(folder, name + ending) for ending in endings):
                runs = sys.platform != "win32" or path.lower().endswith(endings[1:])
                if runs and os.path.isfile(path) and os.access(path, os.X_OK):
                    yield path


def _on_path() -> Iterator[str]:
    """Without the alias in WindowsApps, which may open the Store. A Store Python is registered."""
    names = ("python.exe",) if sys.platform == "win32" else ("python3", "python")
    found = (python for name in names for python in on_path(name))
    return (python for python in found if Path(python).parent.name.lower() != "windowsapps")


def _registered() -> list[str]:
    """What `py --list` shows (PEP 514), newest first."""
    found: list[tuple[list[int], str]] = []
    if sys.platform == "win32":
        import winreg

        def children(hive: int, path: str) -> list[str]:
            try:
                with winreg.OpenKey(hive, path) as key:
                    count = winreg.QueryInfoKey(key)[0]
                    return [rf"{path}\{winreg.EnumKey(key, index)}" for index in range(count)]
            except OSError:
                return []

        def interpreter(hive: int, tag: str) -> str | None:
            with contextlib.suppress(OSError), winreg.OpenKey(hive, rf"{tag}\InstallPath") as key:
                with contextlib.suppress(OSError):
                    return str(winreg.QueryValueEx(key, "ExecutablePath")[0])
                return os.path.join(winreg.QueryValue(key, None), "python.exe")
            return None

        for hive in (winreg.HKEY_CURRENT_USER, winreg.HKEY_LOCAL_MACHINE):
            for company in children(hive, r"Software\Python"):
                for tag in children(hive, company):
                    python = interpreter(hive, tag)
                    if python and os.path.isabs(python) and os.path.isfile(python):
                        version = re.findall(r"[0-9]{1,4}", tag.rpartition("\\")[2])
                        found.append((list(map(int, version[:2])), python))
    return [python for _, python in sorted(found, key=lambda each: each[0], reverse=True)]


def _around_program() -> Iterator[str]:
    """Of the portable ComfyUI that the program's folder was put into."""
    own = Path(sys.executable).parent
    for folder in (own, own.parent):
        # Any user may make folders in a drive's root.
        if folder != folder.parent and os.path.isfile(folder / "ComfyUI" / "main.py"):
            yield from inside(folder, EMBEDDED[:2])


def _of_desktop() -> Iterator[str]:
    """ComfyUI Desktop keeps its environment in the folder that its own settings name."""
    if not os.path.isabs(settings := os.environ.get("APPDATA", "")):
        return
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        with Path(settings, "ComfyUI", "config.json").open("rb") as file:
            base = json.loads(file.read(_LARGEST_CONFIG_BYTES))["basePath"]
        if os.path.isabs(base):
            yield from inside(base, (".venv",))


def trusted() -> dict[str, str]:
    """Pythons that the user installed or chose, in the order to try them, and how each is known."""
    environment = active()
    groups = {
        "the active environment": inside(environment, (".",)) if environment else (),
        "found on PATH": _on_path(),
        "listed by the py launcher": _registered(),
        "ComfyUI's embedded one": _around_program(),
        "ComfyUI Desktop's": _of_desktop(),
    }
    found: dict[str, tuple[str, str]] = {}
    for words, pythons in groups.items():
        for python in map(os.path.abspath, pythons):
            found.setdefault(os.path.normcase(python), (python, words))
    return dict(found.values())


def nearby() -> Iterator[str]:
    """Those with torch that came with the working folder. Anybody may have put them there."""
    with contextlib.suppress(OSError):  # the working folder is gone
        for python in inside(os.getcwd(), IN_PROJECT):
            home = Path(python).parent
            prefix = home.parent if home.name in ("bin", "Scripts") else home
            packages = [prefix / "Lib/site-packages", *prefix.glob("lib/python3*/site-packages")]
            if any(os.path.isdir(folder / "torch") for folder in packages):
                yield python
