"""The `estimate` command, and its short forms `predict` and `lora`."""

import functools
from typing import Any

import click

from .. import api
from ..api.commands import clear_calibration
from ..core.units import parse_size
from ..schema import estimate as schema
from ..schema.common import Verbatim
from ..schema.spelling import parse_model_args, token_count
from . import stages
from .output import Output, format_options
from .paths import PATH

DEFAULT_LORA_RANK = 16
_HELP = {
    "estimate": "Predict a model's peak GPU memory, without a GPU.",
    "predict": "The same as `estimate --training`.",
    "lora": f"The same as `estimate --training --lora-rank {DEFAULT_LORA_RANK} --versus-full`.",
}
_MODELS = """

MODEL is a hub id, a folder, a config file, file.py:Name, module:Name, torchvision:NAME, timm:NAME
or example:gpt2. No weights are downloaded.
"""
_FILES = """
Weight files (safetensors, GGUF or torch) are sized from their headers, and --workflow follows a
ComfyUI workflow stage by stage. Neither needs torch.
"""


def _one_of(choices: tuple[str, ...]) -> str:
    return "|".join(choices)


def options() -> list[click.Parameter]:
    def option(*names: str, **settings: Any) -> click.Option:
        return click.Option(names, **settings)

    def number(*names: str, **settings: Any) -> click.Option:
        return option(*names, type=int, metavar="N", **settings)

    def switch(*names: str, **settings: Any) -> click.Option:
        return option(*names, is_flag=True, **settings)

    return [
        click.Argument(["model"], type=PATH, required=False),
        option("--gpu", metavar="NAME", help="Such as t4 or 'RTX 4090'; local; or a saved card."),
        switch("--training", help="Estimate a training step."),
        switch("--inference", help="Estimate inference, which is the default."),
        number("--batch-size", help="Samples in one micro-batch. Default: 1."),
        option(
            "--seq-len",
            type=token_count,
            metavar="N",
            help="Tokens in each sample, such as 2048 or 2K. Default: 512.",
        ),
        option(
            "--input-shape",
            "input_shapes",
            multiple=True,
            metavar="[NAME=]SHAPE[:DTYPE]",
            help="An input without its batch dimension, such as 3,224,224. Repeatable.",
        ),
        number("--new-tokens", help="Generate N tokens. Default: 0, one pass with all logits."),
        option("--task", metavar="TASK", help=f"The head and loss: {', '.join(schema.TASKS)}."),
        option(
            "--dtype", metavar=_one_of(schema.DTYPES), help="Weights. Default: the model's own."
        ),
        option("--amp", metavar=_one_of(schema.AMP_DTYPES), help="Run under autocast."),
        switch("--tf32", help="fp32 products use TF32. Changes the time, not the memory."),
        option(
            "--attention",
            metavar=_one_of(schema.ATTENTIONS),
            help="Default: sdpa, the kernel that PyTorch would choose on that GPU.",
        ),
        switch("--attention-mask", help="Batches are padded or packed."),
        option(
            "--optimizer", metavar="NAME", help=f"{', '.join(schema.OPTIMIZERS)}. Default: adamw."
        ),
        switch("--checkpointing", "--gradient-checkpointing", help="Recompute activations."),
        number("--grad-accum", help="Micro-batches for each optimizer step."),
        number("--lora-rank", "--rank", help="Add LoRA adapters of this rank."),
        option(
            "--target-modules", multiple=True, metavar="A,B", help="Layers to adapt, or all-linear."
        ),
        option("--quant", metavar=_one_of(schema.QUANTS), help="Quantise as bitsandbytes does."),
        switch("--qlora", help=f"Train with --quant nf4 and LoRA (rank {DEFAULT_LORA_RANK})."),
        switch("--chunked-loss", help="Fuse the head and the loss, as Liger-Kernel does."),
        option("--offload", metavar=_one_of(schema.OFFLOADS), help="Keep these in CPU memory."),
        switch("--expandable-segments", help="Set the allocator's expandable_segments:True."),
        number("--gpus", help="GPUs that share the job. Figures are for each."),
        option("--strategy", metavar=_one_of(schema.STRATEGIES), help="How they share it."),
        option(
            "--sweep",
            is_flag=False,
            flag_value="batch",
            metavar=f"[{_one_of(schema.SWEEPS)}]",
            help="Find the largest batch, or length, that fits.",
        ),
        switch("--advice", "--advise", help="Estimate each change that could make it fit."),
        switch("--versus-full", help="Compare LoRA with full fine-tuning."),
        option(
            "--method",
            metavar=_one_of(schema.METHODS),
            help="Default: auto, a trace, or the closed form where there is no torch.",
        ),
        switch("--fresh", "--no-cache", help="Trace again, whatever is cached."),
        option(
            "--model-arg",
            "model_args",
            multiple=True,
            metavar="NAME=VALUE",
            help="A constructor argument, or a config field to override. Repeatable.",
        ),
        switch("--trust-remote-code", help="Run the model's own code from its repository."),
        option("--budget", metavar="SIZE", help="Exit 1 if the top of the range is over SIZE."),
        switch("--ci", help="Exit 1 unless the verdict is `fits`."),
        option(
            "--python", type=PATH, metavar="PATH", help="The Python, or environment, to trace in."
        ),
        option(
            "--timeout",
            "timeout_seconds",
            type=float,
            metavar="SECONDS",
            help="Stop a model that makes no progress for this long. Default: 60.",
        ),
        switch("--no-calibration", help="Ignore what was measured on the card."),
        switch("--details", help="Print every module."),
        option("--hf", type=PATH, hidden=True),
    ]


def _own_options() -> list[click.Parameter]:
    """Those that `plan` does not share."""
    helps = {
        "--verify": "Also run the job for real, on this machine's GPU or else its CPU.",
        "--save": "Keep a verified run in the history; on a GPU it calibrates later estimates.",
        "--clear-calibration": "Forget what was measured on every card. Takes no model.",
    }
    return [click.Option([name], is_flag=True, help=words) for name, words in helps.items()]


def _clear(output: Output, given: dict[str, Any]) -> int:
    if any(given[name] for name in ("model", "hf", "workflow", "gpu", "verify")):
        raise click.UsageError(
            "--clear-calibration stands alone, and clears every card. --no-calibration ignores "
            "it for one estimate."
        )
    deleted, left = clear_calibration()
    text = f"Calibration records deleted: {deleted}."
    text += f" Left, as this gpuplan did not write them: {left}." * bool(left)
    output.answer(Verbatim(text=f"{text}\n"), deleted=deleted, left=left)
    return 0


def request_from(name: str, given: dict[str, Any]) -> api.EstimateRequest:
    """`given` has the values of `options` but `details`, and `name` is the command's."""
    hub_id, qlora, budget = given.pop("hf"), given.pop("qlora"), given.pop("budget")
    if hub_id is None and given["model"] is None and given["sweep"] not in (None, *schema.SWEEPS):
        given["model"], given["sweep"] = given["sweep"], "batch"  # as in `--sweep MODEL`
    if (hub_id is None) == (given["model"] is None):
        raise click.UsageError("Name one model, such as openai-community/gpt2 or example:gpt2.")
    training, inference = given.pop("training"), given.pop("inference")
    if training and inference:
        raise click.UsageError("Choose one of --training and --inference.")
    implied = {
        "model": hub_id,
        "training": not inference and (training or qlora or name != "estimate"),
        "lora_rank": DEFAULT_LORA_RANK if name == "lora" or qlora else None,
        "quant": "nf4" if qlora else None,
        "budget_bytes": None if budget is None else parse_size(budget),
    }
    given["model_args"] = parse_model_args(given["model_args"])
    settings = implied | {field: value for field, value in given.items() if value is not None}
    settings["versus_full"] |= name == "lora" and settings["training"]
    return api.EstimateRequest(**settings)


def _run(name: str, output: Output, /, *, details: bool, **given: Any) -> int:
    if given.pop("clear_calibration"):
        return _clear(output, given)
    if (status := stages.run(name, output, given, details=details)) is not None:
        return status
    report = api.estimate(request_from(name, given), progress=output.progress)
    output.answer(report, details=details)
    return 0 if all(gate.passed for gate in report.gates) else 1


def command(name: str) -> click.Command:
    callback = click.pass_obj(functools.partial(_run, name))
    staged, words = stages.options(), _HELP[name] + _MODELS + _FILES * (name == "estimate")
    for option in staged:
        if isinstance(option, click.Option):
            option.hidden |= name != "estimate"
    params = [*options(), *_own_options(), *staged]
    built = click.Command(name, params=params, callback=callback, help=words)
    return format_options(built)
