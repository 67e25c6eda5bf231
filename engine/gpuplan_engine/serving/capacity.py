"""Adds up what a GPU holds, judges it against the card, and finds the most that fits."""

from bisect import bisect_left
from collections.abc import Callable

import msgspec

from ..catalog.gpus import DEFAULT_CONTEXT_BYTES, DEFAULT_CONTEXT_HIGH_BYTES
from ..schema.common import Verdict
from ..schema.serving import ServingBreakdown
from .checking import MOST_TOKENS
from .job import Cache, Engine, Span, added
from .weights import Weights

_GUESSED_WIDTH_MARGIN = 2
_OTHER_VENDOR_MARGIN = 2


class Load(msgspec.Struct, frozen=True):
    """What one GPU holds."""

    weights: Span
    cache: Span
    working: Span
    context: Span

    @property
    def total(self) -> Span:
        return added(self.weights, self.cache, self.working, self.context)


def largest_cache(engine: Engine, users: int, tokens: int) -> Cache:
    caches = (engine.cache(stage, users, tokens) for stage in range(len(engine.stages)))
    return max(caches, key=lambda cache: cache.span.likely)


def _largest(fits: Callable[[int], bool], most: int) -> int:
    """The last number up to `most` that fits, or 0. Memory never falls as the number grows."""
    top = 1
    while top < most and fits(top):
        top *= 16
    return bisect_left(range(1, min(top, most) + 1), True, key=lambda number: not fits(number))


class Capacity:
    """A job whose weights are known. Without a GPU there are totals, but no verdict or limits."""

    def __init__(self, engine: Engine, weights: Weights) -> None:
        gpu, model = engine.job.gpu, engine.job.model
        self._engine, self._weights = engine, weights
        self.size = engine.capacity(gpu) if gpu else None
        context = gpu.context_bytes if gpu else DEFAULT_CONTEXT_BYTES
        high = gpu.context_high_bytes if gpu else DEFAULT_CONTEXT_HIGH_BYTES
        self._context = Span(context // 2, context, high)
        self.doubt = 1 if model.hidden_size and model.vocab_size else _GUESSED_WIDTH_MARGIN
        if gpu and gpu.vendor != "NVIDIA":
            self.doubt *= _OTHER_VENDOR_MARGIN

    def _loads(self, users: int, tokens: int) -> list[Load]:
        loads = []
        for stage, weights in enumerate(self._weights.stages):
            low, likely, high = self._engine.working(stage, users, tokens)
            working = Span(low // self.doubt, likely, high * self.doubt)
            cache = self._engine.cache(stage, users, tokens).span
            loads.append(Load(weights, cache, working, self._context))
        return loads

    def breakdown(self, users: int, tokens: int) -> ServingBreakdown:
        load = max(self._loads(users, tokens), key=lambda load: load.total.likely)
        return ServingBreakdown(
            weights_bytes=load.weights.likely,
            kv_cache_bytes=load.cache.likely,
            working_bytes=load.working.likely,
            context_bytes=load.context.likely,
        )

    def total(self, users: int, tokens: int) -> Span:
        totals = [load.total for load in self._loads(users, tokens)]
        return Span(*map(max, zip(*totals, strict=True)))

    def verdict(self, users: int, tokens: int) -> Verdict | None:
        if self.size is None:
            return None
        total = self.total(users, tokens)
        return "fits" if total.high <= self.size else "tight" if total.likely <= self.size else "no"

    def most_users(self, tokens: int, *, tight: bool = False) -> int | None:
        allowed = ("fits", "tight") if tight else ("fits",)
        if self.size is None:
            return None
        return _largest(
            lambda users: self.verdict(users, tokens) in allowed, self._engine.most_users
        )

    def longest(self, users: int) -> int | None:
        if self.size is None:
            return None
        limit = min(self._engine.job.model.seq_len or MOST_TOKENS, MOST_TOKENS)
        return _largest(lambda tokens: self.verdict(users, tokens) == "fits", limit)
