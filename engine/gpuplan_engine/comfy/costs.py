"""What offloading and reloading cost, in time and in RAM."""

from typing import Literal, NamedTuple

from ..core.units import GIB, format_duration, format_size
from ..schema.profiles import Measured
from ..schema.stages import Suggestion, slower_words
from .judging import Outcome, total

_SYSTEM_BYTES = 3 * GIB  # the system, Python and torch
_DISK_BYTES_PER_SECOND = 2e9
_MOST_OF_A_RUN = 0.9
_SHORTEST_STEP_SECONDS = 0.25  # a quicker one waits on Python, which arithmetic does not count


class Slowdown(NamedTuple):
    """The bus is taken not to overlap with computing, so `times` is the most that it can be."""

    times: float
    basis: Literal["measured", "rough"]
    words: str


def slowdown(outcome: Outcome, measured: Measured | None) -> Slowdown | None:
    bus = outcome.offload_seconds
    if outcome.verdict != "offloads" or not bus:
        return None
    run = measured and measured.run_seconds
    if run and bus < run * _MOST_OF_A_RUN:  # that run was offloading too
        times = run / (run - bus)
        words = f"{slower_words(times)}, going by the measured run of {format_duration(run)}"
        return Slowdown(times, "measured", words)
    each = [one.fit.compute_seconds for one in outcome.stages if one.fit.kind == "sample"]
    if not each or None in each:
        return None
    compute = sum(filter(None, each))
    times = 1 + bus / compute
    words = f"{slower_words(times)}, going by a rough {format_duration(compute)} of computing"
    return Slowdown(times, "rough", words)


def sampling_seconds(outcome: Outcome) -> float | None:
    """Rough: computing and the bus. None unless every sampler runs, and can be timed."""
    fits = [one.fit for one in outcome.stages if one.fit.kind == "sample"]
    if not fits or outcome.verdict == "no":
        return None
    times = [time for fit in fits for time in (fit.compute_seconds, fit.offload_seconds)]
    if None in times:
        return None
    seconds, steps = sum(filter(None, times)), sum(fit.steps or 0 for fit in fits)
    return seconds if seconds >= steps * _SHORTEST_STEP_SECONDS else None


def ram_needed(outcome: Outcome) -> int | None:
    """To keep every model loaded between stages and between runs."""
    held = {part.file if part.undivided else part: part.in_ram for part in outcome.job.parts}
    return total([*held.values(), _SYSTEM_BYTES])


def ram_short(outcome: Outcome) -> int:
    needed, ram = ram_needed(outcome), outcome.job.machine.ram
    return max(needed - ram, 0) if needed and ram else 0


def ram_words(outcome: Outcome) -> str:
    needed, ram = format_size(ram_needed(outcome)), outcome.job.machine.ram
    words = f"Every model and {_SYSTEM_BYTES // GIB} GiB for the system take {needed} of RAM"
    if ram is None:
        return f"{words}; --ram checks that against the machine."
    if not (short := ram_short(outcome)):
        return f"{words}, and the machine has {format_size(ram)}."
    return (
        f"{words}, but the machine has {format_size(ram)}: {format_size(short)} or more is read "
        f"from disk in each run, {format_duration(short / _DISK_BYTES_PER_SECOND)} at an assumed "
        f"{_DISK_BYTES_PER_SECOND / 1e9:g} GB/s."
    )


def offload(outcome: Outcome) -> Suggestion | None:
    if outcome.verdict != "offloads":
        return None
    lines = []
    for one in outcome.offloading:
        fit = one.fit
        line = f"{fit.label}: {format_size(fit.offloaded_bytes)} crosses the bus"
        line += {1: " once", 2: " twice"}.get(one.crossings, f" {one.crossings} times")
        if fit.kind == "sample":
            line += f" a step, {format_duration(fit.offload_step_seconds)}"
            if fit.steps is not None:
                line += f"; {format_duration(fit.offload_seconds)} over {fit.steps:,} steps"
        elif fit.offload_seconds is not None:
            line += f", {format_duration(fit.offload_seconds)}"
        lines.append(f"{line}.")
    lines.append("Copying overlaps computing, so it often adds less.")
    most = max(one.fit.offloaded_bytes or 0 for one in outcome.offloading)
    return Suggestion(
        code="offload",
        title=f"Let it offload {format_size(most)}",
        detail=" ".join(lines),
        seconds=outcome.offload_seconds,
        verdict="offloads",
    )


def reload(outcome: Outcome) -> Suggestion | None:
    moved = [one for one in outcome.stages if one.reloaded]
    if not moved:
        return None
    sizes = ", ".join(f"{one.fit.label} {format_size(one.reloaded)}" for one in moved)
    return Suggestion(
        code="reload",
        title="Allow for reloading between stages",
        detail=f"The models do not stay on the GPU together, so each run with a new prompt loads "
        f"them again: {sizes}. {ram_words(outcome)}",
        seconds=sum(one.fit.reload_seconds or 0 for one in moved),
    )
