"""A checked request joined to its model and card, and the terms that every engine answers in."""

import os
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import msgspec

from ..architectures.description import Attention, DenseMlp, LatentAttention
from ..schema.common import Notice
from ..schema.gpus import Gpu
from ..schema.serving import CachePart, KvCacheRequest
from .checking import MOST_USERS
from .model import Model

# Stand-ins for the working memory of a model that does not give its own: an 8B model's, rounded up.
ASSUMED_HIDDEN, ASSUMED_VOCAB = 4096, 152_064


class Span(NamedTuple):
    """Bytes: the figure, and the ends of its range."""

    low: int
    likely: int
    high: int


def exactly(size: int) -> Span:
    return Span(size, size, size)


def around(size: float, low: float, high: float) -> Span:
    return Span(int(size * low), int(size), int(size * high))


def added(*spans: Span) -> Span:
    return Span(*map(sum, zip(*spans, strict=True)))


def whole_units(size: int, unit: int) -> int:
    return -(-size // unit)


class Cache(msgspec.Struct, frozen=True):
    """One GPU's cache. The range reaches `less` below the sum of its parts, and `more` above."""

    parts: tuple[CachePart, ...]
    less: int = 0
    more: int = 0

    @property
    def span(self) -> Span:
        size = sum(part.size_bytes for part in self.parts)
        return Span(size - self.less, size, size + self.more)


class Job(msgspec.Struct, frozen=True, kw_only=True):
    """`request` has its defaults filled in. `dtype` is what the model computes in."""

    request: KvCacheRequest
    model: Model
    gpu: Gpu | None
    dtype: str
    key_type: str
    value_type: str

    @property
    def hidden_size(self) -> int:
        return self.model.hidden_size or ASSUMED_HIDDEN

    @property
    def vocab_size(self) -> int:
        return self.model.vocab_size or ASSUMED_VOCAB


class Engine(ABC):
    """How one engine holds a job. Making one refuses what that engine cannot run.

    `stages` are the GPUs that differ, each as the layers it holds, where the index one past the
    last layer is the output. Under tensor parallelism one stage stands for every GPU.
    """

    most_users: ClassVar[int] = MOST_USERS
    range_basis: ClassVar[str]

    def __init__(self, job: Job) -> None:
        self.job = job
        self.stages = [range(job.model.layers + 1)]
        self.assumptions: list[str] = []
        self.notices: list[Notice] = []

    @abstractmethod
    def cache(self, stage: int, users: int, tokens: int) -> Cache: ...

    @abstractmethod
    def working(self, stage: int, users: int, tokens: int) -> Span:
        """All but the weights, the cache and the CUDA context."""

    @abstractmethod
    def launch(self) -> str:
        """What to paste to get this layout."""

    def capacity(self, gpu: Gpu) -> int:
        return gpu.usable_bytes


def token_elements(mixer: Attention | LatentAttention, gpus: int) -> int:
    """Numbers cached for a token in one layer, on one of `gpus` that share the heads."""
    if isinstance(mixer, LatentAttention):
        return mixer.latent_size + mixer.rope_size
    return max(mixer.kv_heads // gpus, 1) * (mixer.key_size + mixer.value_size)


def attention_part(
    mixer: Attention | LatentAttention, layers: int, tokens: int, size: int
) -> CachePart:
    if isinstance(mixer, LatentAttention):
        return CachePart(kind="latent", layers=layers, tokens=tokens, size_bytes=size)
    if mixer.window:
        return CachePart(kind="sliding", layers=layers, tokens=tokens, size_bytes=size)
    return CachePart(kind="full", layers=layers, tokens=tokens, size_bytes=size)


def mlp_elements(job: Job, gpus: int) -> int:
    """Numbers alive for one token in the widest MLP, beside the residual stream."""
    hidden = job.hidden_size
    widths = [
        3 * mlp.width // gpus
        if isinstance(mlp, DenseMlp)
        else mlp.active * (3 * mlp.width // gpus + 2 * hidden)
        for mlp in job.model.mlps
    ]
    return max(widths, default=12 * hidden // gpus)


def loadable(model: Model) -> str | None:
    """The model's location, if it is fit to paste."""
    return model.location if model.location and model.location.isprintable() else None


def hub_name(model: Model) -> tuple[str, str | None]:
    """The folder or hub id to load, or else a word to replace; and the revision."""
    location = loadable(model) if model.source == "config" else None
    if location is None or os.path.isabs(location):
        return location or "MODEL", None
    name, _, revision = location.partition("@")
    return name, revision or None
