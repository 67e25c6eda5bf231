"""Reads the header of a GGUF file, or of every part of a split one, within fixed limits.

The format is ggml's docs/gguf.md. The `gguf` package is not used: it needs numpy, builds an array
for every token of the vocabulary, and sets no limit on what a damaged count may ask for.
"""

import math
import os
import re
import struct
from itertools import pairwise
from pathlib import Path
from typing import TypeAlias

import msgspec

from ..core.errors import InputError
from ..core.paths import in_any_case, typed_path
from ..core.units import GIB, MIB, format_size
from .blobs import AGAIN, Blob, LocalBlob, LocalShelf, Shelf, Stream
from .ggml import GGML_TYPES as GGML_TYPES

MAGIC = b"GGUF"
MOST_KEYS = 1 << 16
MOST_TENSORS = 1 << 18
MOST_PARTS = 2000
MOST_DIMENSIONS = 5  # ggml has 4, and video models converted for ComfyUI have 5
MOST_VALUES = 1 << 22  # read or stepped over one by one, in the whole header
MOST_SINGLE_VALUES = 1 << 18  # those that cost a call each: texts that are kept, and arrays
DEEPEST_NESTING = 4
LONGEST_NAME_BYTES = 1 << 16
LONGEST_STRING_BYTES = 64 * MIB
LONGEST_KEPT_ARRAY = 4096
LARGEST_HEADER_BYTES = GIB // 4

_NUMBERS = dict(zip((0, 1, 2, 3, 4, 5, 6, 7, 10, 11, 12), "BbHhIif?Qqd", strict=True))
_STRING, _ARRAY = 8, 9
_PART = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)


class LongArray(msgspec.Struct, frozen=True, kw_only=True):
    """Stands for an array of over `LONGEST_KEPT_ARRAY` items, such as the vocabulary."""

    length: int


Value: TypeAlias = "int | float | bool | str | LongArray | tuple[Value, ...]"


class TensorInfo(msgspec.Struct, frozen=True, kw_only=True):
    """`shape` is in ggml's order, rows first. For a `type` that is not known, and so named by
    its number, `size_bytes` is the distance to the next tensor."""

    name: str
    shape: tuple[int, ...]
    type: str
    size_bytes: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Gguf(msgspec.Struct, frozen=True, kw_only=True):
    """`metadata` is the first part's. Its strings are other people's text, and not yet cleaned."""

    files: tuple[str, ...]
    version: int
    metadata: dict[str, Value]
    tensors: tuple[TensorInfo, ...]
    file_bytes: int = 0


class _Reader:
    def __init__(self, blob: Blob) -> None:
        self._file, self._shown_as = Stream(blob), blob.name
        self.size, self.position = blob.size, 0
        self.order, self._values, self._singles = "<", 0, 0

    def refuse(self, problem: str, hint: str = AGAIN) -> InputError:
        return InputError("bad-gguf", f"{self._shown_as} {problem}.", hint)

    def damaged(self, problem: str) -> InputError:
        return self.refuse(f"is damaged: {problem}")

    def _advance(self, count: int) -> None:
        self.position += count
        if self.position > self.size:
            raise self.refuse(f"is truncated or damaged: it ends in its header, at {self.size:,} B")
        if self.position > LARGEST_HEADER_BYTES:
            raise self.damaged(f"its header is over {format_size(LARGEST_HEADER_BYTES)}")

    def take(self, count: int) -> bytes:
        self._advance(count)
        return self._file.read(count)

    def _skip(self, count: int) -> None:
        """Reads through it, so that a server that sends only whole files can still be used."""
        self._advance(count)
        while (left := self.position - self._file.tell()) > 0:
            self._file.read(min(left, MIB))

    def _skip_strings(self, count: int) -> None:
        """Most of a header is the vocabulary, so this loop is most of the time."""
        unpack = struct.Struct(f"{self.order}Q").unpack_from
        while count:
            held, start = self._file.ahead(8)
            place, last = start, len(held) - 8
            while count and place <= last:
                place += 8 + unpack(held, place)[0]
                count -= 1
            self._skip(place - start or 8)

    def numbers(self, code: str, count: int = 1) -> tuple[int, ...]:
        layout = f"{self.order}{count}{code}"
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def count(self, code: str, most: int, what: str) -> int:
        (count,) = self.numbers(code)
        if count > most:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {most:,}")
        return count

    def string(self, longest: int) -> str:
        return self.take(self.count("Q", longest, "bytes in a string")).decode("utf-8", "replace")

    def value(self, kind: int, depth: int = 0) -> Value:
        self._singles += 1
        if self._singles > MOST_SINGLE_VALUES:
            raise self.damaged(f"it holds more than {MOST_SINGLE_VALUES:,} texts and arrays")
        if kind in _NUMBERS:
            return self.numbers(_NUMBERS[kind])[0]
        if kind == _STRING:
            return self.string(LONGEST_STRING_BYTES)
        if kind != _ARRAY:
            raise self.damaged(f"there is no value type {kind}")
        if depth == DEEPEST_NESTING:
            raise self.damaged(f"its arrays are nested more than {DEEPEST_NESTING} deep")
        (kind,), (length,) = self.numbers("I"), self.numbers("Q")
        kept = length <= LONGEST_KEPT_ARRAY
        if kind in _NUMBERS and not kept:
            self._skip(length * struct.calcsize(self.order + _NUMBERS[kind]))
            return LongArray(length=length)
        self._values += length
        if self._values > MOST_VALUES:
            raise self.damaged(f"its arrays hold more than {MOST_VALUES:,} values")
        if kind in _NUMBERS:
            return self.numbers(_NUMBERS[kind], length)
        if kept:
            return tuple(self.value(kind, depth + 1) for _ in range(length))
        if kind == _STRING:
            self._skip_strings(length)
        else:
            for _ in range(length):
                self.value(kind, depth + 1)
        return LongArray(length=length)


def _version(reader: _Reader) -> int:
    start = reader.take(min(len(MAGIC), reader.size))
    if start != MAGIC:
        if start == b"vers":
            raise reader.refuse("looks like a Git LFS pointer", "Run `git lfs pull` beside it.")
        raise reader.refuse("is not a GGUF file" if start else "is empty")
    (version,) = reader.numbers("I")
    if version & 0xFFFFFF == 0:  # the format has no mark for big-endian files but this
        reader.order, version = ">", version >> 24
    if version not in (2, 3):
        raise reader.refuse(f"has GGUF version {version}; versions 2 and 3 can be read")
    return version


def _metadata(reader: _Reader, keys: int) -> dict[str, Value]:
    metadata: dict[str, Value] = {}
    for _ in range(keys):
        key = reader.string(LONGEST_NAME_BYTES)
        if key in metadata:
            raise reader.damaged(f"the key '{key[:60]}' appears twice")
        metadata[key] = reader.value(reader.numbers("I")[0])
    return metadata


def _tensors(reader: _Reader, count: int, alignment: int) -> tuple[TensorInfo, ...]:
    entries, names = [], set()
    for _ in range(count):
        if (name := reader.string(LONGEST_NAME_BYTES)) in names:  # at once, in a file of zeros
            raise reader.damaged("two tensors share a name")
        names.add(name)
        shape = reader.numbers("Q", reader.count("I", MOST_DIMENSIONS, "dimensions in a tensor"))
        (kind,), (offset,) = reader.numbers("I"), reader.numbers("Q")
        entries.append((offset, name, shape, kind))
    start = reader.position + -reader.position % alignment
    offsets = sorted({entry[0] for entry in entries})
    following = dict(pairwise(offsets))
    tensors, end = [], 0
    for offset, name, shape, kind in entries:
        if kind in GGML_TYPES:
            type_name, block, block_bytes = GGML_TYPES[kind]
            if (shape or (1,))[0] % block:
                raise reader.damaged(f"the rows of '{name[:60]}' are not whole {type_name} blocks")
            size = math.prod(shape) // block * block_bytes
        else:
            type_name = f"type {kind}"
            size = max(following.get(offset, reader.size - start) - offset, 1)
        if offset % alignment or offset + size > following.get(offset, offset + size):
            raise reader.damaged(f"the data of '{name[:60]}' is misplaced")
        end = max(end, start + offset + size)
        tensors.append(TensorInfo(name=name, shape=shape, type=type_name, size_bytes=size))
    if end > reader.size:
        raise reader.refuse(f"is truncated: it has {reader.size:,} of its {end:,} bytes")
    if sum(tensor.size_bytes for tensor in tensors) > reader.size:
        raise reader.damaged("its tensors overlap")
    return tuple(tensors)


def _read_part(blob: Blob) -> Gguf:
    reader = _Reader(blob)
    version = _version(reader)
    count = reader.count("Q", MOST_TENSORS, "tensors")
    metadata = _metadata(reader, reader.count("Q", MOST_KEYS, "keys"))
    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise reader.damaged("its alignment is not a power of two")
    return Gguf(
        files=(blob.address,),
        version=version,
        metadata=metadata,
        tensors=_tensors(reader, count, alignment),
        file_bytes=blob.size,
    )


def _joined(shelf: Shelf, name: str, shown_as: str, given: Gguf) -> Gguf:
    def refuse(problem: str, code: str = "bad-gguf") -> InputError:
        hint = "Keep every part of one download in one folder, under its own name."
        return InputError(code, f"{shown_as} is part of a split model, but {problem}.", hint)

    count, named = given.metadata["split.count"], _PART.fullmatch(name)
    if not isinstance(count, int) or not 1 < count <= MOST_PARTS:
        raise refuse(f"its count of parts is not from 2 to {MOST_PARTS:,}")
    if not named or int(named[3]) != count or not 1 <= int(named[2]) <= count:
        raise refuse(f"is not named like NAME-00001-of-{count:05}.gguf")
    names = [f"{named[1]}-{index + 1:05}-of-{count:05}{named[4]}" for index in range(count)]
    counts: list[int] = []

    def read(other: str) -> Gguf:
        if other == name:
            part = given
        elif blob := shelf.open(other):
            part = _read_part(blob)
        else:
            raise refuse(f"{other} is missing", "missing-shard")
        index = names.index(other)
        if (part.metadata.get("split.no"), part.metadata.get("split.count")) != (index, count):
            raise refuse(f"{other} does not hold part {index + 1} of {count}")
        counts.append(len(part.tensors))
        if sum(counts) > MOST_TENSORS:
            raise refuse(f"its parts hold more than {MOST_TENSORS:,} tensors")
        return msgspec.structs.replace(part, metadata={}) if index else part

    parts = shelf.each(read, names)
    if parts[0].metadata.get("split.tensors.count", sum(counts)) != sum(counts):
        raise refuse(f"its parts hold {sum(counts):,} tensors, which is not what the first says")
    return msgspec.structs.replace(
        parts[0],
        files=tuple(part.files[0] for part in parts),
        tensors=tuple(tensor for part in parts for tensor in part.tensors),
        file_bytes=sum(part.file_bytes for part in parts),
    )


def read_model(shelf: Shelf, name: str, blob: Blob) -> Gguf:
    """`blob` is `name` on `shelf`. Any part of a split model gives all of it."""
    model = _read_part(blob)
    if model.metadata.get("split.count", 1) not in (0, 1):
        model = _joined(shelf, name, blob.name, model)
    if len({tensor.name for tensor in model.tensors}) < len(model.tensors):
        raise InputError("bad-gguf", f"{blob.name} is damaged: two tensors share a name.", AGAIN)
    return model


def read_gguf(path: Path, shown_as: str) -> Gguf:
    """A local model. Every failure is an `InputError`, `bad-gguf`."""
    try:
        return read_model(LocalShelf(path.parent, ""), path.name, LocalBlob(path, shown_as))
    except OSError as error:
        message = f"{shown_as} cannot be read: {error.strerror}."
        raise InputError("bad-gguf", message, "Check the path and its permissions.") from error
    except InputError as error:
        raise InputError("bad-gguf", error.message, error.hint) from error


def find_gguf(typed: str) -> Path | None:
    """The GGUF file that a model's name means, if it means one: a file known by its suffix or its
    first bytes, or the only model in a folder that has no config.json."""
    path = Path(typed_path(typed))
    if os.path.isdir(path):
        configured = os.path.exists(in_any_case(path / "config.json"))
        return None if configured else _only_model(path, typed)
    if not os.path.isfile(path):
        return None
    try:
        with path.open("rb") as file:
            return path if file.read(len(MAGIC)) == MAGIC or _has_suffix(path) else None
    except OSError:
        return path if _has_suffix(path) else None


def _has_suffix(path: Path) -> bool:
    return path.suffix.lower() == ".gguf"


def _only_model(folder: Path, typed: str) -> Path | None:
    files = sorted(folder.glob("*.[gG][gG][uU][fF]"), reverse=True)
    models = {
        named[1] if (named := _PART.fullmatch(file.name)) else file.name: file
        for file in files
        if "mmproj" not in file.name.lower()  # a vision projector, not a model
    }
    if len(models) > 1:
        names = ", ".join(sorted(file.name for file in models.values())[:4])
        message = f"The folder {typed} holds {len(models)} GGUF models."
        raise InputError("model-not-found", message, f"Name one, such as {names}.")
    return next(iter(models.values()), None)
