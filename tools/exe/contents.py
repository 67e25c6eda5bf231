"""What goes into the exe, and what must not. Read from the source tree, so it needs no upkeep."""

import importlib.util
import re
import tomllib
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
_PACKAGES = (ROOT / "engine" / "gpuplan_engine", ROOT / "gpuplan_tui")
_WORKER = "gpuplan_engine/worker/"
# The worker is among them as a module: it ships as source, for the user's Python to run.
FORBIDDEN = ("torch", "transformers", "peft", "numpy", "safetensors", "gpuplan_engine.worker")
# Our dependencies import these if they are there, for features that gpuplan does not use.
UNUSED = (
    *"tkinter pytest _pytest setuptools pkg_resources IPython PIL pandas pydantic jinja2".split(),
    *"requests fastapi gradio tensorboard tensorboardX mcp".split(),
    *("huggingface_hub.cli", "huggingface_hub.inference"),
)
_LAZY = ("textual.widgets", "textual.drivers", "rich._unicode_data", "huggingface_hub")


def _is_among(module: str, packages: Iterable[str]) -> bool:
    return any(f"{module}.".startswith(f"{package}.") for package in packages)


def _files() -> Iterator[tuple[str, Path]]:
    for package in _PACKAGES:
        for path in sorted(package.rglob("*")):
            if path.is_file() and "__pycache__" not in path.parts:
                yield path.relative_to(package.parent).as_posix(), path


def data_files() -> dict[str, Path]:
    """By their name inside the exe's folder."""
    return {
        name: path for name, path in _files() if name.startswith(_WORKER) or path.suffix != ".py"
    }


def _modules_of(package: Path) -> list[str]:
    paths = (path.relative_to(package.parent) for path in sorted(package.rglob("*.py")))
    names = (".".join(path.with_suffix("").parts) for path in paths if path.stem != "__main__")
    return [name.removesuffix(".__init__") for name in names]


def modules() -> list[str]:
    """All of ours, since commands and parts of the API are imported by name."""
    names = (name for package in _PACKAGES for name in _modules_of(package))
    return [name for name in names if not _is_among(name, FORBIDDEN)]


def lazy_modules() -> list[str]:
    """Those that our dependencies import by name, on first use."""
    names = []
    for package in dict.fromkeys(name.partition(".")[0] for name in _LAZY):
        spec = importlib.util.find_spec(package)
        assert spec and spec.origin, f"{package} is not installed"
        names += _modules_of(Path(spec.origin).parent)
    return [name for name in names if _is_among(name, _LAZY) and not _is_among(name, UNUSED)]


def dependencies() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    return [re.split(r"[^\w.-]", requirement)[0] for requirement in project["dependencies"]]


def version() -> str:
    found = re.search(r'__version__ = "(.+)"', (_PACKAGES[0] / "__init__.py").read_text("utf-8"))
    assert found
    return found[1]


def faults(built_modules: Iterable[str], built_files: Iterable[str]) -> list[str]:
    """What a build holds that it must not, and what it lacks."""
    held, files = set(built_modules), set(built_files)
    held |= {re.split(r"[-./]", name)[0] for name in files}
    found = [f"holds {name}" for name in FORBIDDEN if any(_is_among(m, [name]) for m in held)]
    found += [f"holds {name}" for name in sorted(files) if "bcryptprimitives" in name.lower()]
    found += [f"lacks {name}" for name in modules() if name not in held]
    return found + [f"lacks {name}" for name in data_files() if name not in files]
