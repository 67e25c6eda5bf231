"""Every format that gpuplan stores, and where its samples lie in a folder of tests/stored."""

import re
from fnmatch import fnmatchcase
from typing import NamedTuple


class Format(NamedTuple):
    """`declared` is the constant that holds today's version. `mark` finds it in a file."""

    files: tuple[str, ...]
    declared: str | None = None
    mark: bytes = rb'"format": ?(\d+)'

    def version_in(self, data):
        found = re.search(self.mark, data, re.S)[1]
        return int(found) if found.isdigit() else found[0]

    def newer(self, data):
        found = re.search(self.mark, data, re.S)
        version = b"9" if found[1].isdigit() else b"\x09"
        return data[: found.start(1)] + version + data[found.end(1) :]


_SCHEMA, _VERSION = rb'"schema": ?"gpuplan\.[a-z-]+/(\d+)"', rb'"version": ?(\d+)'
_RUN, _MODEL = "project/.gpuplan/runs/*/", "home/data/models/*/"

# The first of a format's files holds its version.
FORMATS = {
    "settings": Format(("home/settings.toml",), "store.settings.VERSION", rb"version = (\d+)"),
    "state": Format(("home/data/app-state.json",), "store.app_state.FORMAT"),
    "card": Format(("home/data/cards/*.card.json",), "schema.cards.CARD_SCHEMA", _SCHEMA),
    "transfer": Format(("home/data/transfers/*.json",), "store.transfers.FORMAT"),
    "calibration": Format(("home/data/calibration/*.json",), "store.calibration.FORMAT"),
    "profile": Format(("home/data/profiles/*.json",), "store.profile_files._VERSION", _SCHEMA),
    "prices": Format(("home/data/prices/*.json",), "prices.stored.FORMAT"),
    "own_prices": Format(("home/data/my-prices.csv",)),
    "history": Format(
        ("home/data/history.sqlite3", "home/data/history.last-id"),
        "store.history_file.FORMAT",
        rb"\A.{63}(.)",  # the low byte of SQLite's user_version
    ),
    "export": Format(("project/history.json",), "store.history_export.SCHEMA", _SCHEMA),
    "export_csv": Format(("project/history.csv",)),
    "result": Format(("project/result.json",), None, _SCHEMA),
    "dataset": Format(("project/dataset.json",), "learning.files.VERSION", _VERSION),
    "model": Format(
        (f"{_MODEL}manifest.json", f"{_MODEL}model.safetensors"),
        "learning.artifacts.VERSION",
        _VERSION,
    ),
    "run": Format(
        (f"{_RUN}run.json", f"{_RUN}*.bak", "home/data/agent/key", "home/data/agent/projects/*"),
        "agent.records.FORMAT",
    ),
    "review_settings": Format(("project/pyproject.toml",)),
    "bundle": Format(("project/bundle.zip",), "cards.bundling.BUNDLE_SCHEMA", _SCHEMA),
    "cache": Format(("home/cache/traces/*",), "store.blobs._HEADER", rb"gpuplan cache (\d+)"),
}
NO_FORMAT = (
    *("*.lock", "*/locks/*", "*/.gitignore", "home/cache/*.log"),  # nothing reads what they hold
    "home/cache/hub/*",  # huggingface_hub's own
    "home/cache/lookups/*",  # cache entries that are trusted for an hour
)


def format_at(path):
    """Its format's name, "" for a file that needs none, or None for an unknown file."""
    for name, each in FORMATS.items():
        if any(fnmatchcase(path, pattern) for pattern in each.files):
            return name
    return "" if any(fnmatchcase(path, pattern) for pattern in NO_FORMAT) else None
