"""The settings file."""

import msgspec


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
    remember: bool = True  # whether the app keeps its job and theme for the next start
