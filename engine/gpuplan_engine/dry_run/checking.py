"""Checks a dry run's request once, where it enters, and finds its script."""

import importlib.util
import math
import os

import msgspec

from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.reading import SAVE_AS_UTF8, refuse_wide_script, unreadable
from ..schema.common import Notice
from ..schema.dry_run import DryRunRequest

FEWEST_STEPS = 2  # the first has no optimizer state beside its activations
MOST_STEPS = 1000
MOST_LOADER_BATCHES = 100_000
MOST_SCRIPT_BYTES = 16 * 2**20


def _bad(message: str, hint: str) -> InputError:
    return InputError("bad-setting", message, hint)


def _typed(request: DryRunRequest) -> DryRunRequest:
    """A struct does not check the types that Python code gives it."""
    fields = msgspec.structs.asdict(request)
    for name in ("script", "python", "folder"):
        if isinstance(fields[name], os.PathLike):
            fields[name] = os.fspath(fields[name])
    try:
        return msgspec.convert(fields, DryRunRequest)
    except msgspec.ValidationError as error:
        raise _bad(f"The request is not valid: {error}.", "See docs/dry-run.md.") from error


def names_script(name: object) -> bool:
    """As against `file.py:Net`, and a model's folder."""
    if not (isinstance(name, str) and (path := typed_path(name)).lower().endswith(".py")):
        return False
    return not os.path.isdir(path)


def _script(typed: str, folder: str) -> str:
    """As it will stand in `sys.argv`."""
    script = typed_path(typed, folder=folder)
    path, name_one = os.path.join(folder, script), "Name the Python file that starts training."
    if not script.strip():
        raise _bad("No script was given.", name_one)
    if script.lower().endswith(".ipynb"):
        hint = "Export it first: jupyter nbconvert --to script NOTEBOOK."
        raise InputError("bad-script", f"{script} is a notebook, which is not run.", hint)
    if script.lower().endswith((".sh", ".bat", ".ps1")):
        raise InputError("bad-script", f"{script} is a shell script.", name_one)
    if os.path.isdir(path):
        raise InputError("bad-script", f"{script} is a folder.", name_one)
    if not os.path.isfile(path):
        if ".py:" in script:
            name_one = f"For a model alone, use `gpuplan estimate {script[:200]}`."
        elif script in ("python", "python3", "torchrun", "accelerate") or ".py " in script:
            name_one = "Name the file alone, with its arguments after `--`: train.py -- --lr 0.1."
        raise InputError("not-found", f"There is no file {script[:200]}.", name_one)
    if not os.access(path, os.R_OK):
        raise InputError("unreadable", f"{script} cannot be read.", "Check its permissions.")
    if os.path.getsize(path) > MOST_SCRIPT_BYTES:
        message = f"{script} is over the limit of {MOST_SCRIPT_BYTES >> 20} MiB for a script."
        raise InputError("bad-script", message, name_one)
    refuse_wide_script(path, script)
    return script


def _check_encoding(script: str, folder: str) -> None:
    try:
        with open(os.path.join(folder, script), "rb") as file:
            importlib.util.decode_source(file.read(MOST_SCRIPT_BYTES))
    except OSError as error:
        raise unreadable(script, error) from error
    except (SyntaxError, ValueError, LookupError):
        why = "is not valid UTF-8, or not what its coding line says"
        message = f"{script} {why}, so Python cannot run it."
        raise InputError("bad-script", message, SAVE_AS_UTF8) from None


def checked(request: DryRunRequest) -> tuple[DryRunRequest, list[Notice]]:
    """With `folder` filled in."""
    request = _typed(request)
    for name, count, most in (
        ("--steps", request.steps, MOST_STEPS),
        ("--loader-batches", request.loader_batches, MOST_LOADER_BATCHES),
    ):
        if count is not None and not 1 <= count <= most:
            raise _bad(f"{name} cannot be {count}.", f"Use 1 to {most:,}. A few are enough.")
    if not 0 < request.timeout_seconds < math.inf:
        raise _bad(f"--timeout cannot be {request.timeout_seconds}.", "Give seconds above 0.")
    if request.budget_bytes is not None and request.budget_bytes <= 0:
        raise _bad("--budget must be above 0.", "Give a size such as 16GB.")
    if request.ci and request.gpu is None and request.budget_bytes is None:
        raise _bad("--ci has nothing to check against.", "Add --gpu or --budget.")
    folder = os.path.abspath(typed_path(request.folder or "."))
    if not os.path.isdir(folder):
        raise InputError("not-found", f"There is no folder {folder}.", "Name one to run in.")
    steps, notices = request.steps, []
    if steps is not None and steps < FEWEST_STEPS:
        steps = FEWEST_STEPS
        message = f"--steps is raised to {steps}: the optimizer's state is made by the first."
        notices.append(Notice(code="setting-ignored", severity="note", message=message))
    script = _script(request.script, folder)
    if request.source is None:
        _check_encoding(script, folder)
    return msgspec.structs.replace(request, script=script, folder=folder, steps=steps), notices
