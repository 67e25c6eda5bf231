"""What `--save` keeps of a verified run: a history entry, and for a GPU its calibration."""

import msgspec

from ...core.clock import now
from ...schema.common import Notice
from ...schema.estimate import EstimateReport
from ...schema.history import NewEntry
from ...schema.measuring import Series
from ...schema.trace import Trace
from ...schema.verifying import VerifiedRun
from ...store import calibration, history
from ..calibrating import job_digest

_SERIES = ("peak_allocated", "peak_reserved")
_KEPT = ("architecture", "parameters", "request", "versions", "verification")


def saved(
    report: EstimateReport, trace: Trace, seconds: list[float], *, calibrates: bool
) -> EstimateReport:
    """A failure to save is a warning: the measurement is still shown."""
    found, request = report.verification, report.request
    assert found
    if not request.save:
        return report
    rows = {row.name: row for row in found.terms}
    notices: list[Notice] = []
    if calibrates and report.gpu:
        context = rows["context"].measured
        notices += calibration.add(
            VerifiedRun(
                card=report.gpu.name,
                total_bytes=None,
                torch_version=found.torch_version,
                measured_at=now(),
                job=job_digest(trace, request),
                architecture=report.architecture[:200],
                predicted_allocated_bytes=int(rows["peak_allocated"].predicted or 0),
                predicted_reserved_bytes=int(rows["peak_reserved"].predicted or 0),
                reserved_bytes=int(rows["peak_reserved"].measured or 0),
                context_bytes=None if context is None else int(context),
                predicted_seconds=rows["step_time"].predicted,
                seconds=rows["step_time"].measured,
            )
        )
    found = msgspec.structs.replace(found, calibrates=calibrates and not notices)
    series = [Series(name="step_time", unit="s", higher_is_better=False, samples=tuple(seconds))]
    series += [
        Series(name=name, unit="bytes", higher_is_better=False, samples=(size,))
        for name in _SERIES
        if (size := rows[name].measured) is not None
    ]
    work = "training" if request.training else "inference"
    entry, more = history.keep(
        NewEntry(
            kind="verify",
            title=f"{report.architecture}, {work}, batch {request.batch_size:,}",
            summary=found.summary,
            device="cpu" if found.device == "cpu" else found.device_name,
            series=tuple(series),
            result=msgspec.to_builtins({key: getattr(report, key) for key in _KEPT})
            | {"verification": msgspec.to_builtins(found)},
        )
    )
    found = msgspec.structs.replace(
        found, history_id=entry.id if entry else None, notices=(*found.notices, *notices, *more)
    )
    return msgspec.structs.replace(report, verification=found)
