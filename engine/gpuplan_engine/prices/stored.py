"""Refreshed prices on disk: one file for each provider, replaced whole.

So a reader never sees half a refresh, and two refreshes at once need no lock.
"""

import datetime
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from ..catalog.gpus import all_gpus
from ..core.files import write_atomically
from ..core.text import clean
from ..schema.prices import Offer
from ..store import versioned
from ..store.paths import data_folder

FORMAT = 1
LARGEST_BYTES = 64 << 20
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e9)]


class _Machine(msgspec.Struct, frozen=True, array_like=True):
    """What an instance's offers share. `regions` hold a name, on-demand and spot prices."""

    instance: str
    gpu: str | None
    listed_gpu: str
    gpus: _Positive
    memory_bytes: Annotated[int, msgspec.Meta(gt=0)] | None
    note: str | None
    regions: Annotated[
        list[tuple[str, _Positive | None, _Positive | None]], msgspec.Meta(min_length=1)
    ]


class _Copy(versioned.Versioned, frozen=True):
    date: datetime.date
    source: str
    machines: Annotated[list[_Machine], msgspec.Meta(min_length=1)]


def path(provider: str) -> Path:
    return data_folder() / "prices" / f"{provider}.json"


def read(provider: str) -> list[Offer]:
    """Empty if the provider has never been refreshed. Raises `versioned.Unusable`."""
    # Strict UTF-8: nobody edits this file, so any other byte is damage.
    copy: _Copy | None = versioned.read(
        path(provider),
        LARGEST_BYTES,
        lambda text: versioned.decoded(text, FORMAT, _Copy),
        bytes.decode,
    )
    if copy is None:
        return []
    known = {gpu.name for gpu in all_gpus()}  # another release may have known other cards
    date, source = copy.date.isoformat(), clean(copy.source)
    offers: list[Offer] = []
    for machine in copy.machines:
        instance, listed = clean(machine.instance), clean(machine.listed_gpu)
        gpu = machine.gpu if machine.gpu in known else None
        note = machine.note and clean(machine.note)
        offers += (
            Offer(
                provider=provider,
                instance=instance,
                region=clean(region),
                gpu=gpu,
                listed_gpu=listed,
                gpus=machine.gpus,
                memory_bytes=machine.memory_bytes,
                on_demand_usd_per_hour=on_demand,
                spot_usd_per_hour=spot,
                date=date,
                source=source,
                note=note,
            )
            for region, on_demand, spot in machine.regions
            if on_demand or spot
        )
    return offers


def write(offers: Sequence[Offer]) -> None:
    """`offers` share a provider, a date and a source. Raises `OSError`."""
    regions = defaultdict(list)
    for offer in offers:
        shared = offer.instance, offer.gpu, offer.listed_gpu, offer.gpus, offer.memory_bytes
        prices = offer.region, offer.on_demand_usd_per_hour, offer.spot_usd_per_hour
        regions[(*shared, offer.note)].append(prices)
    first = offers[0]
    machines = [_Machine(*shared, prices) for shared, prices in regions.items()]
    copy = _Copy(FORMAT, datetime.date.fromisoformat(first.date), first.source, machines)
    write_atomically(path(first.provider), msgspec.json.encode(copy))
