"""The last transfer test of each GPU: one file for each, replaced whole."""

import datetime
import hashlib
import re
from pathlib import Path

import msgspec

from ..core.files import write_atomically
from ..core.text import clean
from ..schema.bench import Copy, Measurement, Point
from ..schema.common import Notice
from . import versioned
from .paths import data_folder

FORMAT = 1
LARGEST_BYTES = 1 << 20


class _File(versioned.Versioned, frozen=True):
    measurement: Measurement


def path(uuid: str) -> Path:
    plain = re.fullmatch(r"GPU-[0-9a-fA-F-]{1,60}", uuid)
    name = uuid if plain else hashlib.sha256(ascii(uuid).encode()).hexdigest()[:32]
    return data_folder() / "transfers" / f"{name}.json"


def _sound(found: Measurement, uuid: str) -> bool:
    rated: list[Copy | Point] = [*found.copies, *(p for copy in found.copies for p in copy.sizes)]
    figures = [
        figure
        for one in rated
        for figure in (one.size_bytes, one.bytes_per_second, one.best_bytes_per_second)
    ]
    if found.link and found.link.limit_bytes_per_second is not None:
        figures.append(found.link.limit_bytes_per_second)
    datetime.datetime.fromisoformat(found.measured_at)
    return (
        found.uuid == uuid
        and all(copy.sizes and 0 <= (copy.link_share or 0) <= 1 for copy in found.copies)
        and any(copy.direction == "h2d" and copy.host_memory for copy in found.copies)
        and all(1 <= figure < 1e15 for figure in figures)
    )


def _read(uuid: str) -> Measurement | None:
    def parsed(text: str) -> Measurement:
        stored: _File = versioned.decoded(text, FORMAT, _File)
        if not _sound(stored.measurement, uuid):
            raise ValueError("an impossible figure")
        return stored.measurement

    if (found := versioned.read(path(uuid), LARGEST_BYTES, parsed)) is None:
        return None
    replace = msgspec.structs.replace
    return replace(
        found,
        name=found.name and clean(found.name),
        measured_at=clean(found.measured_at),
        driver_version=found.driver_version and clean(found.driver_version),
        notices=tuple(
            replace(n, code=clean(n.code), message=clean(n.message)) for n in found.notices
        ),
    )


def latest(uuid: str | None) -> tuple[Measurement | None, tuple[Notice, ...]]:
    """None if that GPU was never measured, and None with a notice if its file is of no use."""
    try:
        return _read(uuid) if uuid else None, ()
    except versioned.Unusable as why:
        message = (
            f"The stored transfer test, {path(uuid or '')}, {why} and is not used. "
            "Run `gpuplan transfer` to measure again."
        )
        return None, (
            Notice(code="transfer-unreadable", severity="warning", message=clean(message)),
        )


def save(measurement: Measurement) -> tuple[Path, tuple[Notice, ...]]:
    """Sets aside a file that it cannot read, and says so. Raises `OSError`."""
    assert measurement.uuid
    target = path(measurement.uuid)
    notices: tuple[Notice, ...] = ()
    try:
        _read(measurement.uuid)
    except versioned.Unusable as why:
        kept = versioned.set_aside(target)
        message = clean(f"The earlier transfer test {why}. It is kept as {kept}.")
        notices = (Notice(code="transfer-set-aside", severity="note", message=message),)
    own = {field: getattr(measurement, field) for field in Measurement.__struct_fields__}
    write_atomically(target, msgspec.json.encode(_File(FORMAT, Measurement(**own))))
    return target, notices
