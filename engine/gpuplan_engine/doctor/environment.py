"""Which Python is the user's, and where its packages are. None of them is imported."""

import importlib.machinery
import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..core.errors import InputError
from ..core.text import clean
from ..jobs import asking, places, pythons
from ..schema.common import Notice
from .system import System, names_in

Origin = Literal["named", "active", "comfyui", "found", "own"]


@dataclass(frozen=True)
class Environment:
    """`folders` hold its packages, in the order of import. `torch` is that package's folder."""

    python: str
    origin: Origin
    version: str | None = None
    prefix: Path | None = None
    folders: tuple[Path, ...] = ()
    torch: Path | None = None
    notices: tuple[Notice, ...] = ()


def _choose(named: str | None, system: System) -> tuple[str, Origin]:
    if named is not None:
        if not named.strip() or "\0" in named:
            raise InputError("bad-python", "--python names no file.", "Give it an interpreter.")
        return pythons.candidates(named)[0], "named"
    active = system.variables.get("VIRTUAL_ENV") or system.variables.get("CONDA_PREFIX")
    if active and (python := places.in_folder(active)):
        return python, "active"
    if python := next(places.inside(system.folder, places.EMBEDDED), None):
        return python, "comfyui"
    return _last_resort()


def _last_resort() -> tuple[str, Origin]:
    if pythons.frozen() and not pythons.is_exe(python := pythons.candidates(None)[-1]):
        return python, "found"
    return sys.executable, "own"


def _asked(python: str, origin: Origin) -> Environment | str:
    """Or why it gave no answer."""
    if isinstance(answer := asking.ask(python), str):
        return answer
    version, prefix, path, torch = answer
    folders = tuple(map(Path, path))
    if not any(map(os.path.isdir, folders)):  # Windows' Python, started from WSL
        return "keeps its packages at paths of another system"
    package = Path(torch).parent if torch else None
    return Environment(python, origin, clean(version), Path(prefix), folders, package)


def _with_torch(folders: tuple[Path, ...]) -> Path | None:
    spec = importlib.machinery.PathFinder.find_spec("torch", list(map(str, folders)))
    return Path(spec.origin).parent if spec and spec.origin else None


def _from_layout(python: str, origin: Origin, notices: tuple[Notice, ...] = ()) -> Environment:
    home = Path(python).parent
    prefix = home.parent if home.name in ("bin", "Scripts") else home
    libraries = [name for name in names_in(prefix / "lib") if name.startswith("python3")]
    places = ["Lib/site-packages", *(f"lib/{name}/site-packages" for name in libraries)]
    folders = tuple(prefix / place for place in places if os.path.isdir(prefix / place))
    minor = re.search(r"python3\.?([0-9]{1,2})\b", " ".join(libraries + names_in(home)))
    version = f"3.{minor[1]}" if minor else None
    return Environment(python, origin, version, prefix, folders, _with_torch(folders), notices)


def own_environment(origin: Origin = "own") -> Environment:
    """A frozen build has no packages to look at."""
    working = os.path.realpath(".") if os.path.exists(".") else ""
    entries = () if pythons.frozen() else sys.path
    folders = tuple(Path(entry) for entry in entries if entry and entry != working)
    version, prefix = platform.python_version(), Path(sys.prefix)
    return Environment(sys.executable, origin, version, prefix, folders, _with_torch(folders))


def fallback_environment() -> Environment:
    """The one that traces when the active one cannot."""
    python, origin = _last_resort()
    if origin == "found" and isinstance(answer := _asked(python, origin), Environment):
        return answer
    return own_environment()


def find_environment(named: str | None, system: System) -> Environment:
    """One that was only found in the working folder is never run. Raises `InputError`."""
    python, origin = _choose(named, system)
    if origin == "own" or python == sys.executable:
        return own_environment(origin)
    if origin == "comfyui":
        return _from_layout(python, origin)
    if isinstance(answer := _asked(python, origin), Environment):
        return answer
    message = clean(f"{python} {answer}, so only the folders beside it were read.")
    notice = Notice(code="python-not-run", severity="warning", message=message)
    found = _from_layout(python, origin, (notice,))
    if origin == "named" and not (found.folders and Path(python).name.lower().startswith("python")):
        raise InputError(
            "bad-python",
            f"{python} {answer}.",
            "Give --python an interpreter, or the folder of an environment.",
        )
    return found
