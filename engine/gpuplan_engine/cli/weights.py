"""The `inspect` command."""

import click

from ..api import inspecting as api
from ..schema.weights import InspectRequest
from .output import Output, format_options
from .paths import PATH


@click.command("inspect")
@click.argument("source", type=PATH, metavar="PATH", required=False)
@click.option("--hf", metavar="ID", help="Another way to give PATH.")
@click.option("--tensors", is_flag=True, help="List every tensor.")
@click.option("--details", is_flag=True, help="Show all metadata, and every file.")
@format_options
@click.pass_obj
def inspect(
    output: Output, source: str | None, hf: str | None, tensors: bool, details: bool
) -> None:
    """Say what a model file holds, from its header alone.

    PATH is a safetensors, GGUF or torch file, any one shard, a transformers or diffusers folder,
    or a hub id or link. No weights are downloaded, and no pickle is run.

    \b
    Examples:
      gpuplan inspect models/checkpoints/sd_xl_base_1.0.safetensors
      gpuplan inspect openai-community/gpt2
      gpuplan inspect unsloth/Qwen3-8B-GGUF:Q4_K_M
    """
    if bool(source) == bool(hf):
        raise click.UsageError("Name one model: a file, a folder, or a hub id or link.")
    report = api.inspect_weights(InspectRequest(source=source or hf or "", tensors=tensors))
    output.answer(report, details=details)


def command(name: str) -> click.Command:
    return inspect
