"""Answers a restored job from the cache alone: no code runs, and the hub is not asked."""

import os

from gpuplan_engine import api
from gpuplan_engine.estimate.cases import prepare
from gpuplan_engine.estimate.estimator import Estimator
from gpuplan_engine.estimate.lookups import recent_or
from gpuplan_engine.schema.trace import Source
from gpuplan_engine.sources.models import is_hub_model, locate

from ...memory import jobs
from .subject import Job

_AFRESH = "Ctrl+N starts afresh."


def _waiting(why: str) -> api.InputError:
    hint = f"Press r to estimate it; a change to a setting does so too. {_AFRESH}"
    return api.InputError("restored", f"Your last job is restored, and waits: {why}.", hint)


def _located(model: object) -> Source:
    def refuse() -> Source:
        raise _waiting("estimating it asks the hub for its config")

    if isinstance(model, str) and is_hub_model(model):
        return recent_or(model, refuse, fresh=False)
    return locate(model, None)


def recalled(request: api.EstimateRequest, estimator: Estimator) -> api.EstimateReport:
    """Raises `InputError` if the answer is not at hand."""
    case = prepare(request, _located)
    if (found := estimator.known(case)) is None:
        runs = case.job.runs_others_code
        raise _waiting("estimating it runs the model's code" if runs else "it needs a new trace")
    return estimator.report(case, found)


def absent(request: Job) -> api.InputError | None:
    """For a workflow or model files: a name that is not on this disk may be one on the hub."""
    name = next((name for name in jobs.names_of(request) if not os.path.exists(name)), None)
    message = f"Your last job is restored, but {name} is not on this disk."
    return api.InputError("restored", message, _AFRESH) if name else None
