"""Changes worth trying. Each is applied to the job and judged again, so its numbers are its own."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec.structs import replace as changed

from ..core.units import format_duration, format_size
from ..schema.stages import StageVerdict, Suggestion
from ..schema.workflows import Setting
from . import costs, shrinking, variants
from .job import Job, Sizes
from .judging import Outcome, judge, worst
from .loading import load
from .parts import Part
from .shelf import Shelf, listed

_Swaps = dict[tuple[object, ...], Part]
_RANK = {"fits": 0, "tight": 0, "offloads": 1, "no": 2, None: 3}
_TILES = ((512, 64), (512, 32), (256, 64), (256, 32), (256, 16), (128, 16))
_LARGE_DECODE_SHARE = 0.5  # of the card: enough to push other models out


def _verdict_of(outcome: Outcome, part: Part) -> StageVerdict | None:
    return worst(
        one.fit.verdict
        for one in outcome.stages
        if any(other.key == part.key for other in one.task.parts)
    )


def _then(before: Outcome, after: Outcome) -> str:
    if (after.verdict, after.offload_seconds) == (before.verdict, before.offload_seconds):
        return " That alone does not make it run." * (after.verdict == "no")
    if after.verdict == "offloads":
        words = f" The run then offloads {format_size(_most(after))}"
        if after.offload_seconds is not None:
            words += f", for {format_duration(after.offload_seconds)} on the bus"
            if before.verdict == "offloads" and before.offload_seconds:
                words += f" against {format_duration(before.offload_seconds)}"
        return f"{words}."
    if after.tight:
        return " Everything then fits, but for the top of the range."
    return " Everything then fits." * (after.verdict == "fits")


def _tried(before: Outcome, job: Job, code: str, title: str, detail: str, saves: int) -> Suggestion:
    after = judge(job)
    return Suggestion(
        code=code,
        title=title,
        detail=detail + _then(before, after),
        saves_bytes=saves if saves > 0 else None,
        verdict="tight" if after.tight else after.verdict,
    )


def _most(outcome: Outcome) -> int:
    """The most that any stage offloads."""
    return max((one.fit.offloaded_bytes or 0 for one in outcome.stages), default=0)


def _is_gguf(part: Part) -> bool:
    return part.file.weights is not None and part.file.weights.format == "gguf"


def _best(job: Job, part: Part, others: list[Part]) -> Part:
    """The least quantised that fits; else the smallest."""
    others = sorted(others, key=lambda other: -(other.size or 0))
    fitting = (o for o in others if _verdict_of(judge(job.with_parts({part.key: o})), o) == "fits")
    return next(fitting, others[-1])


def _variants(outcome: Outcome, shelf: Shelf) -> Iterator[Suggestion]:
    job, together, best = outcome.job, {}, _RANK[outcome.verdict]
    for part in job.parts:
        found = [*variants.smaller(part, shelf, job.machine)]
        if found and _verdict_of(outcome, part) != "fits":
            together[part.key] = _best(job, part, found)
        for gguf in (False, True):
            if not (others := [other for other in found if _is_gguf(other) == gguf]):
                continue
            other = _best(job, part, others)
            detail = (
                f"It is on disk, and loads as {format_size(other.size)} of {other.dtype} where "
                f"{part.file.name} takes {format_size(part.size)}."
            )
            if part.size is None:
                detail = (
                    f"It is on disk, and loads as {format_size(other.size)} of {other.dtype}. Only "
                    f"its name says that it is the missing {part.file.name} in another precision."
                )
            if gguf and not _is_gguf(part) and part.managed:
                detail += " It needs ComfyUI-GGUF's loader."
            saves = (part.size or 0) - (other.size or 0)
            swapped, title = job.with_parts({part.key: other}), f"Use {other.file.name}"
            suggestion = _tried(outcome, swapped, "variant", title, detail, saves)
            best = min(best, _RANK[suggestion.verdict])
            yield suggestion
    if len(together) > 1:
        names = listed([other.file.name for other in together.values()])
        title = f"Use the {len(together)} smaller files together"
        swapped = job.with_parts(together)
        both = _tried(outcome, swapped, "variants", title, f"{names}.", _saved(job, together))
        # Wan's two halves take turns, so a smaller copy of one leaves the peak where it was.
        alone = (_most(judge(job.with_parts({key: other}))) for key, other in together.items())
        lower = both.verdict == "offloads" and _most(judge(swapped)) < min(alone)
        if _RANK[both.verdict] < best or lower:
            yield both


def _saved(job: Job, swaps: _Swaps) -> int:
    """In the stage that gains most."""

    def held(part: Part) -> int:
        return (part.size or 0) - part.swapped

    return max(
        sum(held(part) - held(swaps.get(part.key, part)) for part in task.parts if part.size)
        for task in job.tasks
    )


def _set(part: Part, job: Job, name: str, value: Setting) -> Part:
    use = changed(part.use, settings=part.use.settings | {name: value})
    return load(part.file, use, job.machine)


def _pressed(outcome: Outcome) -> list[Part]:
    """The diffusion models of stages that do not fit."""
    return [
        part
        for part in outcome.job.parts
        if part.use.role == "diffusion" and _verdict_of(outcome, part) in ("offloads", "no")
    ]


def _fp8(outcome: Outcome) -> Iterator[Suggestion]:
    job, swaps, hows = outcome.job, {}, {}
    for part in _pressed(outcome):
        name = "weight_dtype" if part.managed else "quantization"
        cast = _set(part, job, name, "fp8_e4m3fn")
        if cast.size and part.size and cast.size < part.size:
            swaps[part.key] = cast
            how = f"Set the loader's {name} to fp8_e4m3fn"
            if "Checkpoint" in part.use.node_type:
                how = "Start ComfyUI with --fp8_e4m3fn-unet"
            hows[how] = f"{format_size(part.size)} becomes {format_size(cast.size)}"
    if swaps and job.machine.vendor != "Apple":
        detail = " ".join(f"{how}: {sizes}." for how, sizes in hows.items())
        detail += " It needs no download, and costs some quality."
        title = "Load the diffusion model as fp8"
        yield _tried(outcome, job.with_parts(swaps), "fp8", title, detail, _saved(job, swaps))


def _block_swap(outcome: Outcome) -> Iterator[Suggestion]:
    job = outcome.job
    stuck = [p for p in _pressed(outcome) if not p.managed and _verdict_of(outcome, p) == "no"]
    for count in range(1, min(max((p.traits.get("layers", 0) for p in stuck), default=0), 99) + 1):
        swaps = {part.key: _set(part, job, "blocks_to_swap", count) for part in stuck}
        after = judge(job.with_parts(swaps))
        if all(_verdict_of(after, part) == "offloads" for part in swaps.values()):
            detail = f"Set WanVideoBlockSwap's blocks_to_swap to {count}, the fewest that run."
            title = f"Swap {count} block{'s' * (count > 1)}"
            yield _tried(outcome, after.job, "block-swap", title, detail, _saved(job, swaps))
            return


def _peak(outcome: Outcome) -> int:
    """Of the stages that a smaller size changes."""
    totals = (one.fit.total_bytes or 0 for one in outcome.stages if one.task.pictures)
    return max(totals, default=0)


def _named(sizes: Sizes) -> tuple[str, str, str]:
    if sizes.width:
        return "resolution", f"{sizes.width} x {sizes.height}", "largest size of this shape"
    if sizes.frames:
        return "frames", f"{sizes.frames} frames", "longest valid clip"
    return "batch-size", f"a batch of {sizes.batch_size}", "largest batch"


def _smaller(outcome: Outcome) -> Iterator[Suggestion]:
    job = outcome.job

    def rank(of: Outcome) -> int:
        known = (one.fit for one in of.stages if one.task.pictures)
        sized = (fit.verdict for fit in known if fit.verdict or fit.total_bytes)
        return _RANK[worst(sized)]

    now = rank(outcome)
    if now == _RANK[None]:
        return
    for choices in (shrinking.batches(job), shrinking.lengths(job), shrinking.resolutions(job)):
        for goal in range(now):

            def reached(after: Outcome, goal: int = goal) -> bool:
                return rank(after) <= goal

            if sizes := shrinking.largest(job, choices, reached):
                code, size, what = _named(sizes)
                does = "runs, with offloading" if goal else "samples with nothing offloaded"
                resized = job.resized(sizes)
                saves = _peak(outcome) - _peak(after := judge(resized))
                detail = f"That is the {what} that {does}."
                if seconds := costs.sampling_seconds(after):
                    detail += f" Sampling takes roughly {format_duration(seconds)}."
                suggestion = _tried(outcome, resized, code, f"Go down to {size}", detail, saves)
                settings = {name: value for name, value in vars(sizes).items() if value}
                yield changed(suggestion, settings=settings)
                break


def _tiled(outcome: Outcome) -> Iterator[Suggestion]:
    job, room = outcome.job, outcome.job.machine.room
    decodes = [
        (one.working.untiled or one.fit.working_bytes, at)
        for at, one in enumerate(outcome.stages)
        if one.fit.kind == "decode" and one.task.pictures and one.fit.working_bytes
    ]
    if not decodes:
        return
    at = max(decodes)[1]
    one, task = outcome.stages[at], job.tasks[at]
    whole = one.working.untiled or one.fit.working_bytes or 0
    fails = one.fit.tiled == "retried" or one.fit.verdict in ("offloads", "no")
    large = one.fit is outcome.largest or (room is not None and whole > room * _LARGE_DECODE_SHARE)
    if not fails and (task.stage.tiled or not (large or (task.stage.frames or 1) > 1)):
        return
    for size, frames in _TILES:
        stage = changed(
            task.stage, tiled=True, settings={"tile_size": size, "temporal_size": frames}
        )
        tasks = (*job.tasks[:at], replace(task, stage=stage), *job.tasks[at + 1 :])
        fit = judge(tried := replace(job, tasks=tasks)).stages[at].fit
        if fit.verdict not in ("offloads", "no") and (need := fit.working_bytes or whole) < whole:
            how = f"VAE Decode (Tiled) with tile_size {size}"
            how += f" and temporal_size {frames}" * ((task.stage.frames or 1) > 1)
            if not task.parts[0].managed:
                how = f"enable_vae_tiling with tiles of {size}"
            counted = one.fit.working_bytes or whole
            detail = f"{how} needs {format_size(need)} in place of {format_size(counted)}."
            if one.fit.tiled == "retried":  # the estimate has the tiles' saving already
                detail = (
                    f"{how} needs {format_size(need)}, and spares a first try that is budgeted "
                    f"{format_size(whole)} and may run out of memory."
                )
            elif need >= counted:
                continue
            yield _tried(outcome, tried, "tiled-decode", "Decode in tiles", detail, counted - need)
            return


def changes(outcome: Outcome, shelf: Shelf) -> list[Suggestion]:
    """Those that reach the best verdict come first."""
    found = [
        *_variants(outcome, shelf),
        *_block_swap(outcome),
        *_fp8(outcome),
        *_smaller(outcome),
        *_tiled(outcome),
    ]
    return sorted(found, key=lambda suggestion: _RANK[suggestion.verdict])
