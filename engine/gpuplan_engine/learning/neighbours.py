"""Advice from past runs: of this script if there are any, or else of scripts like it."""

import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from ..core.text import clean, counted
from ..schema.learning import Row
from ..schema.review import Advice
from .features import Description
from .rows import device_key

_KINDS = "convolutions attention recurrent loaders trains autocast compiled pretrained".split()
_KINDS += ["distributed"]
_SIZES, _FURTHEST = ("width", "batch_size"), 4
_WORDS = ("none", "one", "two", "three")


def similar(one: Mapping[str, float], other: Mapping[str, float]) -> bool:
    """The same kinds of layer and of work, and sizes within four times where both are known."""
    for key in _KINDS:
        if key not in one or key not in other or bool(one[key]) != bool(other[key]):
            return False
    sizes = ((one[key], other[key]) for key in _SIZES if key in one and key in other)
    return all(max(pair) <= _FURTHEST * min(pair) for pair in sizes)


def figure(ratio: float) -> str:
    """Near 1, the second decimal is the news."""
    return f"{ratio:.2f}" if ratio < 1.15 else f"{ratio:.1f}"


def where(device: str) -> str:
    return (
        "on the CPU (no guide to a GPU)" if device_key(device) == "cpu" else f"on {clean(device)}"
    )


def _some(number: int, words: str) -> list[str]:
    return [f"{_WORDS[number] if number < len(_WORDS) else number} {words}"] * bool(number)


def _summed(path: str, device: str, rows: Sequence[Row], own: bool) -> Advice:
    ratios = sorted(row.ratio for row in rows if row.ratio is not None)
    slower = sum(row.label == "regressed" for row in rows)
    unclear = sum(row.label == "cannot-tell" for row in rows)
    failed, workloads = len(rows) - len(ratios), len({row.workload for row in rows})
    words = [counted(len(rows), "run")]
    method = f"Runs of {'this script' if own else counted(workloads, 'similar script')}"
    method += f" {where(device)}"
    ratio = low = high = None
    if ratios:
        ratio, low, high = statistics.median(ratios), ratios[0], ratios[-1]
        if len(ratios) > 3:
            low, _, high = statistics.quantiles(ratios, method="inclusive")
            method += ": median and middle half"
        elif len(ratios) > 1:
            method += ": median and range"
        else:
            only = next(row for row in rows if row.ratio is not None)
            low, high = only.ratio_low, only.ratio_high
            method += ": one run and its interval" * (low is not None)
        words.append(f"{figure(ratio)}x")
        if low is not None and high is not None:
            words.append(f"{figure(low)} to {figure(high)}")
    words += _some(slower, "slower") + _some(unclear, "unclear") + _some(failed, "failed")
    words += _some(sum(row.single_sample for row in rows), "from single samples")
    return Advice(
        path=path,
        rules=rows[0].rules,
        device=device,
        basis="this-script" if own else "similar-scripts",
        ratio=ratio,
        ratio_low=low,
        ratio_high=high,
        runs=len(rows),
        workloads=workloads,
        slower=slower,
        unclear=unclear,
        failed=failed,
        summary=", ".join(words),
        method=f"{method}.",
    )


def advise(
    path: str, script: Description, rules: Collection[str], device: str, rows: Sequence[Row]
) -> list[Advice]:
    """A run of several rules speaks only for that set, and only if the script has them all."""
    groups: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    wanted = device_key(device)
    for row in rows:
        fitting = row.rules and all(rule in rules for rule in row.rules)
        if fitting and row.device and device_key(row.device) == wanted:
            groups[row.rules].append(row)
    advice = []
    for _, group in sorted(groups.items()):
        alike = [row for row in group if similar(script.features, row.features)]
        own = [row for row in alike if row.workload == script.workload]
        if alike:
            advice.append(_summed(path, alike[0].device or device, own or alike, bool(own)))
    return advice
