"""The `analyze-workflow` command."""

import click

from ..api.workflows import analyze_workflows
from ..schema.workflows import WorkflowsRequest
from .output import Output, format_options
from .paths import PATH


@click.command("analyze-workflow")
@click.argument("paths", type=PATH, nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--models-dir",
    "models_dirs",
    type=PATH,
    multiple=True,
    metavar="DIR",
    help="ComfyUI's models folder, to flag the files that it lacks. May be repeated.",
)
@click.option(
    "--extra-model-paths",
    type=PATH,
    multiple=True,
    metavar="FILE",
    help="An extra_model_paths.yaml, other than the one beside the models folder.",
)
@click.option("--details", is_flag=True, help="Show each workflow of a folder in full.")
@format_options
@click.pass_obj
def analyze_workflow(
    output: Output,
    paths: tuple[str, ...],
    models_dirs: tuple[str, ...],
    extra_model_paths: tuple[str, ...],
    details: bool,
) -> None:
    """Say what a ComfyUI workflow loads and runs, and what is risky in it.

    PATH is a JSON file in the UI or the API format, a PNG, WebP, MP4 or WebM that ComfyUI saved,
    or a folder of them.

    \b
    Examples:
      gpuplan analyze-workflow wan.json --models-dir ~/ComfyUI/models
      gpuplan analyze-workflow ~/ComfyUI/output
    """
    request = WorkflowsRequest(
        paths=paths, models_dirs=models_dirs, extra_model_paths=extra_model_paths
    )
    output.answer(analyze_workflows(request, progress=output.progress), details=details)


def command(name: str) -> click.Command:
    return analyze_workflow
