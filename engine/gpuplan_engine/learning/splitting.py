"""A workload's side of a split depends on nothing but itself, so new rows never move it."""

from collections.abc import Sequence

from ..core.errors import InputError
from ..core.text import counted
from ..schema.learning import Row
from .features import digest


def position(workload: str, seed: int = 0) -> float:
    """From 0 up to 1."""
    return int(digest(workload, str(seed)), 16) / 2**64


def split(rows: Sequence[Row], test_share: float, seed: int) -> tuple[list[Row], list[Row]]:
    """The rows to train on, and those to test on."""
    if not 0 < test_share < 1:
        message = f"The share to test on is {test_share}, and must be between 0 and 1."
        raise InputError("usage", message, "Try 0.2.")
    train = [row for row in rows if position(row.workload, seed) >= test_share]
    test = [row for row in rows if position(row.workload, seed) < test_share]
    if not (train and test):
        workloads = len({row.workload for row in rows})
        side = "test" if train else "train"
        message = f"With {counted(workloads, 'workload')}, the {side} side would be empty."
        hint = "Collect more scripts" + ", or change --test-share or --seed" * (workloads > 1)
        raise InputError("too-little-data", message, f"{hint}.")
    return train, test
