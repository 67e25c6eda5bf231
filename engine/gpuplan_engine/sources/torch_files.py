"""Reads what torch.save wrote, as a zip or in the older format, without loading it."""

import io
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable
from typing import Any, BinaryIO, cast

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.text import first_few
from ..core.units import MIB, format_size
from ..schema.common import Notice
from .blobs import AGAIN, Blob, Stream
from .headers import Header
from .pickles import Thing, Walker
from .torch_tensors import Contents

LARGEST_PICKLE_BYTES = 128 * MIB

_DATA_ONLY = re.compile(
    r"collections\.(?:OrderedDict|Counter|defaultdict)|_codecs\.encode|__torch__\.[\w.]+"
    r"|torch\._(?:utils|tensor)\._rebuild_\w+|torch\.(?:storage\.)?\w*Storage|torch\.jit\._pickle\.\w+"
    r"|torch\.(?:Size|Tensor|device|nn\.parameter\.Parameter|serialization\._get_layout|bool)"
    r"|torch\.(?:q?u?int|b?float|complex|per_tensor_|per_channel_)\w+"
    r"|(?:builtins|__builtin__)\.(?:set|frozenset|bytearray|complex|dict|list|int|float|slice)"
    r"|numpy\.(?:dtype|ndarray|_?core\.multiarray\.(?:scalar|_reconstruct))"
)
_DANGEROUS = re.compile(
    r"(?:os|posix|nt|subprocess|sys|socket|shutil|runpy|pty|ctypes|importlib|pickle|_pickle|marshal"
    r"|webbrowser|requests|urllib|http|httplib|code|types|pdb|bdb|timeit|pip|asyncio|commands|dill"
    r"|multiprocessing|operator|_operator|_?io|pydoc|torch\.hub|numpy\.testing)\..*"
    r"|(?:builtins|__builtin__)\.(?:eval|exec|execfile|compile|open|__import__|getattr|apply)"
    r"|torch\.(?:serialization\.)?load|torch\.storage\._load_from_bytes|\(a computed name\)",
    re.DOTALL,
)


def _refuse(blob: Blob, problem: str, hint: str = AGAIN) -> InputError:
    return InputError("bad-torch", f"{blob.name} {problem}.", hint)


def _import_notices(blob: Blob, names: Iterable[str]) -> list[Notice]:
    others = [name for name in names if not _DATA_ONLY.fullmatch(name)]
    if dangerous := [name for name in others if _DANGEROUS.fullmatch(name)]:
        message = (
            f"Loading {blob.name} would call {first_few(dangerous, 5)}, which can run any code. "
            "Nothing was run here. Do not load it unless you trust its maker."
        )
        return [Notice(code="dangerous-pickle", severity="warning", message=message)]
    message = (
        f"Loading {blob.name} would import {first_few(others, 5)}, beyond plain tensors. "
        "Nothing was run here, and those names were not judged."
    )
    return [Notice(code="pickle-imports", severity="note", message=message)] if others else []


def _from_zip(blob: Blob, walker: Walker) -> Contents:
    try:
        archive = zipfile.ZipFile(cast(BinaryIO, Stream(blob)))
    except zipfile.BadZipFile as error:
        problem = "is truncated or damaged, like a download that was cut: its zip has no directory"
        raise _refuse(blob, problem) from error
    entries = {entry.filename: entry for entry in archive.infolist()}
    name = next((name for name in entries if re.fullmatch(r"[^/]*/data\.pkl", name)), None)
    if name is None:
        problem = "is a zip archive, but has no data.pkl as a torch file has"
        raise _refuse(blob, problem, "If it holds a model, unpack it first.")
    if entries[name].file_size > LARGEST_PICKLE_BYTES:
        raise ValueError(f"it is over {format_size(LARGEST_PICKLE_BYTES)}")
    if entries[name].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("it is compressed in a way that torch does not read")
    del entries[name].CRC  # torch can be told to write none, and checks none
    with archive.open(entries[name]) as file:
        contents = Contents(walker.walk(io.BytesIO(file.read(LARGEST_PICKLE_BYTES))))
    for key, size in contents.storages.items():
        entry = entries.get(f"{name.removesuffix('.pkl')}/{key}")
        if entry is None or entry.file_size < size:
            raise _refuse(blob, f"is damaged: the data of storage {key[:40]} is missing or short")
    if sum(entry.compress_size for entry in entries.values()) > blob.size:
        raise _refuse(blob, "is damaged: its directory claims more bytes than the file has")
    return contents


def _from_legacy(blob: Blob, walker: Walker) -> Contents:
    """Five pickles: a magic number, a version, the machine, the object, and the storages' keys."""
    stream = cast(BinaryIO, Stream(blob))
    pickles: list[Any] = [walker.walk(stream) for _ in range(5)]
    contents, keys = Contents(pickles[3]), pickles[4]
    count = len(keys.items) if isinstance(keys, Thing) else 0
    end = stream.tell() + 8 * count + sum(contents.storages.values())
    if end > blob.size:
        share = f"{blob.size:,} of its {end:,} bytes"
        raise _refuse(blob, f"is truncated, like a download that was cut: it has {share}")
    return contents


def read_torch(blob: Blob, cancel: CancelToken | None = None) -> Header:
    walker = Walker(cancel)
    try:
        contents = (_from_zip if blob.read(0, 2) == b"PK" else _from_legacy)(blob, walker)
    except (
        ValueError,
        OSError,
        EOFError,
        RuntimeError,
        OverflowError,
        struct.error,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        problem = f"is truncated or damaged: its pickle cannot be followed ({str(error)[:100]})"
        warnings = [n.message for n in _import_notices(blob, walker.names) if n.severity != "note"]
        raise _refuse(blob, problem, " ".join(warnings) or AGAIN) from error
    return Header(
        tensors=tuple(contents.tensors()),
        metadata=contents.facts,
        notices=tuple(_import_notices(blob, walker.names)),
    )
