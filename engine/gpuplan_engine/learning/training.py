"""From rows to a model for one device."""

import hashlib
import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import msgspec

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.text import clean, counted
from ..schema.common import Notice, OnProgress, Progress
from ..schema.learning import Manifest, Row
from . import evaluating, network
from .examples import Example, case_of, encode, examples_of, layout_of
from .network import Network
from .rows import device_key, note

FEWEST_TO_EVALUATE, FEWEST_TO_TRAIN, MOST_EXAMPLES = 5, 20, 5000
_MORE = "Each `agent apply --benchmark CMD --save` adds a row."


class Model(NamedTuple):
    manifest: Manifest
    network: Network

    def gain(self, rules: tuple[str, ...], features: Mapping[str, float]) -> float:
        return self.network.predict(encode(self.manifest.layout, rules, features))


class Material(NamedTuple):
    """The usable rows of one device."""

    device: str
    rows: list[Row]
    examples: list[Example]
    notices: list[Notice]


def workloads(rows: Collection[Row] | Collection[Example]) -> set[str]:
    return {row.workload for row in rows}


def material(rows: Sequence[Row], device: str | None, fewest: int) -> Material:
    """Devices are never mixed. With no `device`, the one that has the most workloads."""
    groups: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row.device and row.rules and row.ratio is not None:
            groups[device_key(row.device)].append(row)
    names = sorted(clean(group[0].device or "") for group in groups.values())
    fullest = max(sorted(groups), key=lambda key: len(workloads(groups[key])), default="")
    chosen = groups.get(device_key(device) if device else fullest, [])
    device = chosen[0].device if chosen else device
    if (found := len(workloads(chosen))) < fewest:
        message = f"Too little data: {counted(found, 'workload')} with a measured speed-up"
        message += f" on {device}" if device else " on a known device"
        others = f" Devices in the data: {', '.join(names[:5])}." * (len(names) > bool(chosen))
        raise InputError("too-little-data", f"{message}, and {fewest} are needed.", _MORE + others)
    if len(examples := examples_of(chosen)) > MOST_EXAMPLES:
        message = f"There are {len(examples):,} distinct cases, and the limit is {MOST_EXAMPLES:,}."
        raise InputError("too-large", message, "Take a part, with `gpuplan dataset split`.")
    notices = []
    if left := len(rows) - len(chosen):
        words = f"Left out: {counted(left, 'row')} not on {device}, or with no rule or no speed-up."
        notices.append(note("rows-left-out", clean(words)))
    if single := sum(row.single_sample for row in chosen):
        words = f"From single samples, which may be noise: {counted(single, 'row')}."
        notices.append(Notice(code="single-samples", severity="warning", message=words))
    return Material(device or "", chosen, examples, notices)


def train(
    data: Material,
    seed: int,
    now: str,
    progress: OnProgress | None = None,
    cancel: CancelToken | None = None,
) -> Model:
    """Scored on held-out workloads, then trained on all. Its evaluation says if it may be used."""
    examples, rounds = data.examples, itertools.count(1)

    def before_each() -> None:
        if cancel:
            cancel.check()
        if progress:
            progress(Progress(stage=f"Training network {next(rounds)} of {evaluating.FOLDS + 1}"))

    predicted = evaluating.held_out(examples, evaluating.network_learner(seed, before_each))
    guesses = dict(zip(map(case_of, examples), predicted, strict=True))
    missed = [math.log(row.ratio) - guesses[case_of(row)] for row in data.rows if row.ratio]
    deciles = statistics.quantiles(missed, n=10)
    before_each()
    layout = layout_of(examples)
    inputs = [encode(layout, example.rules, example.features) for example in examples]
    manifest = Manifest(
        created_at=now,
        seed=seed,
        weights_sha256="",
        dataset_sha256=hashlib.sha256(msgspec.json.encode(data.rows, order="sorted")).hexdigest(),
        layout=layout,
        support=tuple(
            len(workloads([each for each in examples if each.rules == rules]))
            for rules in layout.rules
        ),
        workloads=tuple(sorted(workloads(examples))),
        residuals=(min(deciles[0], 0), max(deciles[-1], 0)),
        evaluation=evaluating.evaluate(data.device, len(data.rows), examples, predicted),
    )
    return Model(manifest, network.train(inputs, [example.gain for example in examples], seed))
