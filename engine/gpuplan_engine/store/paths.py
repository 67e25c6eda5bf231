"""Where settings, data, caches and logs live. `GPUPLAN_HOME` puts everything under one folder."""

import os
import sys
from pathlib import Path


def home() -> Path | None:
    folder = os.environ.get("GPUPLAN_HOME")
    return Path(folder).expanduser() if folder else None


def _usual(kind: str) -> Path:
    import platformdirs

    folder: Path = getattr(platformdirs, f"user_{kind}_path")("gpuplan", appauthor=False)
    return folder


def data_folder() -> Path:
    root = home()
    return root / "data" if root else _usual("data")


def settings_file() -> Path:
    """Every command asks, and importing platformdirs is a twentieth of a quick one."""
    folder = home()
    if folder is None and sys.platform == "linux" and "XDG_CONFIG_HOME" not in os.environ:
        folder = Path(os.path.expanduser("~/.config/gpuplan"))
    return (folder or _usual("config")) / "settings.toml"


def cache_folder() -> Path:
    root = home()
    return root / "cache" if root else _usual("cache")


def hub_cache() -> Path | None:
    """Hub downloads share Hugging Face's own cache, unless `GPUPLAN_HOME` is set."""
    return cache_folder() / "hub" if home() else None
