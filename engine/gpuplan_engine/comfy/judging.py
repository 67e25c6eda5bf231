"""Each stage against the card, by the rule with which ComfyUI places weights."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from msgspec.structs import replace as changed

from ..core.units import format_size
from ..schema.stages import StageFit, StageVerdict
from . import budgets
from .job import Job, Task
from .machine import Machine
from .timing import compute_seconds, passes_of
from .working import Working, windows, working

_LABELS = {
    "text_encode": "Text encode",
    "image_encode": "Image encode",
    "encode": "VAE encode",
    "sample": "Sample",
    "upscale": "Upscale",
    "decode": "Decode",
}


@dataclass(frozen=True, kw_only=True)
class Judged:
    """`why_not` says what rules the stage out. `crossings` of the bus are made in each step."""

    task: Task
    fit: StageFit
    working: Working
    why_not: str | None = None
    crossings: int = 1
    reloaded: int = 0


@dataclass(frozen=True)
class Outcome:
    job: Job
    stages: tuple[Judged, ...]

    @property
    def verdict(self) -> StageVerdict | None:
        return worst(one.fit.verdict for one in self.stages)

    @property
    def largest(self) -> StageFit | None:
        """None unless every stage is known."""
        fits = [one.fit for one in self.stages]
        if any(fit.total_bytes is None for fit in fits):
            return None
        return max(fits, key=lambda fit: fit.total_bytes or 0, default=None)

    @property
    def high(self) -> int | None:
        """The top of the range."""
        tops = [one.fit.total_high_bytes for one in self.stages]
        return None if None in tops else max(filter(None, tops), default=None)

    @property
    def least(self) -> int | None:
        """The largest stage with every weight in RAM. Unified memory cannot offload."""
        if self.largest is None or self.job.machine.unified:
            return None
        return max((one.fit.total_bytes or 0) - (one.fit.weight_bytes or 0) for one in self.stages)

    @property
    def tight(self) -> bool:
        """Only files with no workflow have this verdict."""
        gpu = self.job.machine.gpu
        over = gpu is not None and (self.high or 0) > gpu.usable_bytes
        return self.job.loose and self.verdict == "fits" and over

    @property
    def offloading(self) -> list[Judged]:
        return [one for one in self.stages if one.fit.verdict == "offloads"]

    @property
    def offload_seconds(self) -> float | None:
        times = [one.fit.offload_seconds for one in self.offloading]
        return None if None in times else sum(filter(None, times), 0.0)


def worst(verdicts: Iterable[StageVerdict | None]) -> StageVerdict | None:
    """Only a `no` is settled while another stage is unknown."""
    found = set(verdicts)
    order: tuple[StageVerdict | None, ...] = ("no", None, "offloads", "fits")
    return next((verdict for verdict in order if verdict in found), None)


def total(sizes: Iterable[int | None]) -> int | None:
    known = [*sizes]
    return None if None in known else sum(filter(None, known))


def _held(need: int) -> int:
    """What ComfyUI keeps clear of weights. Work on the CPU needs none."""
    return max(need, budgets.LEAST_FREE_BYTES) if need else 0


def _placed(task: Task, need: int, machine: Machine, room: int) -> tuple[int, str | None]:
    """The bytes left in RAM, and why the stage cannot run. Unknown parts count for nothing."""
    weights = sum(part.size or 0 for part in task.parts)
    swapped = 0 if machine.unified else sum(part.swapped for part in task.parts)
    budget, has = room - _held(need), f"{format_size(max(room, 0))} is free for it"
    if not weights and not need:
        return 0, None
    offloaded = swapped
    if weights - swapped > budget:
        if budget < 0:
            return weights, f"its working memory alone is {format_size(_held(need))}, and {has}"
        needs = f"it needs {format_size(weights - swapped + _held(need))}, {has}"
        if machine.unified:
            return 0, f"{needs}, and offloading frees nothing in unified memory"
        if sum((part.size or 0) - part.swapped for part in task.parts if not part.managed) > budget:
            return swapped, f"{needs}, and the Wan wrapper offloads only the blocks it is told to"
        buffer = budgets.BUFFERED_LAYERS * max(part.largest_layer for part in task.parts)
        offloaded = weights - max(budget - min(buffer, budgets.LARGEST_BUFFER_BYTES), 0)
    in_ram = offloaded + sum(part.in_ram or 0 for part in task.parts if part.size == 0)
    if offloaded and machine.ram is not None and in_ram > machine.ram:
        kept, ram = format_size(in_ram), format_size(machine.ram)
        return offloaded, f"it would keep {kept} in RAM, and the machine has {ram}"
    return offloaded, None


def _crossings(task: Task, work: Working, machine: Machine) -> int:
    """Both passes share one crossing only if there is room to run them together."""
    if task.stage.kind != "sample":
        return task.times
    free = _held(work.least or 0) + machine.reserve
    joint = (work.preferred or free) * budgets.JOINT_PASS_MARGIN < free
    joint &= all(part.managed for part in task.parts)
    joint |= task.stage.settings.get("batched_cfg") is True
    pieces = windows(task.stage, task.denoiser or budgets.DEFAULT_DENOISER)
    return pieces * (task.stage.order if joint else passes_of(task))


def _in_tiles(task: Task, work: Working, weights: int, room: int | None) -> Working | None:
    """The work in smaller pieces, if the whole does not fit."""
    least, retry = work.least, work.retry
    if room is None or least is None or retry is None or retry >= least:
        return None
    if weights + _held(least) <= room:
        return None
    over, guess = f"The budget for the whole, {format_size(least)}, does not fit", work.guess
    method = f"{work.method} {over}, so it is tried again in smaller tiles."
    if task.stage.tiled and task.stage.kind != "upscale":
        guess = f"{over}, but this VAE works on a few frames at a time, so one piece is counted."
        method = f"{work.method} {guess}"
    high = retry * (work.high or least) // least
    return replace(work, least=retry, untiled=least, high=high, method=method, guess=guess)


def _judged(task: Task, label: str, machine: Machine, *, ran: bool) -> Judged:
    stage, room, work = task.stage, machine.room, working(task, machine)
    weights = total(part.size for part in task.parts) if task.parts else None
    tiled: Literal["asked", "retried"] | None = "asked" if stage.tiled else None
    if again := _in_tiles(task, work, weights or 0, room):
        work, tiled = again, tiled or "retried"
    need, beside = work.least, machine.reserve + machine.context
    whole = None if need is None else total((weights, _held(need), beside))
    high = None
    if whole is not None and weights is not None:
        loras = sum(p.in_ram or 0 for p in task.parts if p.use.role == "lora" and not p.size)
        top = _held(work.high or 0) + loras * bool(need)
        high = weights + top + machine.reserve + machine.context_high

    verdict: StageVerdict | None = None
    offloaded, why_not = None, None
    if room is not None and (need is not None or weights):
        sure = int((need or 0) * work.sure) + 1 if need is None or work.guess else need
        _, why_not = _placed(task, sure, machine, room)
        left, doubtful = _placed(task, need or 0, machine, room)
        if doubtful and ran:
            verdict, why_not = "offloads" if left else None, None
            offloaded = left or None
            work = replace(work, guess=f"The budget rules out {label}, but it was seen to run.")
        elif why_not:
            verdict, why_not = "no", doubtful or why_not
        elif whole is not None and not doubtful:
            verdict, offloaded = "offloads" if left else "fits", left
        elif whole is not None and work.guess:
            work = replace(work, guess=f"{work.guess} By it {label} would not run: {doubtful}.")

    crossings, step, seconds = _crossings(task, work, machine), None, None
    if offloaded == 0:
        step = seconds = 0.0
    elif offloaded and machine.link:
        step = offloaded * crossings / machine.link.bytes_per_second
        steps = stage.steps if stage.kind == "sample" else 1
        seconds = None if steps is None or "Generate" in stage.node_type else step * steps
    fit = StageFit(
        kind=stage.kind,
        label=label,
        models=tuple(dict.fromkeys(part.file.name for part in task.parts)),
        weight_bytes=weights,
        working_bytes=need,
        total_bytes=whole,
        total_high_bytes=high,
        verdict=verdict,
        offloaded_bytes=offloaded,
        steps=stage.steps if stage.kind == "sample" else None,
        offload_step_seconds=step if stage.kind == "sample" else None,
        offload_seconds=seconds,
        reload_seconds=None,
        method=work.method,
        preferred_bytes=work.preferred,
        headroom_bytes=_held(need) - need if need else 0,
        tiled=tiled,
        compute_seconds=compute_seconds(task, machine),
        width=stage.width if task.pictures else None,
        height=stage.height if task.pictures else None,
        frames=stage.frames if task.pictures else None,
    )
    return Judged(task=task, fit=fit, working=work, why_not=why_not, crossings=crossings)


def _labels(tasks: Sequence[Task]) -> list[str]:
    names = [
        "Audio " + task.stage.kind
        if task.stage.kind in ("encode", "decode") and task.stage.settings.get("media") == "audio"
        else _LABELS.get(task.stage.kind, task.stage.node_type[:40])
        for task in tasks
    ]
    counts, seen, labels = Counter(names), Counter[str](), []
    for name in names:
        seen[name] += 1
        labels.append(f"{name} {seen[name]}" if counts[name] > 1 else name)
    return labels


def _reloaded(stages: Sequence[Judged], room: int) -> list[int]:
    """The bytes that each stage loads again in a second run. The longest unused go first."""
    resident: dict[object, int] = {}
    loads: list[int] = []
    for one in (*stages, *stages):
        left = (one.fit.weight_bytes or 0) - (one.fit.offloaded_bytes or 0)
        over = left + _held(one.fit.working_bytes or 0) - room
        own, load = {}, 0
        for part in one.task.parts:
            held: object = part.file if part.undivided else part.key
            own[held] = size = min(part.size or 0, left)
            load += max(size - resident.pop(held, 0), 0)
            left -= size
        over += sum(resident.values())
        for key, size in resident.items():
            resident[key] -= (taken := min(max(over, 0), size))
            over -= taken
        resident |= {key: size * one.task.parts[0].managed for key, size in own.items()}
        loads.append(load)
    return loads[len(stages) :]


def judge(job: Job) -> Outcome:
    machine = job.machine
    stages = [
        _judged(task, label, machine, ran=job.ran)
        for task, label in zip(job.tasks, _labels(job.tasks), strict=True)
    ]
    runs = worst(one.fit.verdict for one in stages) in ("fits", "offloads")
    if runs and machine.link and machine.room is not None:
        rate = machine.link.bytes_per_second
        stages = [
            replace(one, reloaded=size, fit=changed(one.fit, reload_seconds=size / rate))
            for one, size in zip(stages, _reloaded(stages, machine.room), strict=True)
        ]
    return Outcome(job, tuple(stages))
