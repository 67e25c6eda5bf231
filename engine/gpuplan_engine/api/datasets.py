"""The functions behind `dataset`. No file is ever overwritten."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from ..core.errors import InputError
from ..core.files import write_new
from ..core.paths import typed_path
from ..learning import collecting, files, splitting
from ..schema.learning import DatasetReport, DatasetRequest, Part


def collect_dataset(request: DatasetRequest, output: str | None = None) -> DatasetReport:
    """Outcomes with no source text or paths, once each, also written to `output` if it is given.

    Raises `InputError` for a file that is damaged or newer, and for writing no rows.
    """
    report = collecting.collect(request)
    if output is None:
        return report
    if not report.rows:
        hint = "Each `agent apply --benchmark CMD --save` adds a row."
        raise InputError("too-little-data", "There is no outcome to write.", hint)
    path = write_new(Path(typed_path(output, new=True)), files.dataset_bytes(report.rows))
    return replace(report, written=(str(path),))


def split_dataset(
    request: DatasetRequest, folder: str | None = None, *, test_share: float = 0.2, seed: int = 0
) -> DatasetReport:
    """By workload, into train.json and test.json in `folder` if it is given.

    Raises `InputError` if a side would be empty.
    """
    report = collecting.collect(request)
    train, test = splitting.split(report.rows, test_share, seed)
    parts = (
        Part(name="train", rows=len(train), workloads=tuple(sorted({r.workload for r in train}))),
        Part(name="test", rows=len(test), workloads=tuple(sorted({r.workload for r in test}))),
    )
    written: list[str] = []
    if folder is not None:
        place = Path(typed_path(folder, new=True))
        with contextlib.suppress(OSError, ValueError):  # writing names the cause
            place.mkdir(parents=True, exist_ok=True)
        try:
            for name, rows in (("train.json", train), ("test.json", test)):
                written.append(str(write_new(place / name, files.dataset_bytes(rows))))
        except InputError:
            for half in written:  # beside another split's other half, it would leak
                os.unlink(half)
            raise
    return replace(report, parts=parts, written=tuple(written))
