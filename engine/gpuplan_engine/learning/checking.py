"""Whether a saved model is whole, and whether it still earns its use."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from ..core.errors import InputError
from ..core.text import counted
from ..schema.common import Notice
from ..schema.learning import Check, Row
from . import artifacts, evaluating, training
from .rows import note

FEWEST_NEW = 5


def integrity(folder: Path) -> list[Check]:
    """It stops at the first failure, since each step rests on the one before."""
    checks, step = [], "manifest"
    try:
        manifest = artifacts.read_manifest(folder)
        checks.append(Check(name=step, passed=True, detail=f"Format {manifest.version}."))
        step = "hash"
        data = artifacts.read_weights(folder, manifest)
        checks.append(Check(name=step, passed=True, detail="The weights match the manifest."))
        step = "tensors"
        artifacts.read_network(folder, manifest, data)
        detail = "Sound shapes and values, saved with this very manifest."
        return [*checks, Check(name=step, passed=True, detail=detail)]
    except InputError as error:
        return [*checks, Check(name=step, passed=False, detail=error.message)]


def on_new_workloads(
    model: training.Model, rows: Sequence[Row]
) -> tuple[list[Check], list[Notice]]:
    """The baselines learn from `rows`, each time without the workload that they predict."""
    manifest = model.manifest
    try:
        examples = training.material(rows, manifest.evaluation.device, FEWEST_NEW).examples
    except InputError as error:
        if error.code != "too-little-data":
            raise
        examples = []
    seen = set(manifest.workloads)
    new = [e for e in examples if e.workload not in seen and e.rules in manifest.layout.rules]
    ours = evaluating.errors(new, [model.gain(each.rules, each.features) for each in new])
    if len(ours) < FEWEST_NEW:
        words = f"Not tried on new data: that takes {FEWEST_NEW} workloads that it has not seen."
        return [], [note("no-new-data", words)]
    theirs = {
        name: statistics.fmean(errors[workload] for workload in ours)
        for name, errors in evaluating.baseline_errors(examples).items()
    }
    best, mean = min(theirs, key=theirs.__getitem__), statistics.fmean(ours.values())
    detail = f"On {counted(len(ours), 'new workload')} its error is {mean:.3f}"
    detail += f", against {theirs[best]:.3f} for the best baseline, {best}."
    words = "Some of its training data is not here, so the baselines know less than it does."
    notices = [note("baselines-know-less", words)] * bool(seen - training.workloads(examples))
    return [Check(name="new-data", passed=mean < theirs[best], detail=detail)], notices
