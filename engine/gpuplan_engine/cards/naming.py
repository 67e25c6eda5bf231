"""What a name given to `--gpu` means. The driver and the card readers are imported only on use."""

import os
import re
from pathlib import Path

import msgspec

from ..catalog.gpus import find_gpu
from ..core.errors import InputError
from ..core.paths import typed_path
from ..schema.gpus import Gpu
from ..store.paths import data_folder

LOCAL = "local"
SUFFIX = ".card.json"
NAME = re.compile(r"\w[\w-]{0,63}")
_PARTS = re.compile(
    r"(.*?)(?:\s*:\s*([0-9]{1,4})(?:[.:]([0-9]{1,4}))?)?(?:\s*:\s*(free|total))?", re.I | re.S
)
_LONGEST = 4096


class Wanted(msgspec.Struct, frozen=True):
    """`SOURCE[:GPU[.INSTANCE]][:free|:total]`. The `path` is None for this machine."""

    source: str
    path: Path | None
    index: int | None
    instance: int | None
    memory: str | None


def folder() -> Path:
    return data_folder() / "cards"


def saved_path(name: str) -> Path:
    return folder() / f"{name.lower()}{SUFFIX}"


def saved_names() -> list[str]:
    try:
        files = os.listdir(folder())
    except OSError:
        return []
    names = (file.removesuffix(SUFFIX) for file in files if file.endswith(SUFFIX))
    return sorted(filter(NAME.fullmatch, names))


def is_local(name: str) -> bool:
    return name.strip().lower() == LOCAL


def parts(name: str) -> Wanted:
    """As it is written: nothing is looked up, so there is no `path` yet."""
    found = _PARTS.fullmatch(name[:_LONGEST])
    assert found
    source, index, instance, memory = found.groups()
    numbers = (None if part is None else int(part) for part in (index, instance))
    return Wanted(source, None, next(numbers), next(numbers), memory and memory.lower())


def is_known(name: str) -> bool:
    """Whether it names this machine, a card or a GPU of the catalogue. No driver is asked."""
    typed = typed_path(name).strip()
    if is_local(source := parts(typed).source) or located(source):
        return True
    try:
        return bool(find_gpu(typed))
    except InputError:
        return False


def located(name: str) -> Path | None:
    """A saved card of that name, else a file at that path."""
    if NAME.fullmatch(name) and os.path.isfile(saved_path(name)):
        return saved_path(name)
    return Path(path) if os.path.isfile(path := typed_path(name)) else None


def no_such_card(name: str) -> InputError:
    saved = ", ".join(saved_names()[:10])
    what = "a folder" if os.path.isdir(typed_path(name)) else "no file"
    return InputError(
        "no-such-card",
        f"'{name[:200]}' is {what}, and no saved card.",
        f"Saved: {saved}. " * bool(saved) + "`gpuplan save-card NAME` saves this machine's.",
    )


def find_target(name: str, count: int = 1) -> Gpu:
    """A GPU of the catalogue, of this machine or of a card, for a job on `count` GPUs.

    Raises `InputError`, or `MissingError` if this machine's GPU is absent or does not answer.
    """
    typed = typed_path(name).strip()
    wanted = parts(typed)
    source, path = wanted.source, None
    if not is_local(source):
        path = located(source)
        # A stray file called t4 must not stand in for the T4.
        if path is None or not re.search(r"[:./\\]", typed):
            try:
                return find_gpu(typed)
            except InputError as unknown:
                if path is None:
                    raise _unknown(source, unknown) from None
    from .targets import target

    return target(msgspec.structs.replace(wanted, path=path), count)


def _unknown(source: str, error: InputError) -> InputError:
    if re.search(r"[/\\]|\.(json|vramcard)$", source, re.I):
        missing = no_such_card(source)
        return InputError(error.code, missing.message, f"{missing.hint} {error.hint}")
    hint = error.hint
    if source.lower().startswith((LOCAL, "cuda")):
        hint = "For this machine write local, local:1, or local:0.1 for a MIG instance."
    elif saved := saved_names():
        hint += f" Saved cards: {', '.join(saved[:10])}."
    return InputError(error.code, error.message, hint)
