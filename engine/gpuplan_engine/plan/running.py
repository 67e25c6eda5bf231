"""One plan from start to end."""

import datetime
from collections import Counter
from typing import NamedTuple

from msgspec.structs import replace

from ..core.errors import InputError
from ..core.text import clean
from ..core.units import format_size
from ..estimate import hardware
from ..estimate.checking import checked as checked_job
from ..estimate.estimator import Estimator
from ..estimate.what_if.changes import upcast_to_fp32
from ..prices import book as prices
from ..schema.common import Notice
from ..schema.estimate import EstimateRequest, Gate
from ..schema.gpus import Target
from ..schema.plan import PICKS, JobSize, PlannedScript, PlanOption, PlanReport, PlanRequest
from ..schema.trace import Trace
from . import pricing
from .checking import checked, job_size
from .fitting import OF_THE_CARD, Fitter, Memory
from .launchers import launcher
from .machines import Machine, machines_for, named_card
from .survey import Survey

# What a plan answers across cards, where `estimate` answers it for one.
_ACROSS = {"gpu": None, "budget_bytes": None, "ci": False, "sweep": None, "advice": False}


class _Surveyed(NamedTuple):
    """Every machine's options, before they are ranked."""

    machines: list[Machine]
    found: list[PlanOption]
    left_out: Counter[str]
    size: JobSize
    trace: Trace
    target: Target | None
    script: PlannedScript | None = None


def run(request: PlanRequest, estimator: Estimator, memory: Memory) -> PlanReport:
    request = checked(request)
    if request.script_args is not None:
        return _of_script(request, estimator)
    gated = request.job.ci or request.job.budget_bytes is not None
    job, notices = checked_job(replace(request.job, gpu=request.job.gpu or "any"))
    book, left_out = prices.load(request.price_files), Counter[str]()
    card = None if request.job.gpu is None else named_card(request.job.gpu, job.gpus, book)
    target = card.target if card else None
    request = replace(request, job=replace(job, gpu=card.given_as if card else None))
    machines, more = machines_for(request, card, book, left_out)
    notices += [*_of_the_job(job), *book.notices, *more]
    if job.versus_full:
        message = "--versus-full is ignored: plan the job without --lora-rank to compare."
        notices.append(Notice(code="setting-ignored", severity="warning", message=message))

    case = estimator.prepare(replace(job, versus_full=False, **_ACROSS))
    fitter = Fitter(estimator, case, memory, exact=gated)
    trace = fitter.first
    size = job_size(request, job, trace)
    survey = Survey(fitter, request, size, left_out)
    surveyed = _Surveyed(machines, survey.of(machines), left_out, size, trace, target)
    notices += [notice for notice in case.notices if notice.code != "strategy-assumed"]
    notices += hardware.notices(replace(job, dtype=job.dtype or trace.dtype), None)
    notices += [notice for notice in trace.notices if notice.code not in OF_THE_CARD]
    return _ranked(request, surveyed, notices, estimator, skipped=survey.changer.skipped)


def _of_the_job(job: EstimateRequest) -> list[Notice]:
    """Defaults that change the bill severalfold, and that are easily taken by mistake."""
    if upcast_to_fp32(job):
        message = (
            "Without autocast, all that is not quantised runs in fp32, so the job is priced as "
            "larger and slower. If your trainer sets bf16 or fp16, add --amp."
        )
        return [Notice(code="no-autocast", severity="warning", message=message)]
    if not (job.training or job.new_tokens or job.lora_rank):
        message = "Only forward passes are priced. To train or fine-tune, add --training."
        return [Notice(code="forward-only", severity="note", message=message)]
    return []


def _of_script(request: PlanRequest, estimator: Estimator) -> PlanReport:
    from . import scripts  # a model's plan starts quicker without it

    asked, notices = scripts.request_for(request)
    book, left_out = prices.load(request.price_files), Counter[str]()
    card = None if request.job.gpu is None else named_card(request.job.gpu, 1, book)
    machines, more = machines_for(request, card, book, left_out)
    fitter = scripts.ScriptFitter(asked, card, estimator, calibrate=not request.job.no_calibration)
    job = replace(fitter.first.job(card), ci=request.job.ci)
    request, trace = replace(request, job=job), fitter.first.record.trace
    if fitter.first.record.batch_size is None and (request.samples or request.tokens):
        message = "The script's batch size could not be seen, so samples cannot be counted."
        raise InputError("bad-setting", message, "Give the job's size with --steps.")
    size = job_size(request, job, trace)
    found = fitter.options(machines, request, size, left_out)
    script = PlannedScript(
        words=fitter.launch_words(), runs=len(fitter.runs), distributed=fitter.distributed
    )
    target = card.target if card else None
    surveyed = _Surveyed(machines, found, left_out, size, trace, target, script)
    return _ranked(
        request, surveyed, [*notices, *book.notices, *more, *fitter.notices()], estimator
    )


def _ranked(
    request: PlanRequest,
    surveyed: _Surveyed,
    notices: list[Notice],
    estimator: Estimator,
    *,
    skipped: bool = False,
) -> PlanReport:
    machines, found, left_out, size, trace, target, script = surveyed
    job, found = request.job, pricing.with_unique_ids(sorted(found, key=pricing.by_the_hour))
    options = pricing.with_frontier([o for o in found if o.verdict != "no" and not o.change])
    offers = [machine.offer for machine in machines if machine.offer]
    notices += prices.age_notices(offers, datetime.date.today())
    notices += [_on_own_machine(found)] if target else _no_offer(request, options, left_out)
    notices += _notices(options, skipped) + estimator.notices
    notices.sort(key=lambda notice: notice.severity != "warning")
    model = job.model if isinstance(job.model, str) else trace.architecture
    report = PlanReport(
        **pricing.picks(options),
        options=tuple(options),
        with_one_change=tuple(option for option in found if option.change),
        rejected=tuple(option for option in found if option.verdict == "no"),
        left_out=dict(left_out),
        size=size,
        architecture=clean(trace.architecture),
        parameters=sum(module.parameters for module in trace.modules),
        launch=None,
        script=script,
        gates=_gates(request, options),
        assumptions=tuple(_assumptions(request, size, trace.seq_len, target)),
        request=replace(request, job=replace(request.job, model=clean(model))),
        notices=tuple(replace(n, message=clean(n.message)) for n in dict.fromkeys(notices)),
    )
    passed = all(gate.passed for gate in report.gates)
    return _with_launcher(report) if request.launch and passed else report


def _assumptions(
    request: PlanRequest, size: JobSize, length: int | None, target: Target | None
) -> list[str]:
    job = request.job
    found = [
        f"Every option is priced for the same {size.samples:,} samples. Each GPU takes a batch of "
        f"{job.batch_size:,}, so more GPUs need fewer, larger steps.",
        "Costs are the instance's price times the steps' time: start-up, downloads, evaluation, "
        "storage and traffic come on top. A listed price does not mean that a machine is free.",
        "Times are estimates for eager PyTorch that never waits for data. Offers whose costs lie "
        "within each other's range may come in either order.",
    ]
    if target:
        found = [
            target.assumption,
            f"The job is {size.samples:,} samples, in batches of {job.batch_size:,} on each GPU.",
            "Times are estimates for eager PyTorch that never waits for data.",
        ]
    if request.script_args is not None:
        found[int(bool(target))] = (
            f"The script runs as it is, on one GPU, for {size.samples:,} samples in batches of "
            f"{job.batch_size:,}. Its own number of epochs is not read: --steps sets the length."
        )
    if length and not job.seq_len:
        found.insert(0, f"Sequences are {length} tokens long (--seq-len).")
    if request.spot and not target:
        found.append("Spot machines can be taken back, and the work lost that way is not counted.")
    return found


def _on_own_machine(found: list[PlanOption]) -> Notice:
    option = next((option for option in found if not option.change), None)
    if option and option.verdict == "fits":
        message = f"No price applies: the job fits your own {option.gpu}."
        return Notice(code="fits-own-gpu", severity="note", message=message)
    why = f"On your own {option.gpu}: {option.reason}" if option else "A filter rules yours out."
    message = f"{why} Leave out --gpu to see what to rent."
    return Notice(code="no-offer-fits", severity="warning", message=message)


def _no_offer(
    request: PlanRequest, options: list[PlanOption], left_out: Counter[str]
) -> list[Notice]:
    found = []
    if not any(option.verdict == "fits" and option.kind == "offer" for option in options):
        filters = ", ".join(name for name in left_out if name[:2] == "--" and name != "--gpu")
        message = (
            f"No price is known for the {options[0].gpu}: add yours with --prices."
            if request.job.gpu
            and options
            and all(o.kind != "offer" for o in options)
            and {*left_out} <= {"--gpu"}
            else f"No offer fits and passes the filters ({filters})."
            if filters
            else "No offer fits. `gpuplan dry-run` shows which lines hold the memory."
            if request.script_args is not None
            else "No offer fits. `gpuplan estimate --advice` finds sets of changes that would."
        )
        if any(option.kind == "offer" and option.host_ram_bytes for option in options):
            message = (
                "No offer is sure to fit: offloading needs host RAM, which prices do not list."
            )
        found.append(Notice(code="no-offer-fits", severity="warning", message=message))
    return found


def _notices(options: list[PlanOption], skipped: bool) -> list[Notice]:
    found = []
    chosen = set(pricing.picks(options).values())
    for gpu, speed in {o.gpu: o.speed for o in options if o.id in chosen}.items():
        if speed and speed.basis == "assumed":
            message = (
                f"The time on the {gpu}, a pick, rests largely on assumptions: mind its range."
            )
            found.append(Notice(code="pick-unmeasured", severity="note", message=message))
    if skipped:
        message = "Not every change was traced, so a milder one may fit: --advice traces all."
        found.append(Notice(code="changes-untried", severity="note", message=message))
    return found


def _gates(request: PlanRequest, options: list[PlanOption]) -> tuple[Gate, ...]:
    """Cards that nobody rents or owns pass no gate, unless the request names one."""
    within_reach = [o for o in options if o.kind != "unpriced" or request.job.gpu]
    count = sum(option.verdict == "fits" for option in within_reach)
    words = f"{count or 'No'} machine{' fits' if count < 2 else 's fit'} the job"
    gates = []
    if budget := request.job.budget_bytes:
        message = f"{words} within the budget of {format_size(budget)}."
        gates.append(Gate(name="budget", passed=count > 0, message=message))
    if request.job.ci:
        gates.append(Gate(name="ci", passed=count > 0, message=f"{words}."))
    return tuple(gates)


def picked(report: PlanReport, pick: str) -> PlanOption:
    name = pick.strip().lower()
    named = name.replace("_", "-") in PICKS
    wanted = getattr(report, name.replace("-", "_")) if named else name
    for option in (*report.options, *report.with_one_change, *report.rejected):
        if option.id == wanted:
            return option
    if named:
        raise InputError(
            "nothing-to-launch",
            "No priced offer fits, so there is nothing to launch.",
            "Run the plan without --launch, and --pick another option by its id.",
        )
    raise InputError(
        "unknown-option",
        f"The plan has no option '{pick[:80]}'.",
        f"Use {', '.join(PICKS)}, or an id from `gpuplan plan --details`.",
    )


def _with_launcher(report: PlanReport) -> PlanReport:
    """Unless one is picked, the best value that the launcher can rent."""
    request = report.request
    assert request.launch is not None
    candidates = [] if request.pick else pricing.by_value(report.options)
    if request.job.gpu and not (candidates or request.pick):
        candidates = [o for o in report.options if o.kind == "own" and o.verdict == "fits"][:1]
    candidates = candidates or [picked(report, request.pick or "cheapest")]
    refusals: list[InputError] = []
    for option in candidates:
        try:
            text = launcher(request.launch, report, option, request.script)
        except InputError as error:
            if error.code != "not-on-skypilot":
                raise
            refusals.append(error)
            continue
        notices = [
            Notice(
                code="other-pick",
                severity="warning",
                message=f"{refusal.message} This task is for the next best value, {option.id}.",
            )
            for refusal in refusals[:1]
        ]
        return replace(report, launch=text, notices=(*notices, *report.notices))
    raise refusals[0]
