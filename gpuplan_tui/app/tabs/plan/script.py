"""A script as the job. Planning it runs its code, so only a key does."""

import shlex

from msgspec.structs import replace
from rich.console import RenderableType
from rich.text import Text

from gpuplan_engine.api import EstimateRequest, PlanRequest
from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.dry_run import DryRunRequest
from gpuplan_engine.schema.spelling import command_line

from ....present.blocks import spaced
from ....present.look import DOUBTFUL
from ...scripts.consent import READONLY
from ...scripts.settings import called, refusal
from ...scripts.words import OUTDATED
from ..review.fitting import keys
from .filters import Filters

_WHAT = (
    "The script is dry-run once for each kind of card, and every machine for rent is judged by "
    "that. Each new plan runs it again, so set the size and the filters first."
)


def request_for(script: DryRunRequest, filters: Filters, gpu: str | None) -> PlanRequest:
    """Raises `InputError`."""
    if error := refusal(script):
        raise error
    job = EstimateRequest(model=script.script, timeout_seconds=script.timeout_seconds)
    request = filters.request(replace(job, gpu=gpu, python=script.python))
    return replace(request, script_args=script.args, loader_batches=script.loader_batches)


def waiting(script: DryRunRequest, outdated: str | None, *, readonly: bool) -> RenderableType:
    state = Text.assemble((" NOT PLANNED YET ", "bold reverse"))
    state = Text.assemble(OUTDATED, f"{outdated}.") if outdated else state
    offers = keys(("r", "plans it, which runs your code"), ("e", "edits the size and filters"))
    last = Text(READONLY, DOUBTFUL) if readonly else offers
    steps = Text("Its Steps setting is not used in a plan.", DOUBTFUL) if script.steps else None
    return spaced([state, Text(called(script), "bold"), Text(_WHAT), steps, last])


def running(script: DryRunRequest) -> RenderableType:
    state = Text.assemble((" RUNNING YOUR CODE ", "bold reverse"))
    return spaced([state, Text(called(script), "bold"), Text(_WHAT), keys(("Esc", "stops it"))])


def command(request: PlanRequest) -> str:
    ours = command_line(replace(request, script_args=None, loader_batches=None))
    more = ["--loader-batches", str(request.loader_batches)] * bool(request.loader_batches)
    more += ["--", *request.script_args] if request.script_args else []
    return clean(f"{ours} {shlex.join(more)}".rstrip())
