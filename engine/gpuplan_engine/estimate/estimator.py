"""Answers a case from the cheapest exact source: a kept trace, derived sizes, or a new trace.

Where no Python has torch, the closed form stands in, and says so.
"""

import time
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from ..core.cancel import CancelToken
from ..core.errors import InputError, MissingError
from ..jobs.pythons import not_run
from ..jobs.session import Session, kept, run_trace
from ..schema.common import Notice, OnProgress, Progress
from ..schema.estimate import EstimateReport, EstimateRequest
from ..schema.trace import Reads, Source, Trace, TraceJob
from ..sources.models import is_hub_model, locate
from ..store import calibration, fingerprints
from ..store.paths import hub_cache
from .branches import both_branches
from .calibrating import Evidence, judge_with
from .cases import Case, cancellable, prepare
from .finishing import finished
from .fit import Fit
from .lookups import recent_or
from .reporting import build_report
from .scaling.family import Family, Found, Sample
from .scaling.library import Key, Library, key_of, package_folders
from .scaling.polynomials import Point

_NOT_MODELLED = ("unknown-architecture", "unsupported-setting", "unsupported-model", "bad-config")


@dataclass
class _Memory:
    """What a session remembers beside traces. A request with `fresh` asks again."""

    hub_models: dict[str, Source] = field(default_factory=dict)
    missing: dict[tuple[object, ...], MissingError] = field(default_factory=dict)
    installed: fingerprints.Fingerprints = field(default_factory=dict)  # as the worker found them


class Estimator:
    """For one call: `notices` gathers what happened to the cache on the way."""

    def __init__(self, session: Session, progress: OnProgress, cancel: CancelToken) -> None:
        self._session, self.progress, self.cancel = session, progress, cancel
        self._library, self._memory = kept(session, Library), kept(session, _Memory)
        self._refreshed: set[Key] = set()
        self.notices: list[Notice] = []
        self.task = ""  # what the traces are for, shown before their progress

    def prepare(self, request: EstimateRequest) -> Case:
        if request.fresh is True:
            self._memory.hub_models.clear()
            self._memory.missing.clear()
        case = prepare(request, lambda model: self._locate(model, request.fresh))
        if request.method != "formula":
            self.notices += not_run(request.python)
        return case

    def _locate(self, model: object, fresh: bool) -> Source:
        if not (isinstance(model, str) and is_hub_model(model)):
            return locate(model, None)
        if model not in self._memory.hub_models:

            def ask() -> Source:
                self.progress(Progress(stage="Finding the model"))
                return cancellable(lambda: locate(model, hub_cache()), self.cancel)

            self._memory.hub_models[model] = recent_or(model, ask, fresh=fresh)
        return self._memory.hub_models[model]

    def family(self, case: Case) -> Family:
        key = key_of(case.job, case.pythons)
        if case.request.fresh and key not in self._refreshed:
            self._refreshed.add(key)
            self._library.forget(key)
        return self._library.family(key, self.notices)

    def _lacks(self, case: Case) -> tuple[object, ...]:
        return (*case.pythons, bool(case.request.lora_rank))

    def by_formula(self, case: Case) -> bool:
        """Whether the closed form will answer, as far as is known yet."""
        stands_in = case.request.method == "auto" and case.source.kind == "transformers"
        return case.request.method == "formula" or (
            stands_in and self._lacks(case) in self._memory.missing
        )

    def known(self, case: Case) -> Found | None:
        """What can be had without the worker."""
        if self.by_formula(case):
            return self._formula(case)
        family = self.family(case)
        length = case.job.seq_len or family.default_length
        if length is None:
            return None
        return family.find(Point(case.job.batch_size, length), case.job.capability)

    def found(self, case: Case) -> Found:
        self.cancel.check()
        return self.known(case) or self.trace(case)

    def traced(self, case: Case) -> Found:
        """As `found`, but never derived from other sizes."""
        found = self.found(case)
        return self.trace(case) if found.scaled_from else found

    def record(self, case: Case, job: TraceJob) -> list[Trace]:
        """Trace `job` in the case's Python, and keep nothing."""

        def progress(step: Progress) -> None:
            stage = f"{self.task}: {step.stage[0].lower()}{step.stage[1:]}"
            self.progress(msgspec.structs.replace(step, stage=stage) if self.task else step)

        def one_side(branch: bool) -> Trace:
            asked, patience = (
                msgspec.structs.replace(job, branch=branch),
                case.request.timeout_seconds,
            )
            return run_trace(self._session, asked, case.pythons, patience, progress, self.cancel)

        self._restart_after_an_upgrade()
        return both_branches(one_side)

    def trace(self, case: Case) -> Found:
        """Trace the case as it stands, and keep the result."""
        job, began = case.job, time.time_ns()
        try:
            traces = self.record(case, job)
        except MissingError as error:
            if case.source.kind != "transformers" or job.trust_remote_code:
                raise
            self._memory.missing[self._lacks(case)] = error
            if not self.by_formula(case):
                raise
            return self._formula(case)
        reads = Reads(
            files=[path for trace in traces for path in trace.reads.files],
            folders=traces[0].reads.folders
            + [folder for python in case.pythons[:-1] for folder in package_folders(python)],
            variables=[name for trace in traces for name in trace.reads.variables],
        )
        traces = [msgspec.structs.replace(trace, reads=Reads()) for trace in traces]
        if (rests_on := fingerprints.take(reads, began)) is not None:
            self._memory.installed |= fingerprints.of_packages(rests_on)
            family = self.family(case)
            point = Point(job.batch_size, job.seq_len or traces[0].seq_len or 0)
            sample = Sample(
                point=point,
                default_length=job.seq_len is None or family.default_length == point.length,
                capability=job.capability,
                traces=traces,
                rests_on=rests_on,
            )
            self._library.add(key_of(job, case.pythons), sample, self.notices)
        return Found(traces)

    def _restart_after_an_upgrade(self) -> None:
        """A warm worker would go on tracing with the libraries that it has imported."""
        installed = self._memory.installed
        if any(fingerprints.of(folder) != then for folder, then in installed.copy().items()):
            installed.clear()
            self._session.close()

    def _formula(self, case: Case) -> Found:
        from ..formula.sketch import sketch  # a traced answer starts quicker without it

        if case.source.kind != "transformers" or case.request.trust_remote_code:
            raise InputError(
                "unsupported-model",
                "The closed form reads a transformers config, and cannot follow a model's code.",
                "Leave out --method formula.",
            )
        missing = (
            None if case.request.method == "formula" else self._memory.missing[self._lacks(case)]
        )
        try:
            trace = sketch(case.job)
        except InputError as error:
            if missing is None or error.code not in _NOT_MODELLED:
                raise
            message = f"{missing.message} The closed form cannot stand in. {error.message}"
            raise MissingError(missing.code, message, missing.hint) from error
        if missing is None:
            return Found([trace])
        message = f"{missing.message} This answer is a closed form. To get a trace: {missing.hint}"
        notice = Notice(code="formula", severity="warning", message=message)
        return Found([msgspec.structs.replace(trace, notices=[notice, *trace.notices])])

    @cached_property
    def measured(self) -> tuple[calibration.Record, ...]:
        records, notices = calibration.records()
        self.notices += notices
        return records

    def evidence(self, case: Case) -> Evidence | None:
        """What was measured on the case's card, if anything."""
        if case.gpu is None or case.request.no_calibration:
            return None
        return Evidence.of(case.gpu, self.measured)

    def fit(self, case: Case, found: Found | None = None) -> Fit:
        """The figures and the verdict, without the rest of a report."""
        traces = (found or self.found(case)).traces
        evidence, request = self.evidence(case), case.request
        fits = [judge_with(evidence, finished(t, request), request, case.gpu) for t in traces]
        return max(fits, key=lambda fit: fit.high)

    def report(self, case: Case, found: Found | None = None) -> EstimateReport:
        found, evidence = found or self.found(case), self.evidence(case)
        notices = case.notices + list(dict.fromkeys(self.notices))
        reports = [
            build_report(case.request, trace, case.gpu, notices, found.scaled_from, evidence)
            for trace in found.traces
        ]
        self.cancel.check()
        return max(reports, key=lambda report: report.total_high_bytes)
