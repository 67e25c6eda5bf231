"""Comparing saved results, which were not taken side by side.

Samples of one run share its clocks, caches and neighbours, so they say nothing of how far the next
run will land. That is measured if each side has several runs, and is otherwise an assumption.
"""

import math
import statistics
from collections.abc import Sequence

import msgspec

from ..core.errors import InputError
from ..core.text import first_few
from ..schema.common import Notice
from ..schema.measuring import DRIFT, TOLERANCE, ComparisonReport, Measurement, Series
from .files import Saved, read
from .intervals import FEWEST, RISK, Interval, unpaired
from .verdicts import check_share, judged, overall, untold

__all__ = ["Saved", "compare_series", "read"]
_NAMED = 4


def _runs(series: Sequence[Series]) -> dict[str, list[Series]]:
    """A copy of a run is not another run."""
    found: dict[str, list[Series]] = {}
    for each in dict.fromkeys(series):
        if each.samples:
            found.setdefault(each.name, []).append(each)
    return found


def _listed(names: Sequence[str]) -> str:
    return first_few([name[:60] for name in names], _NAMED, "; ") or "nothing"


def _measurement(
    before: list[Series], after: list[Series], risk: float, tolerance: float, drift: float
) -> Measurement:
    def merged(runs: list[Series], samples: list[float]) -> Series:
        return msgspec.structs.replace(runs[0], samples=tuple(samples))

    repeated = min(len(before), len(after)) >= FEWEST
    old, new = (
        merged(runs, [statistics.median(run.samples) for run in runs])
        if repeated
        else merged(runs, [sample for run in runs for sample in run.samples])
        for runs in (before, after)
    )
    if len({(run.unit, run.higher_is_better) for run in before + after}) > 1:
        unlike = untold(old, new, "The results differ in this metric's unit or direction.")
        return msgspec.structs.replace(unlike, ratio=None)
    if new.higher_is_better is None:
        return untold(old, new, "Neither way is known to be better: this is after over before.")
    if min(len(old.samples), len(new.samples)) == 1:
        return untold(old, new, "A single sample says nothing of the noise.")
    if min(old.samples + new.samples) <= 0:
        return untold(old, new, "An interval for a ratio needs every sample above 0.")
    if before == after:
        same = untold(old, new, "Both hold the very same samples.")
        return msgspec.structs.replace(same, verdict="unchanged")
    sign = 1 if new.higher_is_better else -1
    olds, news = ([sign * math.log(sample) for sample in each.samples] for each in (old, new))
    if repeated:
        base = untold(old, new, f"Medians of {len(olds)} and {len(news)} separate runs")
        return judged(base, unpaired(olds, news, risk), 1 - RISK, tolerance)
    allowance, centre = math.log1p(drift), statistics.median(news) - statistics.median(olds)
    logs = Interval(centre, min(news) - max(olds) - allowance, max(news) - min(olds) + allowance)
    base = untold(old, new, f"The samples' extremes, widened {1 + drift:g}x for drift")
    return judged(base, logs, None, tolerance)


def compare_series(
    before: Sequence[Series],
    after: Sequence[Series],
    *,
    tolerance: float = TOLERANCE,
    drift: float = DRIFT,
) -> ComparisonReport:
    """Raises `InputError` if the two have no metric in common."""
    check_share("tolerance", tolerance)
    check_share("drift", drift)
    old, new = _runs(before), _runs(after)
    if not (shared := [name for name in old if name in new]):
        raise InputError(
            "nothing-to-compare",
            f"The two have no metric in common. Before has {_listed(list(old))}. "
            f"After has {_listed(list(new))}.",
            "Name two results of the same benchmark.",
        )
    found = tuple(
        _measurement(old[name], new[name], RISK / len(shared), tolerance, drift) for name in shared
    )
    notices = []
    sides = ("metrics-dropped", "before", old, new), ("metrics-added", "after", new, old)
    for code, side, names, others in sides:
        if alone := [name for name in names if name not in others]:
            message = f"Measured only {side}, so not compared: {_listed(alone)}."
            notices.append(Notice(code=code, severity="warning", message=message))
    remedy = (
        f"To measure it, compare two folders of {FEWEST} or more results each, "
        "or use `gpuplan compare --run`."
    )
    if any(each.single_sample for each in found):
        message = f"A single sample gets no verdict, as its noise is unknown. {remedy}"
        notices.append(Notice(code="single-sample", severity="note", message=message))
    if any(each.ratio_low and not each.confidence for each in found):
        message = (
            "One run's samples do not show how far the next run will land, so runs are assumed "
            f"to drift by up to {1 + drift:g}x. {remedy}"
        )
        notices.append(Notice(code="assumed-drift", severity="note", message=message))
    return ComparisonReport(
        verdict=overall(found), measurements=found, tolerance=tolerance, notices=tuple(notices)
    )
