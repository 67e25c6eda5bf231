"""From timed copies and readings of the link to figures, a verdict and the price of offloading."""

import statistics
from collections.abc import Mapping, Sequence

import msgspec

from ..catalog.gpus import named_by_driver
from ..core.units import GIB, MIB, format_bandwidth, format_size
from ..schema.bench import (
    Copy,
    Direction,
    HostMemory,
    Link,
    LinkVerdict,
    Measurement,
    Offload,
    Point,
    TransferReport,
)
from ..schema.common import Notice
from ..schema.devices import Device

Kind = tuple[Direction, HostMemory | None]

HEALTHY_SHARE = 0.7
# Below this, the fixed cost of a copy is over a twentieth of its time on a fast link.
TELLING_BYTES = 8 * MIB
# Transfers a second on one lane, and the share of them that the coding leaves.
_LANES = {
    1: (2.5e9, 8 / 10),
    2: (5e9, 8 / 10),
    3: (8e9, 128 / 130),
    4: (16e9, 128 / 130),
    5: (32e9, 128 / 130),
    6: (64e9, 242 / 256),
}
_MODELS = ((1, 16), (8, 4), (8, 16), (70, 4), (32, 16), (70, 16))  # billions of weights, and bits


def link_limit(generation: int | None, width: int | None) -> float | None:
    if not width or generation not in _LANES:
        return None
    transfers, coding = _LANES[generation]
    return transfers * coding / 8 * width


def point(size: int, seconds: Sequence[float]) -> Point:
    return Point(
        size_bytes=size,
        bytes_per_second=size / statistics.median(seconds),
        best_bytes_per_second=size / min(seconds),
    )


def _most_lanes(device: Device) -> int | None:
    """NVML's maximum can be 16 for a card that was built with 8."""
    known = named_by_driver(device.name) if device.name else None
    most = device.link_width_max
    return min(most, known.pcie_lanes) if most and known and known.pcie_lanes else most


def link_of(
    before: Device, loaded: Sequence[Device], points: Mapping[Kind, Sequence[Point]]
) -> tuple[Link, list[Notice]]:
    """The best that was read under load. A reading that the copies outran is not believed."""
    best = max(loaded, key=lambda d: link_limit(d.link_generation, d.link_width) or 0, default=None)
    generation, width = (best.link_generation, best.link_width) if best else (None, None)
    counts = [d.link_replays for d in (before, *loaded) if d.link_replays is not None]
    limit, notices = link_limit(generation, width), []
    crossing = points.get(("h2d", "pinned"), ()), points.get(("d2h", "pinned"), ())
    if not any(crossing):
        crossing = points.get(("h2d", "pageable"), ()), points.get(("d2h", "pageable"), ())
    fastest = max((sizes[-1].bytes_per_second for sizes in crossing if sizes), default=0)
    if limit is None:
        said = "The link's speed could not be read under load, so its share is unknown."
        notices.append(Notice(code="link-unread", severity="note", message=said))
    elif fastest > limit:
        said = (
            f"The driver gave the link as Gen{generation} x{width}, which cannot carry the "
            f"{format_bandwidth(fastest)} measured. "
        )
        generation, limit = None, link_limit(before.link_generation_max, width)
        if limit and fastest <= limit:
            said += f"Shares are of Gen{before.link_generation_max}, the fastest it supports."
        else:
            limit = width = None
            said += "The copies may take another path, such as NVLink, so it is not judged."
        notices.append(Notice(code="link-misread", severity="note", message=said))
    link = Link(
        generation=generation,
        width=width,
        generation_max=before.link_generation_max,
        generation_card=before.link_generation_card,
        width_max=_most_lanes(before),
        limit_bytes_per_second=limit,
        # The counter wraps, and can be reset.
        replays_gained=counts[-1] - counts[0] if counts[1:] and counts[-1] >= counts[0] else None,
    )
    return link, notices


def copies_of(points: Mapping[Kind, Sequence[Point]], link: Link | None) -> tuple[Copy, ...]:
    limit = link.limit_bytes_per_second if link else None
    copies = []
    for (direction, memory), sizes in points.items():
        rate = sizes[-1].bytes_per_second
        copies.append(
            Copy(
                direction=direction,
                host_memory=memory,
                size_bytes=sizes[-1].size_bytes,
                bytes_per_second=rate,
                best_bytes_per_second=sizes[-1].best_bytes_per_second,
                seconds_per_gib=GIB / rate,
                link_share=rate / limit if memory and limit and rate <= limit else None,
                timed_by="clock" if memory == "pageable" else "events",
                sizes=tuple(sizes),
            )
        )
    return tuple(copies)


def _telling(found: Measurement) -> list[tuple[float, Copy]]:
    """The pinned copies that are large enough to judge the link by, each after its share."""
    return [
        (copy.link_share, copy)
        for copy in found.copies
        if copy.host_memory == "pinned" and copy.link_share and copy.size_bytes >= TELLING_BYTES
    ]


def faults(found: Measurement) -> list[tuple[LinkVerdict, Notice]]:
    """Worst first."""
    if not (link := found.link):
        return []
    listed: list[tuple[LinkVerdict, str, str]] = []
    if link.replays_gained:
        said = (
            f"The link's replay counter rose by {link.replays_gained:,} during the test: packets "
            "are being resent. Reseat the card, and check any riser or cable."
        )
        listed.append(("errors", "link-replays", said))
    if link.width and link.width_max and link.width < link.width_max:
        said = (
            f"Under load the link has {link.width} of {link.width_max} lanes. Check the slot and "
            "any riser, and what shares its lanes; some cards and laptops have fewer by design."
        )
        listed.append(("narrow", "link-narrow", said))
    if link.generation and link.generation_max and link.generation < link.generation_max:
        said = (
            f"Under load the link stays at Gen{link.generation}, though card and slot support "
            f"Gen{link.generation_max}. Check the firmware's PCIe and power settings."
        )
        listed.append(("slow", "link-downgraded", said))
    share, copy = min(_telling(found), key=lambda pair: pair[0], default=(1, None))
    if copy and share < HEALTHY_SHARE:
        way = "to" if copy.direction == "h2d" else "from"
        said = (
            f"Pinned copies of {format_size(copy.size_bytes)} {way} the GPU reach "
            f"{int(share * 100)}% of the link's limit, where {HEALTHY_SHARE:.0%} or more is usual. "
            "Look for other traffic, a slot behind the chipset or a switch, or slow RAM."
        )
        listed.append(("slow", "link-slow", said))
    return [
        (verdict, Notice(code=code, severity="warning", message=said))
        for verdict, code, said in listed
    ]


def _offloading(found: Measurement) -> tuple[Offload, ...]:
    pinned, pageable = found.rate("h2d", "pinned"), found.rate("h2d", "pageable")
    sizes = {f"{count}B, {bits}-bit": count * 10**9 * bits // 8 for count, bits in _MODELS}
    return tuple(
        Offload(
            label=label,
            weight_bytes=size,
            pinned_seconds=size / pinned if pinned else None,
            pageable_seconds=size / pageable if pageable else None,
        )
        for label, size in sizes.items()
    )


def report_of(found: Measurement, gpu: int, *, simulated: bool = False) -> TransferReport:
    """Offloading frees nothing on unified memory, so it is not priced there."""
    verdicts = [verdict for verdict, _ in faults(found)]
    return TransferReport(
        **msgspec.structs.asdict(found),
        gpu=gpu,
        link_verdict=verdicts[0] if verdicts else "healthy" if _telling(found) else None,
        offloading=() if found.unified_memory else _offloading(found),
        simulated=simulated,
    )
