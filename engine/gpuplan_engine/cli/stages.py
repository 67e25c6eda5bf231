"""The part of `estimate` that takes a ComfyUI workflow or weight files."""

import os
import re
from itertools import combinations_with_replacement
from typing import Any

import click

from ..core.errors import InputError
from ..core.text import clean
from ..core.units import parse_size
from ..sources.models import is_hub_model
from .output import Output
from .paths import PATH

_BOTH = "gpu width height frames batch_size steps reserve ram budget ci".split()
_OF_WORKFLOWS = [*_BOTH, "models_dirs", "extra_model_paths", "hub"]
_OF_FILES = [*_BOTH, "seq_len", "kv_dtype"]
_SIZES = ("reserve", "ram", "budget")
_SNIFFED_BYTES = 1 << 16
_MOST_PIECES = 12
_TRACED = re.compile(r"example:|torchvision:|timm:|.*\.py:")


def options() -> list[click.Parameter]:
    def option(names: str, metavar: str | None, help: str, **settings: Any) -> click.Option:
        return click.Option(names.split(), metavar=metavar, help=help, **settings)

    return [
        click.Argument(["more"], type=PATH, nargs=-1, metavar="[FILES]..."),
        option(
            "--workflow",
            "FILE",
            "A ComfyUI workflow, or a picture or video that holds one.",
            type=PATH,
        ),
        option(
            "--models-dir models_dirs",
            "DIR",
            "ComfyUI's models. Repeatable.",
            type=PATH,
            multiple=True,
        ),
        option(
            "--extra-model-paths", "FILE", "An extra_model_paths.yaml.", type=PATH, multiple=True
        ),
        option("--hub", None, "Size a workflow's absent files from their hub links.", is_flag=True),
        option("--width", "N", "Pixels, for a workflow or diffusion files.", type=int),
        option("--height", "N", "Pixels, likewise.", type=int),
        option("--frames", "N", "The length of a video.", type=int),
        option("--steps", "N", "Sampling steps.", type=int),
        option("--kv-dtype", "K[,V]", "The cache of a language model's file, such as q8_0."),
        option("--reserve", "SIZE", "VRAM to leave free beside a workflow or files."),
        option("--reserve-vram", None, "", hidden=True, type=click.FloatRange(0, 1e6)),
        option("--ram", "SIZE", "The host's RAM, which holds what is offloaded."),
    ]


def _flag(name: str) -> str:
    params = click.get_current_context().command.params
    return next(param.opts[0] for param in params if param.name == name)


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value != ()


def _plainly_traced(path: str) -> bool:
    """So that the commonest models do not pay for importing the readers of files."""
    if not os.path.exists(path):
        return bool(_TRACED.match(path)) or is_hub_model(path)
    if not os.path.isfile(path):
        return os.path.isfile(os.path.join(path, "config.json"))
    try:
        with open(path, "rb") as file:
            start = file.read(_SNIFFED_BYTES)
    except OSError:
        return False
    is_graph = b'"nodes"' in start or b'"class_type"' in start
    return path.lower().endswith(".json") and b'"model_type"' in start and not is_graph


def kind_of(models: list[str]) -> str | None:
    """`workflow`, `files`, or None for a model to trace."""
    if len(models) > 1:
        return "files"
    if not models or _plainly_traced(models[0]):
        return None
    from ..weights.reading import names_weights
    from ..workflows.reading import names_workflow

    if names_weights(models[0]):
        return "files"
    return "workflow" if names_workflow(models[0]) else None


def _unquoted(words: list[str], flagged: list[str | None]) -> str | None:
    """A path that the shell cut at its spaces: it exists, and its last piece does not."""
    words = words[:_MOST_PIECES]
    for first, last in combinations_with_replacement(range(len(words)), 2):
        pieces = words[first : last + 1]
        starts = [[start] for start in flagged if start] + [[]] * (first < last)
        for path in (" ".join(start + pieces) for start in starts):
            if os.path.exists(path) and not os.path.exists(pieces[-1]):
                return path
    return None


def _refuse(names: list[str], what: str, hint: str) -> None:
    if names:
        raise InputError("unsupported-setting", f"{_flag(names[0])} is not for {what}.", hint)


def run(name: str, output: Output, given: dict[str, Any], *, details: bool) -> int | None:
    """None for a model to trace, and then `given` has lost the values of `options`."""
    own = {param.name: given.pop(param.name) for param in options() if param.name}
    models = [model for model in (given["model"], given["hf"], *own.pop("more")) if model]
    workflow, gibibytes = own.pop("workflow"), own.pop("reserve_vram")
    if whole := _unquoted(models, [workflow, *own["models_dirs"]]):
        raise click.UsageError(f'A path with spaces needs quotes: "{clean(whole)}"')
    if workflow is not None and models:
        raise click.UsageError("Name a workflow or a model, not both.")
    if gibibytes is not None and own["reserve"] is None:
        own["reserve"] = f"{int(gibibytes * 2**30)}B"
    kind = "workflow" if workflow is not None else kind_of(models)
    if kind is None:
        extra = [field for field, value in own.items() if _is_set(value)]
        _refuse(extra, "a traced model", "It goes with --workflow, or with weight files.")
        return None
    settings = {field: value for field, value in (given | own).items() if _is_set(value)}
    for field in ("model", "hf", "inference", "advice"):  # suggestions are always given
        settings.pop(field, None)
    what = "a workflow" if kind == "workflow" else "weight files"
    hint = "To trace a model, name its folder, config.json or hub id, or file.py:Name."
    if name != "estimate":
        raise InputError("unsupported-model", f"`{name}` cannot train {what}.", hint)
    allowed = _OF_WORKFLOWS if kind == "workflow" else _OF_FILES
    _refuse([field for field in settings if field not in allowed], what, hint)
    for field in _SIZES:
        if (typed := settings.pop(field, None)) is not None:
            nothing = field == "reserve" and re.fullmatch(r"0+(\.0*)? ?[a-zA-Z]{0,3}", typed)
            settings[f"{field}_bytes"] = 0 if nothing else parse_size(typed)

    from ..api import weighing
    from ..schema.envelopes import UNKNOWN_OF_STAGES
    from ..schema.stages import FilesRequest, WorkflowRequest

    if kind == "workflow":
        request = WorkflowRequest(workflow=models[0] if models else workflow, **settings)
        report = weighing.estimate_workflow(request, progress=output.progress)
    else:
        files = FilesRequest(files=tuple(models), **settings)
        report = weighing.estimate_files(files, progress=output.progress)
    output.answer(report, details=details, **dict.fromkeys(UNKNOWN_OF_STAGES))
    return 0 if all(gate.passed for gate in report.gates) else 1
