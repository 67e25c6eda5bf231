"""From a transformers config to its description."""

from collections.abc import Mapping
from typing import Any

from ..core.errors import InputError
from ..schema.common import Notice
from . import encoders
from .description import Architecture
from .families import FAMILIES, MULTIMODAL, SAME_AS, Family
from .fields import Fields
from .listing import Listing

_SUFFIXES = {
    "causal-lm": "ForCausalLM",
    "seq2seq": "ForConditionalGeneration",
    "masked-lm": "ForMaskedLM",
    "classify": "ForSequenceClassification",
    "token-classify": "ForTokenClassification",
    "question-answering": "ForQuestionAnswering",
    "features": "Model",
}
_IRREGULAR_CLASSES = {
    ("gpt2", "causal-lm"): "GPT2LMHeadModel",
    ("gemma3_text", "features"): "Gemma3TextModel",
    ("gemma3_text", "classify"): "Gemma3TextForSequenceClassification",
    ("qwen3_5_text", "features"): "Qwen3_5TextModel",
    ("qwen3_5_text", "classify"): "Qwen3_5TextForSequenceClassification",
    ("qwen3_5_moe_text", "features"): "Qwen3_5MoeTextModel",
}
_DTYPES = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_TRACE_IT = "Trace it instead, in a Python that has torch and transformers (--python)."


def describe(
    config: Mapping[str, Any], task: str | None = None, overrides: Mapping[str, Any] | None = None
) -> Architecture:
    """`task` picks a head other than the config's, and `overrides` replace its fields.

    Raises InputError: `unknown-architecture` for a model type, class or variant that is not known,
    `bad-config` for a field that makes no sense, `unsupported-setting` for a task with no head,
    and `model-arguments` for an override that would change nothing.
    """
    overrides = overrides or {}
    merged = {**config, **overrides}
    kind = _model_type(merged)
    out = Listing()
    if kind in MULTIMODAL:
        family, f = MULTIMODAL[kind].text, Fields(merged, {}, {})
        name, task = _read_multimodal(kind, f, out, task)
    else:
        family, known = kind, FAMILIES[kind]
        respelled = {known.aliases.get(key, key): value for key, value in overrides.items()}
        stated = {k: v for k, v in config.items() if known.aliases.get(k, k) not in respelled}
        f = Fields(stated | respelled, known.defaults, known.aliases)
        name, task = _choose_class(f, _classes(kind, known), task)
        _read_text(kind, known, f, out, task)
    dtype, quantization = f.get("dtype") or f.get("torch_dtype"), f.get("quantization_config")
    if quantization is not None and not isinstance(quantization, dict):
        raise f.bad("quantization_config", "must be an object")
    for key in overrides:
        if key not in f.asked and key not in config:
            import difflib

            near = ", ".join(difflib.get_close_matches(key, sorted({*f.asked, *config}), 3, 0.3))
            raise InputError(
                "model-arguments", f"The closed form knows no field {key}.", f"Nearest: {near}."
            )
    return Architecture(
        name=name,
        family=family,
        task=task,
        hidden_size=out.hidden,
        vocab_size=out.vocab,
        layers=tuple(out.layers),
        parameters=tuple(out.parameters.values()),
        activation=out.activation,
        dropout=out.dropout,
        traits=frozenset(out.traits),
        position_limit=out.position_limit,
        learned_positions=out.learned_positions,
        dtype=_DTYPES.get(str(dtype)),
        quantization=quantization or None,
        notices=_notices(f, out, name),
    )


def _model_type(config: Mapping[str, Any]) -> str:
    stated = config.get("model_type")
    if not isinstance(stated, str):
        raise InputError(
            "unknown-architecture", "The config has no model_type.", "Use the model's config.json."
        )
    kind = SAME_AS.get(stated, stated)
    if kind not in FAMILIES and kind not in MULTIMODAL:
        raise InputError(
            "unknown-architecture",
            f"The model type {stated:.60} is not one that gpuplan knows without torch.",
            _TRACE_IT,
        )
    return kind


def _classes(kind: str, family: Family) -> dict[str, str]:
    return {
        task: _IRREGULAR_CLASSES.get((kind, task), family.stem + _SUFFIXES[task])
        for task in family.tasks
    }


def _choose_class(f: Fields, classes: dict[str, str], task: str | None) -> tuple[str, str]:
    named = next(iter(f.items("architectures", str) or ()), None)
    own = next((t for t, name in classes.items() if name.lower() == str(named).lower()), None)
    if named and own is None and (task is None or named in str(f.get("auto_map"))):
        raise InputError(
            "unknown-architecture",
            f"The class {named:.60} is not one that gpuplan knows without torch.",
            f"{_TRACE_IT} Or pick a head with --task: {', '.join(classes)}.",
        )
    task = task or own or next(iter(classes))
    if task not in classes:
        raise InputError(
            "unsupported-setting",
            f"No {task} head is known for {f.get('model_type')} without torch.",
            f"Use --task with one of: {', '.join(classes)}.",
        )
    return classes[task], task


def _read_text(kind: str, family: Family, f: Fields, out: Listing, task: str) -> None:
    variants = ["add_cross_attention", "per_layer_config"]
    for variant in variants + ["is_decoder"] * ("masked-lm" in family.tasks):
        if f.get(variant):
            raise InputError(
                "unknown-architecture",
                f"{family.stem} with {variant} is not a variant that gpuplan knows without torch.",
                _TRACE_IT,
            )
    family.read(kind, f, out, "" if task == "features" else f"{family.base}.", task)
    if task == "causal-lm":
        out.vocabulary_head("lm_head", f.switch("tie_word_embeddings") and kind != "nemotron_h")
        if kind == "phi":
            out.add("lm_head.bias", "bias", out.vocab)
    elif task == "classify" and "causal-lm" in family.tasks:
        width = out.parameters[out.embedding_name].shape[1]
        out.label_head("score", width, encoders.labels(f), False)


def _read_multimodal(kind: str, f: Fields, out: Listing, task: str | None) -> tuple[str, str]:
    model = MULTIMODAL[kind]
    name, task = _choose_class(f, {"causal-lm": f"{model.stem}ForConditionalGeneration"}, task)
    family = FAMILIES[model.text]
    text = f.nested("text_config", family.defaults)
    out.vision = True
    model.tower(f, out, "model.", text.size("hidden_size"))
    out.vision = False
    family.read(model.text, text, out, "model.language_model.", task)
    out.traits.discard("capped-logits")  # only the text-only class caps them
    out.vocabulary_head("lm_head", f.switch("tie_word_embeddings", model.tied))
    return name, task


def _notices(f: Fields, out: Listing, name: str) -> tuple[Notice, ...]:
    found = []
    if f.defaulted:
        sizes = ", ".join(f"{key}={value}" for key, value in f.defaulted.items())
        message = f"The config leaves out sizes, so transformers' defaults stand in: {sizes}."
        found.append(Notice(code="config-defaults", severity="warning", message=message))
    if f.get("auto_map") or f.get("model_type") in SAME_AS:
        message = f"The figures are for transformers' own {name}, not the repository's code."
        found.append(Notice(code="built-in-model", severity="note", message=message))
    if "tied-regardless" in out.traits:
        message = (
            "The config unties the head, but transformers builds T5 tied, and so it is counted. A "
            f"checkpoint with a head of its own has {out.vocab * out.hidden:,} more parameters."
        )
        found.append(Notice(code="head-tied", severity="warning", message=message))
    return tuple(found)
