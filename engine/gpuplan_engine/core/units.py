"""Sizes and counts as people type and read them. A GB of memory is 2^30 bytes, as on the box."""

import re
from decimal import Decimal

from .errors import InputError

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
LARGEST_SIZE = 1 << 60

_UNITS = {"k": KIB, "m": MIB, "g": GIB, "t": TIB}
_SIZE = re.compile(r"([0-9]{1,19})(?:([.,])([0-9]{1,12}))?\s*(?:([kmgt])i?b?|(b|bytes))?")
_HINT = "Write a size such as 16GB, 15.5 GiB or 800MB."


def parse_size(text: str) -> int:
    """Bytes. A bare number is bytes, and is refused when so small that it must mean more."""
    match = _SIZE.fullmatch(text.strip().lower())
    if not match:
        raise InputError("bad-size", f"'{text[:40]}' is not a size.", _HINT)
    whole, separator, fraction, unit, in_bytes = match.groups()
    if separator == "," and len(fraction) == 3:
        raise InputError(
            "bad-size",
            f"'{text}' could mean {whole}{fraction} or {whole}.{fraction}.",
            "Write it without the comma.",
        )
    size = int(Decimal(f"{whole}.{fraction or 0}") * _UNITS.get(unit, 1))
    if not (unit or in_bytes) and size < MIB:
        raise InputError("bad-size", f"'{text}' has no unit.", _HINT)
    if not 0 < size <= LARGEST_SIZE:
        raise InputError("bad-size", f"'{text}' is not between 1 byte and 1 EiB.", _HINT)
    return size


def format_size(size: int | None) -> str:
    if size is None:
        return "-"
    for unit, name in ((TIB, "TiB"), (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if abs(size) >= unit:
            value = size / unit
            digits = 0 if abs(value) >= 100 and unit < GIB else 1 if abs(value) >= 10 else 2
            return f"{value:,.{digits}f} {name}"
    return f"{size} B"


def format_bandwidth(bytes_per_second: float | None) -> str:
    """In decimal gigabytes, as links are rated."""
    if bytes_per_second is None:
        return "-"
    value = bytes_per_second / 1e9
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} GB/s"


def format_count(count: int) -> str:
    for unit, name in ((10**12, "T"), (10**9, "B"), (10**6, "M"), (10**3, "K")):
        if count >= unit * 0.9995:
            return f"{count / unit:.3g}{name}"
    return str(count)


def format_duration(seconds: float | None) -> str:
    """To two or three figures, which is all that an estimate of time holds."""
    if seconds is None:
        return "-"
    units = ((86400, "days", 3), (3600, "h", 1.5), (60, "min", 1.5), (1, "s", 1))
    unit, name = next(((u, n) for u, n, least in units if seconds >= u * least), (0.001, "ms"))
    value = seconds / unit
    return f"{value:,.{0 if value >= 9.95 else 1 if value >= 0.1 else 3}f} {name}"


def format_usd(usd: float | None) -> str:
    if usd is None:
        return "-"
    if 0 < usd < 0.00005:
        return "<$0.0001"
    digits = 0 if usd >= 1000 else 2 if usd >= 0.1 or not usd else 3 if usd >= 0.01 else 4
    return f"${usd:,.{digits}f}"
