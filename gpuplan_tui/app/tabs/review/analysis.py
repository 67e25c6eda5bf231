"""The analysis behind the tab: of everything that was picked, or of the files that changed."""

import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from gpuplan_engine.api import CancelToken, InputError, Progress, agent
from gpuplan_engine.api.reviewing import analyze
from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.common import Notice, OnProgress
from gpuplan_engine.schema.review import AnalyzeReport, AnalyzeRequest, ReviewedFile

_SECONDS_BETWEEN_NEWS = 0.1
ON_RECOVERY = ("recovered", "not-recovered")


def recovered(paths: Sequence[str], *, recover: bool) -> tuple[Notice, ...]:
    """An apply that was killed left its edits in the file, which would then pass for clean."""
    notices: list[Notice] = []
    for path in paths:
        with contextlib.suppress(InputError):  # the analysis says what is wrong with a path
            notices += agent.list_runs(path, recover=recover).notices
    return tuple(notice for notice in dict.fromkeys(notices) if notice.code in ON_RECOVERY)


def analysed(
    paths: Sequence[str], progress: OnProgress, cancel: CancelToken, *, recover: bool
) -> AnalyzeReport:
    """Progress comes no faster than it can be read."""
    told = 0.0

    def tell(step: Progress) -> None:
        nonlocal told
        if (now := time.monotonic()) - told > _SECONDS_BETWEEN_NEWS:
            told = now
            progress(step)

    notices = recovered(paths, recover=recover)
    report = analyze(AnalyzeRequest(paths=tuple(paths)), progress=tell, cancel=cancel)
    return replace(report, notices=(*notices, *report.notices))


def _one(path: str, cancel: CancelToken) -> AnalyzeReport:
    try:
        return analyze(AnalyzeRequest(paths=(path,)), cancel=cancel)
    except InputError as error:
        gone = ReviewedFile(path=path, state="unread", sha256=None, problem=error.message)
        return AnalyzeReport(findings=(), files=(gone,))


def renewed(report: AnalyzeReport, paths: Sequence[str], cancel: CancelToken) -> AnalyzeReport:
    """With those files analysed again. One that has gone stays, as not read."""
    for path in paths:
        new, about = _one(path, cancel), tuple(clean(path) + sign for sign in ":, ")
        notices = (notice for notice in report.notices if not notice.message.startswith(about))
        report = replace(
            report,
            findings=(*(found for found in report.findings if found.path != path), *new.findings),
            files=(*(file for file in report.files if file.path != path), *new.files),
            advice=(*(each for each in report.advice if each.path != path), *new.advice),
            notices=tuple(dict.fromkeys((*notices, *new.notices))),
        )
    return report
