"""A language model's file, with its KV cache: under llama.cpp for GGUF, else transformers."""

import os
import posixpath
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from msgspec.structs import replace

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.units import format_size
from ..schema.common import Verdict
from ..schema.gpus import Gpu
from ..schema.serving import KvCacheRequest
from ..schema.stages import FilesRequest, Layers, Suggestion
from ..schema.weights import Weights
from ..serving.capacity import Capacity
from ..serving.checking import checked
from ..serving.from_gguf import from_gguf
from ..serving.job import Engine
from ..serving.llama_cpp_engine import DEFAULT_CHUNK, WHOLE_AND_ALONE, LlamaCpp
from ..serving.model import Model, warning
from ..serving.opening import open_model
from ..serving.settling import settle
from ..serving.weights import weights_of
from ..sources import gguf
from ..sources.hub_links import HubLink, hub_link
from .need import PICTURE_SETTINGS, Need, allowance, ignored, loaded_bytes

_NOT_MODELLED = ("unknown-architecture", "unsupported-model", "bad-config", "bad-gguf")
_USEFUL_TOKENS = 512


def _on_hub(weights: Weights) -> tuple[HubLink, str, str]:
    """With the folder and the name of its first file, whose address ends in `REVISION/PATH`."""
    link = hub_link(weights.source)
    assert link
    path = weights.files[0].partition(f"/{link.repo}/resolve/")[2].partition("/")[2]
    return link, *posixpath.split(unquote(path))


def _hub_gguf(weights: Weights, cancel: CancelToken) -> Model:
    from ..sources.hub_files import HubShelf

    link, folder, name = _on_hub(weights)
    shelf = HubShelf(link, folder, cancel)
    if (blob := shelf.open(name)) is None:
        raise InputError("model-not-found", f"The hub no longer has {name}.", "Try again.")
    return replace(from_gguf(gguf.read_model(shelf, name, blob), name), location=name)


def _model(weights: Weights, cancel: CancelToken) -> Model:
    """Raises `InputError` if its cache is not known."""
    file = weights.files[0]
    if weights.format == "gguf":
        local = os.path.exists(file)
        return open_model(KvCacheRequest(model=file)) if local else _hub_gguf(weights, cancel)
    # The metadata has a model_type only from a config.json that describes this very file.
    if "model_type" not in weights.metadata:
        message = "No config.json beside it describes this language model."
        raise InputError("unsupported-model", message, "")
    if os.path.exists(file):
        return open_model(KvCacheRequest(model=os.path.dirname(os.path.abspath(file))))
    link, folder, _ = _on_hub(weights)
    if folder:  # the config at the top would be another model's
        message = "The config.json of a model in a subfolder on the hub is not read."
        raise InputError("unsupported-model", message, "")
    return open_model(KvCacheRequest(model=f"{link.repo}@{link.revision}"))


@dataclass(frozen=True)
class _Served:
    """`beside` is what else the GPU holds: other files, and the reserve."""

    engine: Engine
    beside: int

    @property
    def capacity(self) -> Capacity:
        weights = weights_of(self.engine)
        assert not isinstance(weights, str)
        capacity = Capacity(self.engine, weights)
        if capacity.size is not None:
            capacity.size -= self.beside
        return capacity

    @property
    def size(self) -> tuple[int, int]:
        request = self.engine.job.request
        return request.batch_size, request.seq_len or 1

    @property
    def verdict(self) -> Verdict | None:
        return self.capacity.verdict(*self.size)

    @property
    def fits(self) -> bool:
        return self.verdict == "fits"


def _layers(served: _Served, engine: LlamaCpp) -> tuple[Layers, int | None]:
    """With the weights left in RAM. llama.cpp counts the output as a layer, and takes the last."""
    places = engine.job.model.layers + 1
    if engine.job.gpu is None:
        return Layers(total=places, on_gpu=None, flags=None), None
    whole = served.capacity.breakdown(*served.size).weights_bytes

    def fits_from(first: int) -> bool:
        engine.place([range(first, places)])
        return served.fits

    first = bisect_left(range(places), True, key=fits_from)
    engine.place([range(first, places)])
    left = whole - served.capacity.breakdown(*served.size).weights_bytes
    engine.place([range(places)])
    flags = engine.launch(places - first) if first else engine.launch()
    return Layers(total=places, on_gpu=places - first, flags=flags), left


def _suggestions(served: _Served, asked: KvCacheRequest) -> list[Suggestion]:
    job, (users, tokens), found = served.engine.job, served.size, []
    before = served.capacity.total(users, tokens).likely
    longest = (served.capacity.longest(users) or 0) // 256 * 256
    if longest >= _USEFUL_TOKENS and longest != tokens:
        change = before - served.capacity.total(users, longest).likely
        found.append(
            Suggestion(
                code="longest-context",
                title=f"{'Up to' if longest > tokens else 'Use'} {longest:,} tokens of context",
                detail="That is the longest at which the whole model fits on the GPU.",
                saves_bytes=change if change > 0 else None,
                verdict="fits",
                settings={"seq_len": longest},
            )
        )
    if isinstance(served.engine, LlamaCpp) and asked.kv_dtype is None and not served.fits:
        try:
            engine = settle(replace(asked, kv_dtype="q8_0"), job.model, job.gpu)
        except InputError:  # its heads are no whole blocks
            return found
        assert isinstance(engine, LlamaCpp)
        lighter = _Served(engine, served.beside)
        layers, _ = _layers(lighter, engine)
        if (saved := before - lighter.capacity.total(users, tokens).likely) > 0:
            found.append(
                Suggestion(
                    code="quantised-cache",
                    title="Keep the KV cache in 8 bits",
                    detail=f"With --kv-dtype q8_0, {layers.on_gpu} of {layers.total} layers fit.",
                    saves_bytes=saved,
                    verdict="offloads" if lighter.verdict == "no" else lighter.verdict,
                )
            )
    return found


def language_need(
    request: FilesRequest,
    main: Weights,
    read: Sequence[Weights],
    gpu: Gpu | None,
    cancel: CancelToken,
) -> Need:
    try:
        model = _model(main, cancel)
    except InputError as error:
        if error.code not in _NOT_MODELLED:
            raise
        return allowance(request, read, gpu, error.message)
    if not model.cached or (model.source == "gguf" and not model.file_bytes):
        return allowance(request, read, gpu, f"{model.name} has no layers that keep a cache.")
    asked = checked(
        KvCacheRequest(
            model=main.source,
            seq_len=request.seq_len,
            batch_size=request.batch_size or 1,
            kv_dtype=request.kv_dtype,
            weight_bytes=None if model.source == "gguf" else loaded_bytes([main]),
        )
    )
    engine, others = settle(asked, model, gpu), [one for one in read if one is not main]
    extra, reserve = loaded_bytes(others), request.reserve_bytes or 0
    served = _Served(engine, extra + reserve)
    parts = served.capacity.breakdown(*served.size)
    assumptions = [words for words in engine.assumptions if words != WHOLE_AND_ALONE]
    notices = [*engine.notices, *ignored(request, PICTURE_SETTINGS, "this is a language model")]
    reasons = [notice.message for notice in engine.notices if notice.code == "standard-attention"]
    if others:
        reasons.append("The other files' weights are counted, and not their working memory.")
        notices.append(warning("other-files", reasons[-1]))
    layers, offloaded = None, None
    if isinstance(engine, LlamaCpp):
        layers, offloaded = _layers(served, engine)
        if not os.path.exists(main.files[0]):
            assumptions.append("The command takes the file as downloaded to the working folder.")
        if in_ram := (model.file_bytes or {}).get(None):
            assumptions.append(f"llama.cpp keeps {format_size(in_ram)} of input tables in RAM.")
        if offloaded:
            assumptions.append(
                f"A step is {DEFAULT_CHUNK} tokens of a prompt, for which the layers in RAM cross "
                "the bus. For each new token they run on the CPU instead, at the pace of its RAM."
            )
    elif gpu and (room := gpu.usable_bytes - served.beside - parts.context_bytes) > 0:
        room -= parts.kv_cache_bytes + parts.working_bytes
        offloaded = max(parts.weights_bytes - room, 0) if room > 0 else None
        assumptions.append("The weights load as stored. Any in RAM cross the bus for each token.")
    return Need(
        label="Generate",
        weights=parts.weights_bytes + extra,
        working=parts.kv_cache_bytes + parts.working_bytes,
        reserve=reserve,
        context=parts.context_bytes,
        high=served.capacity.total(*served.size).high + served.beside,
        offloaded=offloaded,
        method=f"The formula of `kv-cache` for {engine.job.request.engine}. {engine.range_basis}",
        confidence="low" if reasons else "medium",
        reasons=(*reasons, "Weights and cache are exact, and working memory is a formula."),
        seq_len=engine.job.request.seq_len,
        cache=parts.kv_cache_bytes,
        layers=layers,
        suggestions=tuple(_suggestions(served, asked)) if gpu else (),
        assumptions=tuple(assumptions),
        notices=tuple(notices),
    )
