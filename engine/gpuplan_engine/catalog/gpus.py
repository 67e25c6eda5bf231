"""The GPU catalogue, and finding a card by the name that someone typed."""

import csv
import functools
import re
from pathlib import Path

import msgspec

from ..core.errors import InputError
from ..core.units import GIB, MIB
from ..schema.gpus import Gpu

# For cards with no reading of their own: the highest torch 2 readings on A100 and H100.
DEFAULT_CONTEXT_BYTES = 522 * MIB
DEFAULT_CONTEXT_HIGH_BYTES = 942 * MIB
DEFAULT_CONTEXT_SOURCE = (
    "not measured on this card: 522 MiB is from a public H100 log, and 942 MiB from an A100 with "
    "eager kernel loading (github stas00/ml-engineering@744d01e)"
)
_BRANDS = re.compile(r"nvidia|geforce|tesla|amd|apple|rtx|[^a-z0-9]")
# What the driver calls the cards that the catalogue names otherwise.
_DRIVER_NAMES = {
    "B300 SXM6 AC": "B300",
    "GH200 120GB": "GH200",
    "GH200 480GB": "GH200",
    "H200": "H200 SXM",
    "H100 80GB HBM3": "H100 SXM",
    "A100-SXM4-80GB": "A100 SXM 80GB",
    "A100-SXM4-40GB": "A100 SXM 40GB",
    "A100 80GB PCIe": "A100 PCIe 80GB",
    "RTX 6000 Ada Generation": "RTX 6000 Ada",
    "RTX PRO 6000 Blackwell Workstation Edition": "RTX PRO 6000 Workstation",
    "RTX PRO 6000 Blackwell Max-Q Workstation Edition": "RTX PRO 6000 Max-Q",
    "RTX PRO 6000 Blackwell Server Edition": "RTX PRO 6000 Server",
    "RTX 4060 Ti": "RTX 4060 Ti 16GB",
}
# The driver's total, over the size on the box. ECC takes a sixteenth of GDDR memory.
_LEAST_SHARE, _MOST_SHARE = 0.9, 1.02


def _rows(name: str) -> list[dict[str, str]]:
    text = (Path(__file__).with_name("data") / name).read_text("utf-8")
    return list(csv.DictReader(text.splitlines()))


def _gpu(row: dict[str, str], sources: dict[str, str]) -> Gpu:
    measured_context = int(row["context_mib"] or 0) * MIB
    cited = [f"{key}: {sources[key]}" for key in row["sources"].split(";")]
    fields = {
        **{key: value or None for key, value in row.items()},
        "aliases": row["aliases"].split(";") if row["aliases"] else [],
        "memory_bytes": int(row["memory_gb"]) * GIB,
        "usable_bytes": int(row["usable_mib"]) * MIB,
        "context_bytes": measured_context or DEFAULT_CONTEXT_BYTES,
        "context_high_bytes": measured_context or DEFAULT_CONTEXT_HIGH_BYTES,
        "context_source": row["context_source"] or DEFAULT_CONTEXT_SOURCE,
        "bandwidth_bytes_per_second": int(row["bandwidth_gbs"]) * 10**9,
        "nvlink_bytes_per_second": int(float(row["nvlink_bidir_gbs"] or 0) * 10**9) or None,
        "sources": cited + [row["url"]] * bool(row["url"]),
    }
    return msgspec.convert(fields, Gpu, strict=False)


@functools.cache
def all_gpus() -> tuple[Gpu, ...]:
    sources = {row["key"]: row["source"] for row in _rows("sources.csv")}
    return tuple(_gpu(row, sources) for row in _rows("gpus.csv"))


def _key(name: str) -> str:
    return re.sub(r"(?<=\d)gi?b?$", "gb", _BRANDS.sub("", name.lower()))


@functools.cache
def _by_key() -> dict[str, Gpu]:
    named = {_key(name): gpu for gpu in all_gpus() for name in (gpu.name, *gpu.aliases)}
    sized = {
        f"{key}{gpu.memory_bytes // GIB}gb": gpu for key, gpu in named.items() if key[-2:] != "gb"
    }
    return sized | named


def find_gpu(name: str) -> Gpu:
    """Case, spacing and brand words do not matter. An alias means the commonest variant."""
    key, known = _key(name), _by_key()
    if key in known:
        return known[key]
    import difflib

    near = [k for k in known if key and key in k] + difflib.get_close_matches(
        key[:40], known, 6, 0.5
    )
    names = list(dict.fromkeys(known[k].name for k in near))[:4]
    nearest = f"Nearest: {', '.join(names)}. " if names else ""
    raise InputError(
        "unknown-gpu",
        f"No GPU in the catalogue is called '{name[:60]}'.",
        f"{nearest}`gpuplan list-gpus` shows them all, and `local` is this machine's own.",
    )


def named_by_driver(name: str) -> Gpu | None:
    """By the whole name, and never a short one, which would be a guess at the variant."""
    renamed = {_key(theirs): _key(ours) for theirs, ours in _DRIVER_NAMES.items()}
    key = renamed.get(_key(name), _key(name))
    return next((g for g in all_gpus() if g.vendor == "NVIDIA" and _key(g.name) == key), None)


def is_variant(gpu: Gpu, total_bytes: int, compute_capability: str | None) -> bool:
    """Whether a device of that name is this very card: some names cover several sizes."""
    same_size = _LEAST_SHARE <= total_bytes / gpu.memory_bytes <= _MOST_SHARE
    return same_size and compute_capability in (None, gpu.compute_capability)


def capability(gpu: Gpu | None) -> tuple[int, int]:
    """With no NVIDIA card named, the code paths are those of compute capability 8.0."""
    major, minor = ((gpu and gpu.compute_capability) or "8.0").split(".")
    return int(major), int(minor)


@functools.cache
def all_capabilities() -> tuple[tuple[int, int], ...]:
    return tuple(sorted(set(map(capability, all_gpus()))))
