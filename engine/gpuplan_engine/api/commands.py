"""The functions behind `estimate`."""

from contextlib import nullcontext

from ..core.cancel import CancelToken
from ..estimate import running
from ..estimate.estimator import Estimator
from ..jobs.session import Session
from ..schema.common import OnProgress
from ..schema.estimate import EstimateReport, EstimateRequest
from ..store import calibration


def estimate(
    request: EstimateRequest,
    *,
    progress: OnProgress | None = None,
    cancel: CancelToken | None = None,
    session: Session | None = None,
) -> EstimateReport:
    """Predict a job's peak GPU memory. Needs no GPU; without torch, a closed form answers.

    With `request.verify`, the job is also run for real on this machine.

    Raises `InputError`, `MissingError` or `Cancelled`. A failed gate is in the report, not raised.
    """
    with nullcontext(session) if session else Session() as used:
        estimator = Estimator(used, progress or (lambda _: None), cancel or CancelToken())
        if request.verify:
            from ..estimate.verifying.running import run  # it reads the driver

            return run(request, estimator)
        return running.run(request, estimator)


def clear_calibration() -> tuple[int, int]:
    """Forget what was measured on every card. Returns the records deleted, and those left.

    A newer gpuplan's are left. The history is not touched.
    """
    return calibration.clear()
