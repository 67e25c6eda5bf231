"""The form's fields, and the conversion between their text and a request's values."""

import json
import re
from dataclasses import dataclass

from gpuplan_engine.api import InputError
from gpuplan_engine.core.units import format_size, parse_size
from gpuplan_engine.schema import estimate as schema
from gpuplan_engine.schema.spelling import parse_budget, parse_model_args, token_count

_SWITCH = ("off", "on")
_UNSET = ("auto", "off")
_NUMBERS = ("batch_size", "seq_len", "new_tokens", "grad_accum", "lora_rank", "gpus")
_LENGTHS = ("seq_len", "new_tokens")
_NEXT_ARGUMENT = re.compile(r"\s+(?=[^\W\d]\w*=)")


@dataclass(frozen=True)
class Field:
    """`name` is the request's field. `training` limits it to that mode."""

    name: str
    label: str
    hint: str
    placeholder: str = ""
    choices: tuple[str, ...] = ()
    training: bool | None = None


FIELDS = (
    Field(
        "model",
        "Model",
        "A hub id, folder, config, file.py:Name, script, workflow or model file. Ctrl+O browses.",
        "hub id, file, file.py:Net",
    ),
    Field("gpu", "GPU", "Part of a name, local for this machine, or a saved card.", "none"),
    Field(
        "training",
        "Mode",
        "Training adds gradients and an optimizer.",
        choices=("inference", "training"),
    ),
    Field("batch_size", "Batch", "Samples in one micro-batch.", "1"),
    Field(
        "seq_len",
        "Tokens",
        "In each sample, such as 2K. The Plan tab takes the job's total.",
        "auto",
    ),
    Field("new_tokens", "New tokens", "0 is one pass that keeps all logits.", "0", training=False),
    Field("input_shapes", "Inputs", "Shapes without the batch: 3,224,224; mask=128:bool", "auto"),
    Field(
        "dtype", "Dtype", "The weights. auto is the model's own.", choices=("auto", *schema.DTYPES)
    ),
    Field("amp", "Autocast", "Mixed precision.", choices=("off", *schema.AMP_DTYPES)),
    Field(
        "attention", "Attention", "sdpa is PyTorch's choice on this GPU.", choices=schema.ATTENTIONS
    ),
    Field("attention_mask", "Mask", "For padded or packed batches.", choices=_SWITCH),
    Field(
        "optimizer", "Optimizer", "With CUDA's defaults.", choices=schema.OPTIMIZERS, training=True
    ),
    Field(
        "checkpointing",
        "Checkpoint",
        "Recompute activations in backward.",
        choices=_SWITCH,
        training=True,
    ),
    Field("grad_accum", "Accumulate", "Micro-batches for each optimizer step.", "1", training=True),
    Field(
        "chunked_loss",
        "Chunk loss",
        "Fuse the head and the loss, so that no full logits are made.",
        choices=_SWITCH,
        training=True,
    ),
    Field("lora_rank", "LoRA rank", "Train adapters of this rank.", "off"),
    Field("target_modules", "Targets", "Such as q_proj,v_proj or all-linear.", "auto"),
    Field(
        "quant",
        "Quantise",
        "As bitsandbytes does. With LoRA, QLoRA: set Autocast too.",
        choices=("off", *schema.QUANTS),
    ),
    Field("gpus", "GPUs", "How many share the job. Figures are for each.", "1"),
    Field("strategy", "Strategy", "How the GPUs share it.", choices=("auto", *schema.STRATEGIES)),
    Field("offload", "Offload", "What stays in CPU memory.", choices=("off", *schema.OFFLOADS)),
    Field(
        "expandable_segments",
        "Expandable",
        "The allocator's expandable_segments, against fragmentation.",
        choices=_SWITCH,
    ),
    Field("tf32", "TF32", "Faster fp32 products. The memory is the same.", choices=_SWITCH),
    Field("task", "Task", "The head and its loss.", choices=("auto", *schema.TASKS)),
    Field(
        "model_args", "Arguments", "Constructor arguments or config fields: a=1 b=2", "name=value"
    ),
    Field("budget_bytes", "Budget", "GPU memory that the range must stay under.", "none"),
    Field(
        "trust_remote_code",
        "Hub code",
        "Runs the repository's own Python here.",
        choices=("refuse", "trust and run"),
    ),
)


def as_text(field: Field, value: object) -> str:
    if isinstance(value, bool):
        return field.choices[value]
    if isinstance(value, dict):  # an = within a text must not start another argument
        written = {name: json.dumps(item).replace("=", r"\u003d") for name, item in value.items()}
        value = " ".join(f"{name}={item}" for name, item in written.items())
    elif isinstance(value, tuple):
        items = (item if isinstance(item, str) else ",".join(map(str, item)) for item in value)
        value = ("; " if field.name == "input_shapes" else ",").join(items)
    elif field.name.endswith("_bytes") and isinstance(value, int):
        exact = value % (1 << 28) == 0 and 0 < value < 1 << 39
        short = format_size(value)
        value = short if exact and parse_size(short) == value else f"{value}B"
    return str(value) if value else field.choices[0] if field.choices else ""


def whole_number(label: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,12}|[0-9]{1,3}([,_ ][0-9]{3}){1,3}", text):
        raise InputError("bad-setting", f"{label} cannot be '{text[:40]}'.", "Type a whole number.")
    return int(re.sub(r"\D", "", text))


def as_value(field: Field, text: str, default: object) -> object:
    if isinstance(default, bool):
        return text == field.choices[1]
    if not text or (field.choices and text in _UNSET):
        return default
    if field.name in _LENGTHS and re.fullmatch(r"[0-9]{1,9}[kK]", text):
        return token_count(text)
    if field.name in _NUMBERS:
        return whole_number(field.label, text)
    if field.name == "input_shapes":
        return tuple(re.split(r"\s*;\s*", text))
    if field.name == "model_args":
        return parse_model_args(_NEXT_ARGUMENT.split(text))
    if field.name == "budget_bytes":
        return parse_budget(text)
    return (text,) if field.name == "target_modules" else text
