"""The `model` commands."""

from typing import Any

import click

from ..api import models as api
from ..schema.learning import CheckReport, DatasetRequest
from .dataset import data_options
from .output import Output, format_options
from .paths import PATH

_device_option = click.option(
    "--device", metavar="NAME", help="A GPU's name, or `cpu`. Default: the commonest in the data."
)
_model_argument = click.argument("name", type=PATH, metavar="MODEL")


def _gate(output: Output, report: CheckReport) -> int:
    output.answer(report)
    return int(not report.passed)


@click.group("model", invoke_without_command=True)
@format_options
@click.pass_context
def model(ctx: click.Context) -> None:
    """Learn from past runs which fixes pay. A model orders suggestions, and can edit nothing.

    FILE is a dataset or gpuboost's pairs.json; with none, the history is read. MODEL is a saved
    model's name, or a model's folder.

    \b
    Examples:
      gpuplan model train --save
      gpuplan model predict model-1 train.py
    """
    if ctx.invoked_subcommand is None:
        ctx.obj.answer(api.list_models())


@model.command("evaluate")
@_device_option
@data_options
@click.pass_obj
def evaluate(output: Output, /, device: str | None, **data: Any) -> None:
    """Score the baselines on held-out workloads."""
    output.answer(api.evaluate_baselines(DatasetRequest(**data), device=device))


@model.command("train")
@_device_option
@click.option("--seed", default=0, show_default=True, help="For the first weights.")
@click.option("--save", is_flag=True, help="Keep it for `analyze`, if it beats the baselines.")
@click.option("--name", metavar="NAME", help="As --save, under this name.")
@data_options
@click.pass_obj
def train(
    output: Output, /, device: str | None, seed: int, save: bool, name: str | None, **data: Any
) -> int:
    """Train a small network. Exits 1 if it is rejected."""
    request, told = DatasetRequest(**data), output.progress
    report = api.train_model(request, device=device, seed=seed, save=save, name=name, progress=told)
    output.answer(report)
    return int(not report.evaluation.accepted)


@model.command("list")
@format_options
@click.pass_obj
def list_models(output: Output) -> None:
    """List the saved models."""
    output.answer(api.list_models())


@model.command("show")
@_model_argument
@format_options
@click.pass_obj
def show(output: Output, name: str) -> None:
    """Show what a model knows, and how it scored."""
    output.answer(api.show_model(name))


@model.command("validate")
@_model_argument
@format_options
@click.pass_obj
def validate(output: Output, name: str) -> int:
    """Check a model's format, hashes and tensors."""
    return _gate(output, api.validate_model(name))


@model.command("check")
@_model_argument
@data_options
@click.pass_obj
def check(output: Output, /, name: str, **data: Any) -> int:
    """Validate a model, and try it on new workloads."""
    return _gate(output, api.check_model(name, DatasetRequest(**data)))


@model.command("predict")
@_model_argument
@click.argument("script", type=PATH)
@format_options
@click.pass_obj
def predict(output: Output, name: str, script: str) -> None:
    """Predict the speed-up of each fix in a script."""
    output.answer(api.predict_gains(name, script))


@model.command("delete")
@_model_argument
@format_options
@click.pass_obj
def delete(output: Output, name: str) -> None:
    """Remove a saved model."""
    output.answer(api.delete_model(name))


@model.command("safety-check")
@format_options
@click.pass_obj
def safety_check(output: Output) -> int:
    """Try the approval guard on a temporary project."""
    return _gate(output, api.check_safety(progress=output.progress))


def command(name: str) -> click.Command:
    return model
