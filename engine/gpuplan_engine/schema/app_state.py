"""What the app keeps from one start to the next. None means that nothing was chosen."""

from typing import Any, Literal

import msgspec


class ChosenDevice(msgspec.Struct, frozen=True, kw_only=True):
    """One of this machine's GPUs. The `uuid` decides where it is known, as indices can change."""

    index: int
    uuid: str | None = None


class StoredJob(msgspec.Struct, frozen=True, kw_only=True):
    """`names` has whole paths. `settings` has the request's fields that are not at their defaults.

    `folder` was the working folder, on which a script's arguments and `module:Name` depend.
    """

    kind: Literal["model", "script", "workflow", "files"]
    names: tuple[str, ...]
    settings: dict[str, Any] = {}
    folder: str | None = None


class AppState(msgspec.Struct, frozen=True, kw_only=True):
    """`gpu` is as for `--gpu`, and empty for none. `plan` has the Plan tab's fields as typed."""

    tab: str | None = None
    theme: str | None = None
    gpu: str | None = None
    device: ChosenDevice | None = None
    job: StoredJob | None = None
    models_dirs: tuple[str, ...] | None = None
    plan: dict[str, str] | None = None
    review: tuple[str, ...] | None = None
