"""The `estimate` command, and its short forms `predict` and `lora`."""

import functools
from typing import Any

import click

from .. import api
from ..api.commands import clear_calibration
from ..schema import estimate as schema
from ..schema.common import Verbatim
from ..schema.spelling import parse_budget, parse_model_args, token_count
from . import stages
from .output import Output, format_options
from .paths import PATH
from .sections import Sectioned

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
_EXAMPLES = {
    "estimate": (
        "estimate example:gpt2 --training --batch-size 32 --gpu t4 --advice",
        "estimate example:llama-3.1-8b --qlora --amp bf16 --gpu 4090 --sweep",
        "estimate example:llama-3.1-8b --training --gpus 8 --gpu a100-80gb",
        "estimate --workflow wan.json --models-dir ~/ComfyUI --gpu rtx-4080",
    ),
    "predict": ("predict example:gpt2 --batch-size 32 --gpu t4 --advice",),
    "lora": ("lora example:llama-3.1-8b --seq-len 2K --checkpointing --gpu 4090",),
}
JOB_SECTIONS = {
    "The job": "--training --inference --batch-size --seq-len --input-shape --new-tokens --task "
    "--attention-mask",
    "Fine-tuning": "--lora-rank --target-modules --qlora --quant --versus-full",
    "Precision and memory": "--dtype --amp --tf32 --attention --optimizer --checkpointing "
    "--grad-accum --chunked-loss --offload --expandable-segments",
}
TRACE_SECTION = {
    "How the model is traced": "--method --model-arg --trust-remote-code --python --timeout "
    "--fresh --no-calibration"
}
_SECTIONS = {
    "The GPU": "--gpu --gpus --strategy",
    **JOB_SECTIONS,
    "Making it fit": "--advice --sweep",
    "Gates": "--budget --ci",
    "Workflows and weight files": "--workflow --models-dir --extra-model-paths --hub --width "
    "--height --frames --steps --kv-dtype --reserve --ram",
    **TRACE_SECTION,
    "A real run": "--verify --save --clear-calibration",
}
# Flags that people bring from training scripts.
INSTEAD = {
    "--lora --peft --use-peft": f"For LoRA, write --training --lora-rank {DEFAULT_LORA_RANK}.",
    "--train --finetune --fine-tune": "Write --training, and --lora-rank N or --qlora to adapt.",
    "--max-length --max-seq-length --context": "The length of a sample is --seq-len.",
    "--bf16 --fp16": "--amp is for mixed precision, and --dtype for the weights.",
    "--4bit --load-in-4bit": "Write --quant nf4, or --qlora to train.",
}
_OF_A_PLAN = {
    "--tokens --samples --epochs": "An estimate is of one step, whose length is --seq-len. "
    "`gpuplan plan MODEL --training --tokens N` times and prices a whole job."
}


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
        number("--lora-rank", "--rank", help="Add LoRA adapters. --training trains them."),
        option(
            "--target-modules",
            multiple=True,
            metavar="A,B",
            help="Layers to adapt, or all-linear. Default: PEFT's, such as q_proj,v_proj.",
        ),
        option("--quant", metavar=_one_of(schema.QUANTS), help="Quantise as bitsandbytes does."),
        switch(
            "--qlora",
            help=f"Train with --quant nf4 and LoRA (rank {DEFAULT_LORA_RANK}). All else is fp32 "
            "unless you add --amp.",
        ),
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
        option("--budget", metavar="SIZE", help="Exit 1 if GPU memory may pass SIZE."),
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
        "budget_bytes": None if budget is None else parse_budget(budget),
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
    built = Sectioned(
        name,
        params=params,
        callback=callback,
        help=words,
        sections=_SECTIONS,
        examples=_EXAMPLES[name],
        instead=INSTEAD | _OF_A_PLAN,
    )
    return format_options(built)
