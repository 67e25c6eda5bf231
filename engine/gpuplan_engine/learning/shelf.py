"""The user's saved models: a folder each, under the data folder."""

import contextlib
import os
import re
import shutil
import tempfile
from pathlib import Path

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.common import Notice
from ..store.paths import data_folder
from . import artifacts
from .rows import device_key
from .training import Model

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_LIST = "`gpuplan model list` shows the saved ones."


def folder() -> Path:
    return data_folder().absolute() / "models"


def names() -> list[str]:
    try:
        found = sorted(os.listdir(folder()))
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        message = f"{folder()} cannot be read: {error.strerror}."
        raise InputError("unreadable", message, "Check its permissions.") from error
    return [name for name in found if _NAME.fullmatch(name) and os.path.isdir(folder() / name)]


def check_free(name: str) -> None:
    if not _NAME.fullmatch(name):
        hint = "Use up to 64 letters, digits, - and _."
        raise InputError("usage", f"'{name[:70]}' cannot name a model.", hint)
    if os.path.lexists(folder() / name):
        message = f"A model is called {name} already, and was left as it is."
        raise InputError("file-exists", message, "Choose another --name, or delete that one.")


def save(model: Model, name: str | None, under: Path | None = None) -> Path:
    """Whole or not at all, and never over another. `under` stands in for the user's folder."""
    root = under or folder()
    taken = (name for name in names() if re.fullmatch(r"model-\d+", name))
    name = name or f"model-{max((int(each[6:]) for each in taken), default=0) + 1}"
    draft = None
    try:
        root.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".", dir=root))
        for file, data in artifacts.encoded(model).items():
            (draft / file).write_bytes(data)
        return draft.rename(root / name)
    except OSError as error:
        message = f"The model could not be saved as {root / name}: {error.strerror}."
        raise InputError("unwritable", message, "Try again, or set GPUPLAN_HOME.") from error
    finally:
        if draft:
            shutil.rmtree(draft, ignore_errors=True)


def find(name: str) -> Path:
    """A saved model's name, a model's folder, or either file in it."""
    if name in names():
        return folder() / name
    path = Path(typed_path(name)).absolute()
    if path.name in (artifacts.MANIFEST, artifacts.WEIGHTS) and os.path.isfile(path):
        return path.parent
    if name and os.path.isdir(path):
        return path
    raise InputError("no-such-model", f"'{name}' is no saved model and no model's folder.", _LIST)


def delete(name: str) -> None:
    """Only the model's two files go, and nothing behind a link."""
    if name not in names():
        raise InputError("no-such-model", f"No saved model is called '{name}'.", _LIST)
    place = folder() / name
    try:
        if place.is_symlink():
            return place.unlink()
        for file in (artifacts.MANIFEST, artifacts.WEIGHTS):
            with contextlib.suppress(FileNotFoundError):
                (place / file).unlink()
        place.rmdir()
    except OSError as error:
        message = f"{place} could not be removed: {error.strerror}."
        raise InputError("unwritable", message, "Remove it by hand.") from error


def loaded() -> dict[str, Model | InputError]:
    found: dict[str, Model | InputError] = {}
    for name in names():
        try:
            found[name] = artifacts.load(folder() / name)
        except InputError as error:
            found[name] = error
    return found


def newest(found: dict[str, Model | InputError]) -> dict[str, tuple[str, Model]]:
    """For each device's key, the last model that beat the baselines."""
    sound = [(name, model) for name, model in found.items() if isinstance(model, Model)]
    return {
        device_key(model.manifest.evaluation.device): (name, model)
        for name, model in sorted(sound, key=lambda pair: pair[1].manifest.created_at)
        if model.manifest.evaluation.accepted
    }


def in_use() -> tuple[dict[str, tuple[str, Model]], list[Notice]]:
    """`newest`, and a warning for each model that cannot be read."""
    try:
        found = loaded()
    except InputError as error:
        found = {"folder": error}
    said = [
        clean(f"A saved model is not used. {error.message}")
        for error in found.values()
        if isinstance(error, InputError)
    ]
    return newest(found), [Notice(code="bad-model", severity="warning", message=s) for s in said]
