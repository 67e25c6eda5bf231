"""Behind `compare`: two commands, or two saved results. Cards are in `cards`."""

import os
from typing import TYPE_CHECKING

import msgspec

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.common import Notice, OnProgress
from ..schema.measuring import ComparisonReport, ResultsRequest, RunsRequest

if TYPE_CHECKING:
    from ..measuring.files import Saved


def compare_runs(
    request: RunsRequest,
    *,
    progress: OnProgress | None = None,
    cancel: CancelToken | None = None,
) -> ComparisonReport:
    """Run two shell commands in turn, and say whether the second is better.

    Raises `InputError`. For a run that gave no sample, its `output` is what the command printed.
    """
    from ..measuring import running

    return running.compare_runs(request, progress or (lambda _: None), cancel or CancelToken())


def _devices(before: "Saved", after: "Saved") -> tuple[str | None, list[Notice]]:
    if before.device is None or after.device is None:
        message = "It is not known whether both ran on the same device."
        return None, [Notice(code="device-unknown", severity="note", message=message)]
    if before.device.casefold().split() == after.device.casefold().split():
        return None if after.device == "cpu" else after.device, []
    message = (
        f"Before ran on {before.device} and after on {after.device}, "
        "so this compares the devices too."
    )
    return None, [Notice(code="devices-differ", severity="warning", message=message)]


def compare_results(request: ResultsRequest) -> ComparisonReport:
    """Compare two saved results, ours or gpuboost's, or two folders of them."""
    from ..measuring import conditions, results

    names = os.fspath(request.before), os.fspath(request.after)
    before, after = map(results.read, names)
    wanted = (request.metric or "").strip().casefold()
    old, new = (
        [series for series in saved.series if wanted in series.name.casefold()]
        for saved in (before, after)
    )
    if not old and not new:
        known = "; ".join(list(dict.fromkeys(series.name[:60] for series in before.series))[:8])
        message = f"No metric's name holds '{request.metric}'."
        raise InputError("nothing-to-compare", message, f"Among them: {known}.")
    report = results.compare_series(old, new, tolerance=request.tolerance, drift=request.drift)
    device, notices = _devices(before, after)
    notices += conditions.doubts(before.conditions, after.conditions, names)
    report = msgspec.structs.replace(
        report,
        device=device,
        before_name=clean(names[0]),
        after_name=clean(names[1]),
        notices=tuple(dict.fromkeys((*notices, *before.notices, *after.notices, *report.notices))),
    )
    return conditions.withheld(report)


def are_results(left: str, right: str) -> bool:
    """False for cards. Raises `InputError` for one of each."""
    from ..cards.naming import is_local, located
    from ..measuring.files import kind_of

    kinds = ["card" if is_local(name) else kind_of(located(name) or name) for name in (left, right)]
    if {*kinds} == {"card", "result"}:
        card, result = (left, right) if kinds[0] == "card" else (right, left)
        raise InputError(
            "card-and-result",
            f"{result} is a saved result, and {card} is "
            f"{'this machine' if is_local(card) else 'a card'}: the two cannot be compared.",
            "Name two results, or two cards.",
        )
    return "result" in kinds or all(os.path.isdir(typed_path(n)) for n in (left, right))


def gated(report: ComparisonReport, *, strict: bool = False) -> ComparisonReport:
    """With its `gate`, which fails on a regression; if `strict`, unless one is ruled out."""
    from ..measuring.verdicts import gate

    return msgspec.structs.replace(report, gate=gate(report, strict=strict))


def save_comparison(report: ComparisonReport) -> ComparisonReport:
    """With its `history_id`, or with a warning that the history did not take it."""
    from ..measuring.files import series_of
    from ..schema.history import NewEntry
    from ..store import history

    first, *others = report.measurements
    if others or first.ratio is None:
        summary = f"{report.verdict}, {len(report.measurements)} metric{'s' * bool(others)}"
    else:
        summary = f"{report.verdict}, {first.metric} {first.ratio:.2f}x"
        if first.ratio_low and first.ratio_high:
            summary += f" ({first.ratio_low:.2f} to {first.ratio_high:.2f})"
    entry, notices = history.keep(
        NewEntry(
            kind="comparison",
            title=f"{report.before_name} vs {report.after_name}",
            summary=summary,
            device=report.device,
            series=tuple(map(series_of, report.measurements)),
            result=msgspec.to_builtins(report),
        )
    )
    return msgspec.structs.replace(
        report, history_id=entry.id if entry else None, notices=report.notices + notices
    )
