"""The prices in force: the snapshot, refreshed copies in its place, and the user's own files."""

import datetime
from collections.abc import Iterable

from msgspec.structs import replace

from ..core.text import clean
from ..schema.common import Notice
from ..schema.gpus import Gpu
from ..schema.prices import Offer, PriceBook
from ..store.versioned import Unusable
from . import matching, snapshot, stored, user_file

OLD_AFTER_DAYS = 30


def published() -> PriceBook:
    """Without the user's files. A stored copy that cannot be read is a warning."""
    offers: list[Offer] = []
    notices = []
    for provider, shipped in snapshot.by_provider().items():
        try:
            refreshed = stored.read(provider)
        except Unusable as unreadable:
            refreshed = []
            notices.append(_unreadable_notice(provider, newer=unreadable.newer))
        # After an upgrade, the snapshot can be the later of the two.
        offers += refreshed if refreshed and refreshed[0].date >= shipped[0].date else shipped
    return PriceBook(offers=tuple(offers), notices=tuple(notices))


def _unreadable_notice(provider: str, *, newer: bool) -> Notice:
    fault = "were stored by a newer gpuplan" if newer else "are damaged"
    fix = "Upgrade gpuplan to use them." if newer else "`gpuplan prices refresh` replaces them."
    return Notice(
        code="prices-newer-format" if newer else "prices-damaged",
        severity="warning",
        message=clean(
            f"{provider}'s prices in {stored.path(provider)} {fault}; using the snapshot. {fix}"
        ),
    )


def _described(offers: tuple[Offer, ...], cards: tuple[Gpu, ...]) -> tuple[Offer, ...]:
    """A card that the user describes brings in the published offers of that name and memory."""
    if not cards:
        return offers
    named = {matching.name_key(card.name): card for card in cards}

    def described(offer: Offer) -> Offer:
        card = named.get(matching.name_key(offer.listed_gpu))
        if card and offer.memory_bytes and matching.has_memory(card, offer.memory_bytes):
            return replace(offer, gpu=card.name)
        return offer

    return tuple(offer if offer.gpu else described(offer) for offer in offers)


def load(files: tuple[str, ...] = (), today: datetime.date | None = None) -> PriceBook:
    """Never uses the network. Raises `InputError` for a bad file of the user's."""
    public, mine = published(), user_file.read(files, today or datetime.date.today())
    return PriceBook(
        offers=_described(public.offers, mine.gpus) + mine.offers,
        own=mine.own,
        gpus=mine.gpus,
        notices=public.notices + mine.notices,
    )


def age_days(date: str, today: datetime.date | None = None) -> int:
    return max(0, ((today or datetime.date.today()) - datetime.date.fromisoformat(date)).days)


def age_notices(offers: Iterable[Offer], today: datetime.date | None = None) -> list[Notice]:
    """Warns of offers more than `OLD_AFTER_DAYS` old: once for published ones, once for files."""
    dated = {(user_file.is_source(s), date) for s, date in {(o.source, o.date) for o in offers}}
    notices = []
    for mine, whose, fix in (
        (False, "Prices", "`gpuplan prices refresh` downloads current ones."),
        (True, "Your own prices", "Check them, and update the file."),
    ):
        old = sorted(d for m, d in dated if m == mine and age_days(d, today) > OLD_AFTER_DAYS)
        if old:
            dates = old[0] if len(old) == 1 else f"{old[0]} to {old[-1]}"
            message = f"{whose} from {dates} are over {OLD_AFTER_DAYS} days old. {fix}"
            notices.append(Notice(code="prices-old", severity="warning", message=message))
    return notices
