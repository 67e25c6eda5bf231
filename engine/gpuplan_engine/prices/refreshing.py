"""`prices refresh`: each provider's catalogues are tried in turn, and the first good one stored."""

import datetime
import os
import queue
import threading
import time
import urllib.parse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..core.cancel import CancelToken
from ..core.errors import GpuplanError, InputError, MissingError
from ..core.text import clean
from ..schema.common import Notice, OnProgress, Progress
from ..schema.prices import Offer, ProviderRefresh, RefreshReport, RefreshRequest
from ..store.versioned import Unusable
from . import book, gpuhunt, offers, plausibility, skypilot, snapshot, stored, summary
from .download import Unreachable, fetch
from .listings import Refused

_GPUHUNT = "gpuhunt"
_SYNONYMS = {
    "lambdalabs": "lambda",
    "vastai": "vast",
    "datacrunch": "verda",
    "google": "gcp",
    "oracle": "oci",
}
_MOST_DOWNLOADS = 4  # a version, a zip file, SkyPilot's file and its mirror
_NEWER = "a newer gpuplan stored the last refresh; upgrade, or replace it with --force"
_UNCOVERED = "no address was given for a catalogue that has it"


@dataclass
class _Outcome:
    """With no `offers`, the old prices stay. `faults` say what went wrong, and where."""

    provider: str
    offers: list[Offer] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    unreachable: bool = False

    @property
    def reason(self) -> str:
        return "; ".join(self.faults)


def _providers(names: tuple[str, ...]) -> list[str]:
    known, chosen = list(snapshot.by_provider()), set()
    for name in (part for given in names for part in given.split(",")):
        key = "".join(filter(str.isalnum, name.lower()))
        if (provider := _SYNONYMS.get(key, key)) not in known:
            raise InputError(
                "unknown-provider",
                f"No catalogue covers a provider called '{name[:60]}'.",
                f"Choose from {', '.join(known)}, or add its prices in a file of your own.",
            )
        chosen.add(provider)
    return sorted(chosen or known)


def _checked_url(url: str) -> str:
    try:
        parts = urllib.parse.urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not (url.isascii() and url.isprintable()) or set(url) & set(" @?#"):
        raise InputError(
            "bad-url",
            f"'{url.rpartition('@')[2][:80]}' is not a catalogue's address.",
            "Give a folder's http:// or https:// address, with no password or query.",
        )
    return url.rstrip("/")


def addresses(request: RefreshRequest) -> dict[str, str]:
    """Each catalogue's base address, in the order in which they are tried."""
    choices = (
        (_GPUHUNT, request.gpuhunt_url, "GPUPLAN_GPUHUNT_URL", gpuhunt.URL),
        ("SkyPilot", request.skypilot_url, "GPUPLAN_SKYPILOT_URL", skypilot.URL),
        (
            "SkyPilot mirror",
            request.skypilot_mirror_url,
            "GPUPLAN_SKYPILOT_MIRROR_URL",
            skypilot.MIRROR_URL,
        ),
    )
    given = {
        name: os.environ.get(variable) or None if url is None else url
        for name, url, variable, _ in choices
    }
    own = {name: _checked_url(url.strip()) for name, url in given.items() if url is not None}
    return own or {name: public for name, _, _, public in choices}


@dataclass(frozen=True)
class _Fetcher:
    request: RefreshRequest
    addresses: dict[str, str]
    today: datetime.date
    stop: CancelToken

    def outcome(self, provider: str) -> _Outcome:
        """Writes nothing, so that it can be abandoned."""
        try:
            held = stored.read(provider)
        except Unusable as unreadable:
            if unreadable.newer and not self.request.force:
                return _Outcome(provider, faults=[_NEWER])
            held = []
        faults: list[str] = []
        silent = 0
        for name in self.addresses:
            if provider not in (gpuhunt.NAMES if name == _GPUHUNT else skypilot.PROVIDERS):
                continue
            try:
                return _Outcome(provider, *self._read(name, provider, held), faults)
            except Refused as refused:
                faults.append(f"{name}: {refused}")
                silent += isinstance(refused, Unreachable)
        reasons = faults or [_UNCOVERED]
        return _Outcome(provider, faults=reasons, unreachable=silent == len(faults) > 0)

    def _read(self, name: str, provider: str, held: list[Offer]) -> tuple[list[Offer], list[str]]:
        base, seconds = self.addresses[name], self.request.timeout_seconds
        host = urllib.parse.urlsplit(base).netloc
        public = base in (gpuhunt.URL, skypilot.URL, skypilot.MIRROR_URL)
        where = "" if public else f" at {host}"
        if name == _GPUHUNT:
            folder = f"{base}/{gpuhunt.NAMES[provider]}"
            latest = fetch(f"{folder}/version", seconds, self.stop)
            version, date = gpuhunt.version(latest.data, self.today)
            archive = fetch(f"{folder}/{version}/catalog.zip", seconds, self.stop)
            parsed = gpuhunt.parse(gpuhunt.unzip(archive.data, provider), provider)
            source, whole = f"{name} {version}{where}", True
        else:
            data, whole = fetch(f"{base}/{provider}/vms.csv", seconds, self.stop)
            parsed, date = skypilot.parse(data, provider), self.today
            source = f"{name} catalogue{where}, dated by its download"
        new = offers.build(parsed, provider, date.isoformat(), source)
        plausibility.check(new, held, known_whole=whole, force=self.request.force)
        return new, parsed.left_out


def _gather(fetcher: _Fetcher, providers: list[str], cancel: CancelToken) -> Iterator[_Outcome]:
    """Outcomes as they come. A name lookup cannot be interrupted, so the threads are daemons."""
    finished: queue.SimpleQueue[_Outcome | Exception] = queue.SimpleQueue()

    def work(provider: str) -> None:
        try:
            finished.put(fetcher.outcome(provider))
        except Exception as error:  # the job boundary: raised again in the caller's thread
            finished.put(error)

    for provider in providers:
        threading.Thread(target=work, args=(provider,), name="prices", daemon=True).start()
    waiting = set(providers)
    deadline = time.monotonic() + fetcher.request.timeout_seconds * (_MOST_DOWNLOADS + 1) + 5
    while waiting and time.monotonic() < deadline:
        cancel.check()
        try:
            outcome = finished.get(timeout=0.05)
        except queue.Empty:
            continue
        if isinstance(outcome, Exception):
            raise outcome
        waiting.remove(outcome.provider)
        yield outcome
    for provider in waiting:
        yield _Outcome(provider, faults=["no answer (timed out)"], unreachable=True)


def _store(outcome: _Outcome) -> None:
    try:
        stored.write(outcome.offers)
    except OSError as error:
        folder = stored.path(outcome.provider).parent
        outcome.offers, outcome.left_out = [], []
        outcome.faults = [clean(f"cannot write in {folder} ({error.strerror})")]


def _reasons(outcomes: list[_Outcome]) -> dict[str, str]:
    """Providers that share a reason are named together."""
    providers = defaultdict(list)
    for outcome in outcomes:
        if outcome.faults:
            providers[outcome.reason].append(outcome.provider)
    return {", ".join(names): reason for reason, names in providers.items()}


def _failure(outcomes: list[_Outcome]) -> GpuplanError:
    reasons = " ".join(f"For {names}, {reason}." for names, reason in _reasons(outcomes).items())
    message = f"No prices were refreshed, and the old ones stay. {reasons}"
    answered = any(not o.unreachable and o.faults != [_UNCOVERED] for o in outcomes)
    if any(outcome.unreachable for outcome in outcomes) and not answered:
        return MissingError(
            "no-network", message, "Check the connection or HTTPS_PROXY. Plans work without it."
        )
    return InputError(
        "prices-not-refreshed",
        message,
        "Try again later, or add current prices yourself: `gpuplan prices template`.",
    )


def _notices(outcomes: list[_Outcome]) -> Iterator[Notice]:
    for names, reason in _reasons([o for o in outcomes if not o.offers]).items():
        message = f"Kept the old prices of {names}: {reason}."
        yield Notice(code="prices-kept", severity="warning", message=message)
    for names, reason in _reasons([o for o in outcomes if o.offers]).items():
        message = f"Used a fallback catalogue for {names}. {reason}."
        yield Notice(code="prices-fallback", severity="note", message=message)
    for outcome in outcomes:
        if outcome.left_out:
            message = f"Left out of {outcome.provider}: {'; '.join(outcome.left_out)}."
            yield Notice(code="prices-left-out", severity="note", message=message)


def _report(outcomes: list[_Outcome], today: datetime.date) -> RefreshReport:
    prices = book.published()
    held = {row.provider: row for row in summary.providers(prices, today)}
    rows = tuple(
        ProviderRefresh(
            provider=outcome.provider,
            status="refreshed" if outcome.offers else "kept",
            offers=held[outcome.provider].offers,
            date=held[outcome.provider].date,
            source=held[outcome.provider].source,
            reason=outcome.reason or None,
        )
        for outcome in outcomes
    )
    notices = (*_notices(outcomes), *prices.notices)
    return RefreshReport(providers=rows, gpus=summary.cards(prices), notices=notices)


def refresh(request: RefreshRequest, progress: OnProgress, cancel: CancelToken) -> RefreshReport:
    """Providers stored before a cancellation stay refreshed."""
    providers = _providers(request.providers)
    if not 0 < request.timeout_seconds <= 3600:
        raise InputError(
            "bad-timeout",
            f"A download cannot be limited to {request.timeout_seconds:g} seconds.",
            "Give --timeout more than 0 and at most 3600.",
        )
    fetcher = _Fetcher(request, addresses(request), datetime.date.today(), CancelToken())
    outcomes: list[_Outcome] = []
    cancel.check()
    progress(Progress(stage=f"Downloading prices: 0 of {len(providers)}"))
    try:
        for outcome in _gather(fetcher, providers, cancel):
            if outcome.offers:
                _store(outcome)
            outcomes.append(outcome)
            progress(Progress(stage=f"Downloading prices: {len(outcomes)} of {len(providers)}"))
    finally:
        fetcher.stop.cancel()
    outcomes.sort(key=lambda outcome: outcome.provider)
    if not any(outcome.offers for outcome in outcomes):
        raise _failure(outcomes)
    return _report(outcomes, fetcher.today)
