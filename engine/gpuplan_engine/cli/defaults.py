"""Fills the flags that a command was not given from the settings file, and says that it did."""

import copy
from typing import Any

import click

from ..core.errors import GpuplanError
from ..core.text import clean
from ..schema.common import Notice
from ..store import settings
from .output import Output

_PYTHON = {"python": "python"}
# For each schema, a parameter and its setting. The --gpu of `plan` is a filter, so it takes none.
_FILLED = {
    "estimate": {"gpu": "gpu", "models_dirs": "models_dirs", **_PYTHON},
    "dry-run": {"gpu": "gpu", **_PYTHON},
    "kv-cache": {"gpu": "gpu"},
    "plan": {"price_files": "prices", **_PYTHON},
    "prices": {"files": "prices"},
    "analyze-workflow": {"models_dirs": "models_dirs"},
    **dict.fromkeys(("doctor", "save-card", "bundle", "compare", "benchmark", "demo"), _PYTHON),
}


def _unwanted(schema: str, given: dict[str, Any]) -> tuple[str, ...]:
    """The settings that this use of the command would refuse."""
    ctx = click.get_current_context()
    if schema == "estimate":
        from .stages import kind_of

        if given["clear_calibration"]:
            return ("gpu", "python", "models_dirs")
        models = [model for model in (given["model"], given["hf"], *given["more"]) if model]
        kind = "workflow" if given["workflow"] is not None else kind_of(models)
        unused = {"workflow": ("python",), "files": ("python", "models_dirs")}
        return unused[kind] if kind else ("models_dirs", *["gpu"] * given["verify"])
    if schema == "prices" and ctx.parent and ctx.parent.params.get("files"):
        return ("prices",)
    if schema == "compare" and "local" not in (given["left"], given["right"]):
        return ("python",)
    return ("python",) if ctx.obj.demo else ()


def _fill(schema: str, output: Output, given: dict[str, Any]) -> str | None:
    """Returns a sentence on what was taken, if anything was."""
    found = settings.load()
    output.notices += found.notices
    open_to = {p: s for p, s in _FILLED[schema].items() if s in found.set and not given[p]}
    unwanted = _unwanted(schema, given) if open_to else ()
    taken = []
    for parameter, name in open_to.items():
        if name not in unwanted and (value := getattr(found.settings, name)):
            given[parameter] = value
            taken.append(f"{name} = {', '.join(value) if isinstance(value, tuple) else value}")
    if not taken:
        return None
    words = clean(f"From {found.path}: {'; '.join(taken)}.")
    output.notices += (Notice(code="from-settings", severity="note", message=words),)
    return words


def with_settings(command: click.Command, schema: str) -> click.Command:
    if schema not in _FILLED or (inner := command.callback) is None:
        return command

    def callback(**given: Any) -> Any:
        ctx = click.get_current_context()
        output: Output = ctx.obj
        answers = ctx.invoked_subcommand is None
        taken = _fill(schema, output, given) if output.use_settings and answers else None
        try:
            return inner(**given)
        except GpuplanError as error:
            if taken and error.code != "cancelled":
                error.hint += f" {taken}"
            raise

    wrapped = copy.copy(command)  # most commands are built once, at import
    wrapped.callback = callback
    return wrapped
