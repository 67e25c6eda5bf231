"""A judged job as a report: the verdict in a sentence, how sure it is, and the gates."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec.structs import replace as changed

from ..core.text import clean
from ..core.units import format_duration, format_size
from ..schema.common import Notice
from ..schema.estimate import Gate
from ..schema.profiles import Measured
from ..schema.stages import FilesRequest, StagesReport, Suggestion, WorkflowRequest
from ..schema.workflows import Confidence
from . import budgets, costs
from .judging import Outcome, judge, total
from .machine import whole_name
from .shelf import listed

_Verdict = Literal["fits", "tight", "offloads", "no"] | None
_SLIGHT_SLOWDOWN = 1.1  # below this, changing nothing is the first suggestion
_CLOSE_SHARE = 0.03  # of the card
# ComfyUI fills the card before it offloads, short of the part of its budget that goes unused.
_ROOMY_PEAK_SHARE = 0.6


@dataclass(frozen=True, kw_only=True)
class Context:
    """`doubts` each make the confidence low. `measured` applies to this very job."""

    request: WorkflowRequest | FilesRequest
    doubts: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    notices: Sequence[Notice] = ()
    measured: Measured | None = None


def _verdict(outcome: Outcome, context: Context) -> _Verdict:
    gpu, verdict = outcome.job.machine.gpu, outcome.verdict
    if gpu is None:
        return None
    if outcome.job.loose:
        return "tight" if outcome.tight else "no" if verdict == "offloads" else verdict
    return "fits" if verdict is None and _ran_with_room(outcome, context) else verdict


def _ran_with_room(outcome: Outcome, context: Context) -> bool:
    """A low peak says that nothing was offloaded, unless something else is known to keep it low."""
    machine, peak = outcome.job.machine, context.measured and context.measured.peak_bytes
    swaps = any(not part.managed for part in outcome.job.parts)
    if not peak or outcome.offloading or swaps:
        return False
    return peak <= ((machine.room or 0) + machine.context) * _ROOMY_PEAK_SHARE


def _unknown(outcome: Outcome) -> str:
    open_ = [one.fit.label for one in outcome.stages if one.fit.verdict is None]
    words = f"There is no verdict, since too little is known of: {listed(open_)}."
    if outcome.offloading:
        fit = max((one.fit for one in outcome.offloading), key=lambda f: f.offloaded_bytes or 0)
        return f"{words} At best it offloads: {format_size(fit.offloaded_bytes)} in {fit.label}."
    return words + " The other stages fit." * (len(open_) < len(outcome.stages))


def _once_free(outcome: Outcome) -> str | None:
    """People ask with ComfyUI open, and it gives back what it holds from its last run."""
    machine = outcome.job.machine
    if not (machine.gpu and machine.busy):
        return None
    verdict = judge(replace(outcome.job, machine=machine.emptied())).verdict
    if verdict not in ("fits", "offloads"):
        return None
    does = "fits" if verdict == "fits" else "runs, with offloading,"
    return f"It {does} once the memory in use is free: try the GPU {whole_name(machine.gpu)}."


def _summary(outcome: Outcome, verdict: _Verdict, slower: costs.Slowdown | None) -> str:
    gpu, top = outcome.job.machine.gpu, outcome.largest
    if not outcome.stages:
        return "It runs no local model, so there is nothing to estimate."
    if gpu is None:
        if top is None:
            return "Some sizes are unknown, and no GPU is named."
        return f"The largest stage, {top.label}, takes {format_size(top.total_bytes)}."
    if stuck := next((one for one in outcome.stages if one.why_not), None):
        words = f"{stuck.fit.label} does not run on the {gpu.name}: {stuck.why_not}."
        return " ".join(filter(None, [_once_free(outcome), words]))
    if outcome.verdict is None or top is None:
        if verdict:
            return f"It ran on the {gpu.name} with room to spare, though some stages are unknown."
        return _unknown(outcome)
    if outcome.verdict == "offloads":
        most = format_size(max(one.fit.offloaded_bytes or 0 for one in outcome.offloading))
        words = f"It runs on the {gpu.name} only by keeping {most} of weights in RAM"
        if outcome.offload_seconds is not None:
            words += f", which adds {format_duration(outcome.offload_seconds)} on the bus"
        return f"{words}: {slower.words}." if slower else f"{words}."
    words = (
        f"Every stage fits the {gpu.name}; the largest, {top.label}, takes "
        f"{format_size(top.total_bytes)} of {format_size(gpu.usable_bytes)}."
    )
    if verdict == "tight":
        words += f" The top of the range, {format_size(outcome.high)}, does not."
    if retried := [one.fit.label for one in outcome.stages if one.fit.tiled == "retried"]:
        words += f" ComfyUI has to fall back on tiles for: {listed(retried)}."
    return words


def _confidence(outcome: Outcome, context: Context) -> tuple[Confidence, list[str]]:
    machine, measured = outcome.job.machine, context.measured
    doubts, top = [*context.doubts], outcome.largest
    limit = machine.gpu.usable_bytes if machine.gpu else (top.total_bytes if top else None) or 0
    if unknown := [part.file.name for part in outcome.job.parts if part.size is None]:
        doubts.append(f"The size is unknown of {listed([*dict.fromkeys(unknown)])}.")
    if whole := [part.file.name for part in outcome.job.parts if part.undivided]:
        doubts.append(f"Each stage is taken to load all of {listed([*dict.fromkeys(whole)])}.")
    for one in outcome.stages:
        # A stand-in for a small stage does not matter while the top of its range is clear.
        clear = one.fit.kind != "sample" and (one.fit.total_high_bytes or limit + 1) <= limit
        if one.working.guess and (one.working.untiled or not clear):
            doubts.append(one.working.guess)
        elif one.fit.working_bytes is None and one.fit.weight_bytes is not None:
            doubts.append(f"The working memory of {one.fit.label} is unknown.")
    if machine.vendor != "NVIDIA":
        doubts.append("The rules were checked on NVIDIA's GPUs only.")
    if outcome.verdict != "fits" and machine.gpu and machine.busy:
        whole_gpu = f"{whole_name(machine.gpu)} counts all of it"
        doubts.append(f"Much of the GPU is in use, perhaps by ComfyUI itself; {whole_gpu}.")
    if not outcome.stages:
        doubts.append("No stage that loads a model was found.")
    if measured and machine.gpu:
        peak = measured.peak_bytes
        if outcome.verdict == "offloads" and peak and peak <= limit * _ROOMY_PEAK_SHARE:
            doubts.append(f"Its peak, {format_size(peak)}, is low for a run that offloads.")
        runs = f"{measured.runs:,} run{'s' * (measured.runs != 1)}"
        seen = f"{runs} of this configuration finished on this model of GPU."
        if outcome.verdict == "no":
            return "low", [f"{seen} That is against this verdict.", *doubts]
        if outcome.verdict is None and _ran_with_room(outcome, context):
            alone = "The verdict rests on their peak alone, which --lowvram would also keep low."
            return "low", [f"{seen} {alone}", *doubts]
        settled = outcome.verdict is not None and measured.peak_bytes is not None
        return "high" if settled and not doubts else "medium", [seen, *doubts]
    if doubts:
        return "low", doubts
    reason = (
        "Weights are read from the files, but working memory is ComfyUI's budget, not measured."
    )
    reasons = [reason]
    if outcome.verdict == "no":
        reasons.append("ComfyUI would still try, and its budget may be more than a run takes.")
    if machine.gpu and top and top.total_bytes:
        gap = abs(machine.gpu.usable_bytes - top.total_bytes)
        if gap < machine.gpu.usable_bytes * _CLOSE_SHARE:
            reasons.append(f"It is within {format_size(gap)} of the card's limit.")
    return "medium", reasons


def gates(report: StagesReport) -> Iterator[Gate]:
    request, high = report.request, report.total_high_bytes
    if (budget := request.budget_bytes) is not None:
        name = f"the budget of {format_size(budget)}"
        passed = high is not None and high <= budget
        message = f"The top of the range is unknown, so it may pass {name}."
        if high is not None:
            side = "within" if passed else "over"
            message = f"The top of the range, {format_size(high)}, is {side} {name}."
        yield Gate(name="budget", passed=passed, message=message)
    if request.ci and report.gpu:
        verdict = f"'{report.verdict}'" if report.verdict else "unknown"
        message = f"The verdict on the {report.gpu.name} is {verdict}."
        yield Gate(name="ci", passed=report.verdict == "fits", message=message)


def _notices(outcome: Outcome) -> Iterator[Notice]:
    machine = outcome.job.machine
    found = []
    stays = outcome.verdict == "fits" and not (machine.unified or costs.reload(outcome))
    if costs.ram_short(outcome) and outcome.verdict != "no" and not stays:
        found.append(("ram-short", costs.ram_words(outcome)))
    for one in outcome.stages:
        if one.fit.tiled == "retried" and one.fit.verdict != "no":
            whole = format_size(one.working.untiled)
            message = (
                f"{one.fit.label} is budgeted {whole} whole, which does not fit. If it runs out "
                "of memory ComfyUI starts it again in tiles, and the figures are a tile's."
            )
            found.append(("retried-tiled", message))
    for part in outcome.job.parts:
        if part.size is None and part.file.weights:
            found.append(("part-missing", f"{part.file.name}: {part.how}"))
        elif machine.vendor == "Apple" and (part.dtype or "").startswith("f8"):
            found.append(("no-fp8", f"{part.file.name} is fp8, which Apple's GPUs may refuse."))
    return (Notice(code=code, severity="warning", message=clean(text)) for code, text in found)


def _assumptions(outcome: Outcome, context: Context) -> Iterator[str]:
    machine = outcome.job.machine
    yield from machine.assumptions
    yield from context.assumptions
    sizes = outcome.job.sizes
    for one in outcome.stages:
        if (fit := one.fit).kind == "sample" and fit.width and fit.width != sizes.width:
            yield f"{fit.label} is at {fit.width} x {fit.height}, in proportion to the size shown."
    yield (
        f"ComfyUI {budgets.VERSION} runs with its default flags and efficient attention, and keeps "
        "0.8 GiB free at the least."
    )
    if outcome.offloading and machine.ram is None:
        most = max(one.fit.offloaded_bytes or 0 for one in outcome.offloading)
        yield f"RAM can hold the {format_size(most)} that is offloaded (--ram checks it)."


def report(outcome: Outcome, context: Context, changes: Sequence[Suggestion]) -> StagesReport:
    job, top, machine = outcome.job, outcome.largest, outcome.job.machine
    verdict = _verdict(outcome, context)
    measured = context.measured if machine.gpu else None
    slower = costs.slowdown(outcome, measured)
    confidence, reasons = _confidence(outcome, context)
    runs = outcome.verdict in ("fits", "offloads")
    fits = [one.fit for one in outcome.stages]
    paces = [fit.offload_step_seconds for fit in fits if fit.offload_step_seconds is not None]
    offload, reload = costs.offload(outcome), costs.reload(outcome)
    cheap = slower is not None and slower.times < _SLIGHT_SLOWDOWN
    suggestions = (offload, *changes, reload) if cheap else (*changes, offload, reload)
    # Two loaders of one file hold it twice, but it has its parameters once.
    counts = {part.key[:3]: part.parameters for part in job.parts}
    done = StagesReport(
        request=context.request,
        gpu=machine.gpu,
        method="measured" if measured else "formula",
        verdict=verdict,
        summary=clean(_summary(outcome, verdict, slower)),
        confidence=confidence,
        confidence_reasons=tuple(dict.fromkeys(map(clean, reasons))),
        **vars(job.sizes),
        parameters=total(counts.values()) or None,
        weight_bytes=top.weight_bytes if top else None,
        working_bytes=top.working_bytes if top else None,
        reserve_bytes=machine.reserve,
        context_bytes=machine.context,
        total_bytes=top.total_bytes if top else None,
        total_high_bytes=outcome.high,
        offloaded_bytes=max(fit.offloaded_bytes or 0 for fit in fits) if runs else None,
        offload_step_seconds=max(paces, default=None) if runs else None,
        offload_seconds=outcome.offload_seconds if runs else None,
        link=machine.link,
        stages=tuple(changed(fit, label=clean(fit.label)) for fit in fits),
        models=tuple(part.shown() for part in job.parts),
        suggestions=tuple(
            changed(one, title=clean(one.title), detail=clean(one.detail))
            for one in filter(None, suggestions)
        ),
        measured=context.measured,
        slowdown=slower.times if slower else None,
        slowdown_basis=slower.basis if slower else None,
        sampling_seconds=costs.sampling_seconds(outcome),
        least_bytes=outcome.least,
        assumptions=tuple(map(clean, _assumptions(outcome, context))),
        notices=tuple(dict.fromkeys((*context.notices, *machine.notices, *_notices(outcome)))),
    )
    return changed(done, gates=tuple(gates(done)))
