"""Where settings, data, caches and logs live. `GPUPLAN_HOME` puts everything under one folder."""

import os
from pathlib import Path

import platformdirs


def home() -> Path | None:
    folder = os.environ.get("GPUPLAN_HOME")
    return Path(folder).expanduser() if folder else None


def data_folder() -> Path:
    root = home()
    return root / "data" if root else platformdirs.user_data_path("gpuplan", appauthor=False)


def settings_file() -> Path:
    folder = home() or platformdirs.user_config_path("gpuplan", appauthor=False)
    return folder / "settings.toml"


def cache_folder() -> Path:
    root = home()
    return root / "cache" if root else platformdirs.user_cache_path("gpuplan", appauthor=False)


def hub_cache() -> Path | None:
    """Hub downloads share Hugging Face's own cache, unless `GPUPLAN_HOME` is set."""
    return cache_folder() / "hub" if home() else None
