"""Finds and names the tensors in what a torch file's pickle would build."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .headers import MOST_TENSORS, Stored
from .pickles import Global, Thing
from .safetensors import BITS, MOST_DIMENSIONS

DEEPEST_NESTING = 200
MOST_VALUES = 4_000_000
LONGEST_NAME = 1000
MOST_FACT_CHARACTERS = 1 << 27  # a pickle can name one long text any number of times

_DTYPES = {
    spelling: dtype
    for dtype, spellings in {
        "f64": "Double float64",
        "f32": "Float float32",
        "f16": "Half float16",
        "bf16": "BFloat16 bfloat16",
        "i64": "Long int64",
        "i32": "Int QInt32 int32",
        "i16": "Short int16",
        "i8": "Char QInt8 int8",
        "u8": "Byte QUInt8 QUInt4x2 QUInt2x4 Untyped uint8",
        "u16": "uint16",
        "u32": "uint32",
        "u64": "uint64",
        "bool": "Bool",
        "c64": "ComplexFloat complex64",
        "c128": "ComplexDouble complex128",
        "f8_e4m3": "float8_e4m3fn",
        "f8_e5m2": "float8_e5m2",
        "f8_e4m3fnuz": "float8_e4m3fnuz",
        "f8_e5m2fnuz": "float8_e5m2fnuz",
        "f8_e8m0": "float8_e8m0fnu",
        "f4": "float4_e2m1fn_x2",
    }.items()
    for spelling in spellings.split()
}
_REBUILDERS = {
    f"torch._utils._rebuild_{kind}" for kind in ("tensor", "tensor_v2", "tensor_v3", "qtensor")
}
_MODULE_PARTS = ("_modules", "_parameters", "_buffers")


@dataclass(frozen=True)
class _View:
    name: str
    shape: tuple[int, ...]
    dtype: str
    start: int
    buffer: bool

    @property
    def size_bytes(self) -> int:
        return math.prod(self.shape) * max(BITS.get(self.dtype, 8) // 8, 1)


def _dtype(named: object) -> str:
    name = (
        named.name.rpartition(".")[2].removesuffix("Storage") if isinstance(named, Global) else ""
    )
    return _DTYPES.get(name, name.lower() or "unknown")


def _count(value: object) -> int:
    if not isinstance(value, int) or not 0 <= value < 1 << 63:
        raise ValueError("a tensor's size is no count")
    return value


def _is_short(value: object) -> bool:
    """Whether it is a whole number that can be written out. `abs` would copy a long one."""
    return isinstance(value, int) and -1e30 < value < 1e30


def _rebuilding(thing: Thing) -> tuple[str, tuple[Any, ...]] | None:
    """The call that makes a tensor. One with attributes, such as an `nn.Buffer`, is wrapped."""
    match thing.maker, thing.arguments:
        case "torch._tensor._rebuild_from_type_v2", (Global() as inner, _, tuple() as arguments, _):
            return (inner.name, arguments) if inner.name in _REBUILDERS else None
    return (thing.maker, thing.arguments) if thing.maker in _REBUILDERS else None


def _children(thing: Thing | tuple[Any, ...]) -> Iterator[tuple[object, Any]]:
    """Each with its key, which is None for a wrapper's contents."""
    if isinstance(thing, tuple):
        yield from enumerate(thing)
        return
    yield from zip(thing.pairs[::2], thing.pairs[1::2], strict=False)
    yield from enumerate(thing.items)
    inner = (*thing.arguments, *(thing.state if isinstance(thing.state, tuple) else [thing.state]))
    for value in inner:
        listed = isinstance(value, Thing) and thing.maker == "collections.OrderedDict"
        if listed and value.items:  # as Python 2 wrote it: a list of [key, value]
            rows = (row.items if isinstance(row, Thing) else row for row in value.items)
            for row in rows:  # every row is yielded, and so counts towards the limit
                is_pair = isinstance(row, list | tuple) and len(row) == 2
                yield (row[0], row[1]) if is_pair else (None, None)
        else:
            yield None, value


class Contents:
    """`storages` has the bytes of each storage, by its key. Raises `ValueError`."""

    def __init__(self, root: Any) -> None:
        self.storages: dict[str, int] = {}
        self.facts: dict[str, str] = {}
        self._dtypes: dict[str, str] = {}
        self._views: dict[str, list[_View]] = defaultdict(list)
        self._seen: set[int] = set()
        self._values = self._tensors = self._characters = 0
        self._visit(root, "", 0, False)

    def _storage(self, stored: object) -> str:
        if not isinstance(stored, Thing) or len(stored.arguments) < 5:
            raise ValueError("a tensor has no storage")
        _, kind, key, _, count = stored.arguments[:5]
        if not isinstance(key, str):
            raise ValueError("a storage has no key")
        self._dtypes.setdefault(key, dtype := _dtype(kind))
        self.storages.setdefault(key, _count(count) * BITS.get(dtype, 8) // 8)
        return key

    def _tensor(self, maker: str, arguments: tuple[Any, ...], name: str, buffer: bool) -> None:
        stored, start, shape, *rest = arguments[:7]
        if not isinstance(shape, tuple) or len(shape) > MOST_DIMENSIONS:
            raise ValueError("a tensor has no shape")
        if (count := self._tensors + 1) > MOST_TENSORS:
            raise ValueError(f"it has more than {MOST_TENSORS:,} tensors")
        self._tensors, key = count, self._storage(stored)
        dtype = _dtype(rest[3]) if maker.endswith("v3") and rest[3:] else self._dtypes[key]
        view = _View(name or "tensor", tuple(map(_count, shape)), dtype, _count(start), buffer)
        self._views[key].append(view)

    def _fact(self, name: str, text: str) -> None:
        self._characters += len(text)
        if self._characters > MOST_FACT_CHARACTERS:
            raise ValueError(f"it holds more than {MOST_FACT_CHARACTERS:,} characters of text")
        self.facts[name] = text

    def _visit(self, value: Any, name: str, depth: int, buffer: bool) -> None:
        self._values += 1
        if self._values > MOST_VALUES:
            raise ValueError(f"it holds more than {MOST_VALUES:,} values")
        if depth > DEEPEST_NESTING:
            raise ValueError(f"it is nested more than {DEEPEST_NESTING} deep")
        if not isinstance(value, Thing | tuple):
            plain = isinstance(value, str | float) or _is_short(value)
            if depth == 1 and name and plain:
                self._fact(name, str(value))
        elif isinstance(value, Thing) and (call := _rebuilding(value)):
            self._tensor(*call, name, buffer)
        elif isinstance(value, Thing) and value.maker == "persistent":
            if value.arguments[:1] == ("storage",):
                self._storage(value)
        elif id(value) not in self._seen:
            self._seen.add(id(value))
            for key, child in _children(value):
                named = isinstance(key, str) or _is_short(key)
                part = str(key) if named and key not in _MODULE_PARTS else ""
                path = ".".join(filter(None, (name, part[:LONGEST_NAME])))[:LONGEST_NAME]
                self._visit(child, path, depth + 1, buffer or (named and key == "_buffers"))

    def tensors(self) -> list[Stored]:
        """Their bytes add up to the storages', since loading a view loads all that it views."""
        tensors: list[Stored] = []
        names = set()
        for key, size in self.storages.items():
            dtype = self._dtypes[key]
            whole = _View(f"storage.{key}", (8 * size // BITS.get(dtype, 8),), dtype, 0, False)
            views = sorted(self._views[key] or [whole], key=lambda view: -view.size_bytes)
            shares, places, left = [], set(), size
            for view in views:
                place = view.start, view.size_bytes
                shares.append(0 if place in places else min(view.size_bytes, left))
                places.add(place)
                left -= shares[-1]
            for view, share in zip(views, shares, strict=True):
                name = view.name if view.name not in names else f"{view.name}#{len(tensors)}"
                names.add(name)
                elements = 8 * share // BITS.get(view.dtype, 8)
                tensors.append(
                    Stored(name, view.shape, view.dtype, elements, share + left, None, view.buffer)
                )
                left = 0
        return tensors
