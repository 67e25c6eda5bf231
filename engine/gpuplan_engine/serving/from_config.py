"""A model from a transformers config: a known family whole, any other by its standard keys."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ..architectures import decoders
from ..architectures.description import Architecture, Attention, DenseMlp, LatentAttention, Mixer
from ..architectures.families import FAMILIES, SAME_AS
from ..architectures.fields import MOST_LAYERS, MOST_POSITIONS, Fields
from ..architectures.reading import describe
from ..core.errors import InputError
from .model import DTYPE_NAMES, Model, note, read_as_standard, unknown_layout, warning

_DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}
# Of the known families, those whose windows llama.cpp uses. It gives the rest a full cache.
_LLAMA_CPP_SLIDES = ("gemma2", "gemma3_text", "gpt_oss")
_ALIASES = {
    "n_layer": "num_hidden_layers",
    "n_layers": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_heads": "num_attention_heads",
    "n_embd": "hidden_size",
    "d_model": "hidden_size",
    "n_positions": "max_position_embeddings",
}
_UNDERSTOOD = re.compile(
    r"num_key_value_heads|kv_lora_rank|(v_|qk_|qk_rope_|qk_nope_)?head_dim|layer_types"
    r"|(use_)?sliding_window(_pattern)?|max_window_layers|mlp_layer_types|.*_(bias|eps|token_id)"
)
# Words in the name of a field that changes what is cached.
_STRANGE = re.compile(
    r"mamba|ssm|conv(?!ert)|linear_(att|num|key|value)|state_size|recurren|rwkv|hybrid|lightning"
    r"|index_|indexer|kv|key_value|multi_query|query_group|head_(dim|size)|compress|cross_att"
    r"|block_(config|type)|per_layer|attention_chunk|window|swa|local_att|sparse_att|loop|ut_steps"
    r"|layer_types|layers_block|att(n|ention)_(config|layer|type|hidden)|is_encoder_decoder|cycles"
    r"|codebook|decoder_layers|prompt_length"
)
_GENERATES = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_FULL, _SLIDING = "full_attention", "sliding_attention"


def _text(config: Mapping[str, Any]) -> Mapping[str, Any]:
    inner = config.get("text_config")
    return inner if isinstance(inner, dict) else config


def _known(described: Architecture, config: Mapping[str, Any]) -> Model:
    text, cached = _text(config), []
    for index, layer in enumerate(described.layers):
        mixer = layer.mixer
        if isinstance(mixer, Attention) and "cache-ignores-window" in described.traits:
            mixer = msgspec.structs.replace(mixer, window=None)
        if mixer and layer.causal and "bidirectional" not in described.traits:
            cached.append((index, mixer))
    notices = described.notices
    if cached and described.task not in ("causal-lm", "seq2seq"):
        message = f"{described.name} does not generate. This is the cache it keeps if asked to."
        notices += (note("no-generation", message),)
    state = text.get("mamba_ssm_dtype") or text.get("mamba_ssm_cache_dtype")
    return Model(
        name=described.name,
        source="config",
        family=described.family,
        layers=len(described.layers),
        cached=tuple(cached),
        cross=tuple(layer.cross for layer in described.layers if layer.cross),
        hidden_size=described.hidden_size,
        vocab_size=described.vocab_size,
        mlps=tuple(dict.fromkeys(layer.mlp for layer in described.layers if layer.mlp)),
        seq_len=described.position_limit,
        dtype=described.dtype or _dtype(text),
        state_dtype=_DTYPES.get(str(state), "fp32" if described.family == "nemotron_h" else None),
        llama_cpp_slides=described.family in _LLAMA_CPP_SLIDES,
        architecture=described,
        notices=notices,
    )


def _dtype(config: Mapping[str, Any]) -> str | None:
    return _DTYPES.get(str(config.get("dtype") or config.get("torch_dtype")))


def _windows(name: str, f: Fields, layers: int) -> list[int | None]:
    kinds = f.items("layer_types", str)
    if strange := set(kinds or ()) - {_FULL, _SLIDING}:
        raise unknown_layout(name, f"it has layers of type {min(strange):.40}")
    window = f.optional("sliding_window", 0, MOST_POSITIONS)
    if kinds := f.layer_types(layers, (_FULL, _SLIDING)):
        return [f.count("sliding_window") if kind == _SLIDING else None for kind in kinds]
    if not window or not f.switch("use_sliding_window", True):
        return [None] * layers
    if type(period := f.get("sliding_window_pattern")) is not int or period < 1:
        raise unknown_layout(name, "its config has a window, and does not say which layers slide")
    return [window if (index + 1) % period else None for index in range(layers)]


def _standard_mixers(name: str, f: Fields) -> list[Mixer]:
    layers, heads = f.count("num_hidden_layers", most=MOST_LAYERS), f.count("num_attention_heads")
    windows = _windows(name, f, layers)
    if latent := f.optional("kv_lora_rank"):
        if any(windows):
            raise unknown_layout(name, "it has both a latent and a sliding window")
        rope = f.count("qk_rope_head_dim", 0)
        key, value = f.count("qk_nope_head_dim") + rope, f.count("v_head_dim")
        mixer = LatentAttention(
            heads=heads, latent_size=latent, rope_size=rope, key_size=key, value_size=value
        )
        return [mixer] * layers
    kv_heads = f.optional("num_key_value_heads") or heads
    f.quotient("num_attention_heads", heads, "num_key_value_heads", kv_heads)
    key = f.optional("head_dim") or f.quotient(
        "hidden_size", f.count("hidden_size"), "num_attention_heads", heads
    )
    if (f.optional("v_head_dim") or key) != key:
        raise unknown_layout(name, "its keys and values differ in size")
    return [
        Attention(heads=heads, kv_heads=kv_heads, key_size=key, value_size=key, window=window)
        for window in windows
    ]


def _standard(name: str, config: Mapping[str, Any]) -> Model:
    text = _text(config)
    f = Fields(text, {}, _ALIASES, "" if text is config else "text_config.")
    head = next(iter(Fields(config, {}, {}).items("architectures", str) or ()), "")
    like_bert = head.endswith("ForMaskedLM") or "type_vocab_size" in text
    if like_bert and not text.get("is_decoder"):
        return Model(name=name, source="config", layers=0, cached=())
    for key, value in {**config, **text}.items():
        if value and _STRANGE.search(key) and not _UNDERSTOOD.fullmatch(key):
            raise unknown_layout(name, f"its config has {key:.60}")
    if not (head.endswith(_GENERATES) or f.get("num_key_value_heads") or f.get("kv_lora_rank")):
        raise unknown_layout(name, "its config does not show that it generates text")
    for key in ("num_hidden_layers", "num_attention_heads"):
        if f.get(key) is None:
            raise unknown_layout(name, f"its config has no {key}")
    mixers = _standard_mixers(name, f)
    width = f.get("intermediate_size")
    return Model(
        name=name,
        source="config",
        layers=len(mixers),
        cached=tuple(enumerate(mixers)),
        hidden_size=f.optional("hidden_size"),
        vocab_size=f.optional("vocab_size"),
        mlps=(DenseMlp(width=f.count("intermediate_size"), gated=True),) if width else (),
        seq_len=f.optional("max_position_embeddings", most=MOST_POSITIONS),
        dtype=_dtype(config) or _dtype(text),
        llama_cpp_slides=len(set(mixers)) > 1,  # it has no model that slides in every layer
        notices=(read_as_standard(name),),
    )


def _described(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> Architecture | None:
    try:
        return describe(config, None, overrides)
    except InputError as error:
        if error.code != "unknown-architecture":
            raise
        return None


def _shows_whole_cache(config: Mapping[str, Any]) -> bool:
    """Whether a known family's config leaves nothing about its cache to the family's defaults."""
    kind = str(config.get("model_type"))
    family = FAMILIES.get(SAME_AS.get(kind, kind))
    if family is None or family.read is not decoders.llama:
        return False
    shaping = ("num_key_value_heads", "head_dim", "sliding_window")
    stated = all(key in config for key in shaping if key in family.defaults)
    return stated and "full_attention_interval" not in family.defaults


def _despite(error: InputError, config: Mapping[str, Any]) -> Model:
    """A known family's config may lack a size that only its weights depend on."""
    missing = error.code == "bad-config" and error.message.endswith("is missing.")
    if not (missing and _shows_whole_cache(config)):
        raise error
    try:
        model = _standard(str(config.get("model_type")), config)
    except InputError:
        raise error from None
    message = f"{error.message} The cache is read from the standard attention keys."
    family = str(config.get("model_type"))
    return replace(
        model,
        family=family,
        llama_cpp_slides=family in _LLAMA_CPP_SLIDES,
        notices=(warning("standard-attention", message),),
    )


def from_config(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> Model:
    merged = {**config, **overrides}
    try:
        if described := _described(config, overrides):
            return _known(described, merged)
    except InputError as error:
        return _despite(error, merged)
    for key in overrides.keys() - config.keys():
        message = f"The config has no field {key:.60} to override."
        raise InputError("model-arguments", message, "Check its spelling in config.json.")
    classes = Fields(merged, {}, {}).items("architectures", str)
    name, text = str(classes[0] if classes else merged.get("model_type"))[:60], _text(merged)
    if text is merged or not (inner := _described({**text, "architectures": None}, {})):
        return _standard(name, merged)
    if merged.get("is_encoder_decoder") or inner.task != "causal-lm":
        raise unknown_layout(name, "its text model is not a plain decoder")
    model = _known(inner, text)
    assumed = f"Only the {inner.family} text model keeps a cache, and an image counts as tokens."
    dtype = _dtype(merged) or model.dtype
    return replace(model, name=name, architecture=None, dtype=dtype, assumptions=(assumed,))
