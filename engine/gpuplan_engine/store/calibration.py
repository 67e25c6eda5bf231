"""What was measured on a card, to correct later estimates for it.

Each record is a file of its own, written once under a name that no other has. So writers need no
lock, and a file that is damaged or from a newer gpuplan is passed over and never written to.
"""

import contextlib
import functools
import os
import time
from collections.abc import Mapping
from pathlib import Path

import msgspec

from ..core.clock import now
from ..core.errors import InputError
from ..core.files import write_atomically
from ..core.text import clean
from ..schema.common import Notice
from ..schema.verifying import MatrixRates, VerifiedRun
from . import versioned
from .paths import data_folder

FORMAT = 1
LARGEST_BYTES = 16 << 10
MOST_FILES = 500
KEPT = {MatrixRates: 5, VerifiedRun: 30}  # the newest, for each card
DTYPES = ("fp32", "tf32", "fp16", "bf16")

Record = MatrixRates | VerifiedRun


def folder() -> Path:
    return data_folder() / "calibration"


def _files() -> list[Path]:
    """Oldest first."""
    root = folder()
    try:
        return [root / name for name in sorted(os.listdir(root)) if name.endswith(".json")]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _read(path: Path) -> Record | str:
    """The record, or what is wrong with the file."""
    try:
        found: Record | None = versioned.read(
            path, LARGEST_BYTES, lambda text: versioned.decoded(text, FORMAT, Record)
        )
    except versioned.Unusable as why:
        return str(why)
    return versioned.NO_FILE if found is None else found


@functools.lru_cache(maxsize=1)
def _read_all(paths: tuple[Path, ...]) -> tuple[tuple[Record, ...], tuple[Notice, ...]]:
    found = {path: _read(path) for path in paths}
    bad = [(path, why) for path, why in found.items() if isinstance(why, str) and path.exists()]
    records = tuple(record for record in found.values() if not isinstance(record, str))
    if not bad:
        return records, ()
    others = f", nor are {len(bad) - 1} more" * (len(bad) > 1)
    return records, (_unused(f"{bad[0][0]} {bad[0][1]} and is not used{others}."),)


def _unused(words: str) -> Notice:
    message = clean(f"The calibration in {words}")
    return Notice(code="calibration-unreadable", severity="warning", message=message)


def records() -> tuple[tuple[Record, ...], tuple[Notice, ...]]:
    """Oldest first, with a notice of any that cannot be used."""
    try:
        return _read_all(tuple(_files()[-MOST_FILES:]))
    except OSError as error:
        return (), (_unused(f"{folder()} cannot be read ({error.strerror})."),)


def add(record: Record) -> tuple[Notice, ...]:
    """Never raises: a record that is unsound or cannot be written is a notice."""
    try:
        data = msgspec.json.encode(record)
        msgspec.json.decode(data, type=Record)
        write_atomically(folder() / f"{time.time_ns():020}-{os.urandom(4).hex()}.json", data)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        why = getattr(error, "strerror", None) or error
        message = clean(f"The calibration was not saved in {folder()}: {why}.")
        return (Notice(code="calibration-not-saved", severity="warning", message=message),)
    with contextlib.suppress(OSError):  # another writer may be dropping the same ones
        stored = ((path, _read(path)) for path in _files())
        same = [
            path
            for path, old in stored
            if not isinstance(old, str) and (type(old), old.card) == (type(record), record.card)
        ]
        for path in same[: -KEPT[type(record)]]:
            path.unlink(missing_ok=True)
    return ()


def add_matrix_rates(
    card: str, flops: Mapping[str, float], torch_version: str, *, total_bytes: int | None = None
) -> tuple[Notice, ...]:
    """Keep a CUDA card's best rates in large products, in FLOP/s by a name in `DTYPES`.

    `card` is the driver's name for it, and `total_bytes` tells apart variants of one name.
    """
    rates = {dtype: float(rate) for dtype, rate in flops.items() if dtype in DTYPES}
    if not rates:
        return ()
    return add(
        MatrixRates(
            card=card,
            total_bytes=total_bytes,
            torch_version=torch_version,
            measured_at=now(),
            flops=rates,
        )
    )


def clear() -> tuple[int, int]:
    """Delete every record but a newer gpuplan's. Returns how many went, and how many stay."""
    try:
        files = _files()
        ours = [path for path in files if _read(path) not in (versioned.NEWER, versioned.NO_FILE)]
        for path in ours:
            path.unlink(missing_ok=True)
    except OSError as error:
        message = f"The calibration in {folder()} could not be cleared: {error.strerror}."
        raise InputError("unwritable", message, "Check the folder's permissions.") from error
    return len(ours), len(files) - len(ours)
