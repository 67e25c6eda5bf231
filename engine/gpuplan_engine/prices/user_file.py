"""The user's own prices, machines and cards, from CSV files."""

import datetime
import os
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ..catalog.gpus import find_gpu
from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..core.units import GIB, format_size
from ..schema.common import Notice
from ..schema.gpus import Gpu
from ..schema.prices import Offer, OwnMachine, PriceBook
from ..store.paths import data_folder
from . import cells, columns, matching, own_cards, sheet
from .rows import Row

TEMPLATE = """\
gpu,usd_per_hour,gpus,provider,instance,memory_gb,bandwidth_gbs,compute_capability,bf16_tflops,note
# H100 SXM,21.50,8,our-cloud,big-box,,,,,An example of a quote. Remove the # to use a row
# RTX 4090,,2,,workstation,,,,,No price: a machine that you own
# RTX 4000 Ada,0.30,1,our-cloud,,20,360,8.9,,A card that gpuplan does not know
"""
_SOURCE = "your file "


def standing_path() -> Path:
    return data_folder() / "my-prices.csv"


def is_source(source: str) -> bool:
    """Whether an offer with this `source` came from a file of the user's."""
    return source.startswith(_SOURCE)


def _key(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower())) or name


def _source(row: Row) -> str:
    return _SOURCE + clean(os.path.basename(row.sheet.name))


def _is_described(row: Row) -> bool:
    return not row.cells.keys().isdisjoint(columns.SPECIFICATIONS)


def _provider(row: Row) -> str | None:
    """A vendor that makes no GPUs is who rents them out."""
    vendor = row.text("vendor") or ""
    return row.text("provider") or (None if vendor.lower() in own_cards.VENDORS else vendor or None)


def _count(row: Row) -> float:
    gpus = row.number("gpus", 0.01, 1024, "x") or 1.0
    if gpus > 1 and not gpus.is_integer():
        raise row.error(
            "gpus", f"{gpus:g} is not a number of GPUs.", "Give a whole number, or under 1."
        )
    return gpus


def _prices(row: Row, gpus: float) -> tuple[float | None, float | None]:
    currency = row.text("currency") or "USD"
    if currency.upper() not in ("USD", "$", "US$"):
        raise row.error("currency", f"'{currency[:20]}' is not US dollars.", cells.DOLLARS_HINT)
    whole, each = row.dollars("usd_per_hour"), row.dollars("usd_per_gpu_hour")
    if whole is None and each is not None:
        whole = round(each * gpus, 6)
    elif whole is not None and each is not None and abs(whole / gpus - each) > 0.011:
        fault = f"{gpus:g} GPUs at {each:g} do not make {whole:g}."
        raise row.error("usd_per_gpu_hour", fault, "Correct one price, or leave it out.")
    return whole, row.dollars("spot_usd_per_hour")


@dataclass
class _Reader:
    today: datetime.date
    offers: list[Offer] = field(default_factory=list)
    own: list[OwnMachine] = field(default_factory=list)
    cards: dict[str, Gpu] = field(default_factory=dict)
    notices: dict[Notice, None] = field(default_factory=dict)
    _found: dict[str, Gpu | InputError] = field(default_factory=dict)

    def note(self, code: str, message: str) -> None:
        self.notices[Notice(code=code, severity="note", message=clean(message))] = None

    def _find(self, name: str) -> Gpu | InputError:
        if name not in self._found:
            try:
                self._found[name] = find_gpu(name)
            except InputError as unknown:
                self._found[name] = unknown
        return self._found[name]

    def define(self, row: Row) -> None:
        """Take in the card that the row describes, if the catalogue lacks it."""
        name = row.text("gpu")
        if not name or not _is_described(row) or isinstance(self._find(name), Gpu):
            return
        card = own_cards.describe(row, name, _source(row), row.date(self.today))
        held = self.cards.setdefault(_key(name), card)
        if (
            replace(card, name=held.name, sources=held.sources, date=held.date, note=held.note)
            != held
        ):
            fault = f"'{name[:60]}' was described before, with other figures."
            raise row.error("gpu", fault, "Describe it once, or give each card its own name.")
        self.note(
            "own-gpu",
            f"{held.name} is taken to have {format_size(held.usable_bytes)} usable: "
            f"{held.usable_source}.",
        )

    def _card(self, row: Row, name: str, gpus: float, memory: int | None) -> Gpu:
        own = self.cards.get(_key(name))
        card = own or self._find(name)
        if isinstance(card, InputError):
            raise row.error(
                "gpu", card.message, f"{card.hint} Or describe it with {own_cards.NEEDS}."
            )
        if memory and gpus >= 1 and not matching.has_memory(card, memory):
            other = None if own else matching.match("", "", name, gpus, memory)
            if not other or not other.gpu or other.gpus != gpus:
                raise row.error(
                    "memory_gb",
                    f"the {card.name} has {card.memory_bytes / GIB:g} GB, not {memory / GIB:g}.",
                    "Give each GPU's memory. A slice has gpus under 1, and a different card "
                    f"needs a name of its own, with {own_cards.NEEDS}.",
                )
            card = other.gpu
        if not _key(name).endswith(_key(card.name)) and not _key(card.name).endswith(_key(name)):
            self.note("gpu-variant", f"'{name}' in {row.sheet.name} is taken as the {card.name}.")
        if not own and _is_described(row):
            self.note(
                "ignored-figures",
                f"For cards in the catalogue, its figures are used and not those in "
                f"{row.sheet.name}. To use yours, give the card a name of its own.",
            )
        return card

    def add(self, row: Row) -> None:
        name = row.text("gpu")
        if not name:
            raise row.error("gpu", "no GPU is named.", "Name one, or start the row with #.")
        gpus, memory = _count(row), row.memory_bytes()
        card = self._card(row, name, gpus, memory)
        on_demand, spot = _prices(row, gpus)
        if on_demand is None and spot is None:
            if gpus < 1:
                raise row.error("gpus", "a slice needs a price.", "Give one, or whole GPUs.")
            machine = row.text("instance") or _provider(row) or card.name
            self.own.append(OwnMachine(name=machine, gpu=card.name, gpus=int(gpus)))
            return
        if gpus < 1 and (not memory or memory > 0.9 * card.memory_bytes):
            memory = round(card.memory_bytes * gpus)
        cited = row.text("source")
        notes = [row.text("note"), "stated as free" if on_demand == 0 else None]
        self.offers.append(
            Offer(
                provider=(_provider(row) or "mine").lower(),
                instance=row.text("instance") or f"{gpus:g}x {card.name}",
                region=row.text("region") or "any",
                gpu=card.name,
                listed_gpu=name,
                gpus=gpus,
                memory_bytes=memory,
                on_demand_usd_per_hour=on_demand,
                spot_usd_per_hour=spot,
                date=row.date(self.today),
                source=_source(row) + (f" ({cited})" if cited else ""),
                note="; ".join(filter(None, notes)) or None,
            )
        )


def read(files: tuple[str, ...], today: datetime.date) -> PriceBook:
    """The standing file if there is one, then `files`. Raises `InputError`."""
    standing = [standing_path()] if os.path.lexists(standing_path()) else []
    named = [Path(typed_path(file)) for file in files]
    paths = {os.path.normcase(os.path.abspath(p)): p for p in (*standing, *named)}
    reader = _Reader(today)
    rows: list[Row] = []
    for table in map(sheet.read, paths.values()):
        rows += (Row(table, line, row) for line, row in table.rows)
        if table.unknown:
            unknown = ", ".join(table.unknown[:12])
            reader.note("ignored-columns", f"Ignored these columns of {table.name}: {unknown}.")
        if not table.rows:
            reader.note("empty-price-file", f"{table.name} has no rows to use.")
    for row in rows:  # first, so that any row of any file can name a card that another describes
        reader.define(row)
    for row in rows:
        reader.add(row)
    return PriceBook(
        offers=tuple(reader.offers),
        own=tuple(reader.own),
        gpus=tuple(reader.cards.values()),
        notices=tuple(reader.notices),
    )
