"""The settings file."""

import msgspec

from .common import Notice

TAB_NAMES = ("doctor", "monitor", "transfer", "estimate", "plan", "review")
MEANINGS = {
    "gpu": "The --gpu of estimate, dry-run, kv-cache and the app",
    "python": "The --python of every command that takes one",
    "models_dirs": "The --models-dir of workflows",
    "prices": "Your own price files, as with --prices",
    "tab": "The tab that the app opens on",
    "theme": "The app's theme, until you choose another there",
    "ascii": "Draw with ASCII characters only",
    "readonly": "In the app, never signal a process or edit a file",
    "remember": "The app keeps its job, GPU and theme for the next start",
}


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """None, or nothing, means that the file does not set it."""

    gpu: str | None = None
    python: str | None = None
    models_dirs: tuple[str, ...] = ()
    prices: tuple[str, ...] = ()
    tab: str | None = None
    theme: str | None = None
    ascii: bool = False
    readonly: bool = False
    remember: bool = True


class SettingsReport(msgspec.Struct, frozen=True, kw_only=True):
    """`set` names the keys that the file gives; the others have their defaults."""

    path: str
    exists: bool
    settings: Settings = Settings()
    set: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
