"""The functions behind `model`. A model is named as it was saved, or by its folder."""

import datetime
from pathlib import Path

from ..core.cancel import CancelToken
from ..core.errors import InputError
from ..core.paths import typed_path
from ..core.text import clean
from ..learning import (
    artifacts,
    checking,
    collecting,
    evaluating,
    features,
    files,
    predicting,
    rows,
    shelf,
    training,
)
from ..schema.common import Notice, OnProgress
from ..schema.learning import (
    Check,
    CheckReport,
    DatasetRequest,
    ModelList,
    ModelReport,
    PredictionReport,
    SavedModel,
    TrainingReport,
)


def evaluate_baselines(request: DatasetRequest, *, device: str | None = None) -> TrainingReport:
    """Score the simple predictors on held-out workloads of one device (default: the commonest).

    Raises `InputError` with the code `too-little-data`.
    """
    dataset = collecting.collect(request)
    data = training.material(dataset.rows, device, training.FEWEST_TO_EVALUATE)
    evaluation = evaluating.evaluate(data.device, len(data.rows), data.examples, None)
    return TrainingReport(evaluation=evaluation, notices=(*dataset.notices, *data.notices))


def train_model(
    request: DatasetRequest,
    *,
    device: str | None = None,
    seed: int = 0,
    save: bool = False,
    name: str | None = None,
    progress: OnProgress | None = None,
    cancel: CancelToken | None = None,
) -> TrainingReport:
    """Train a network for one device. With `save` or a `name`, keep it if it beats the baselines.

    Rejection is an answer: see `evaluation.accepted`. Too little data raises `InputError`.
    """
    if name is not None:
        shelf.check_free(name)
    dataset = collecting.collect(request)
    data = training.material(dataset.rows, device, training.FEWEST_TO_TRAIN)
    now = datetime.datetime.now(datetime.UTC).isoformat()
    model = training.train(data, seed, now, progress, cancel)
    evaluation = model.manifest.evaluation
    path = shelf.save(model, name) if evaluation.accepted and (save or name) else None
    return TrainingReport(
        evaluation=evaluation,
        name=path.name if path else None,
        path=str(path) if path else None,
        notices=(*dataset.notices, *data.notices),
    )


def list_models() -> ModelList:
    """Damaged ones too, each with its `problem`."""
    found = shelf.loaded()
    used = {name for name, _ in shelf.newest(found).values()}
    models = (
        SavedModel(
            name=name,
            path=str(shelf.folder() / name),
            in_use=name in used,
            manifest=None if isinstance(model, InputError) else model.manifest,
            problem=model.message if isinstance(model, InputError) else None,
        )
        for name, model in found.items()
    )
    return ModelList(models=tuple(models))


def show_model(model: str) -> ModelReport:
    """Raises `InputError` if it is missing, damaged or newer."""
    folder = shelf.find(model)
    manifest = artifacts.load(folder).manifest
    used = any(each.in_use and Path(each.path) == folder for each in list_models().models)
    saved = SavedModel(name=folder.name, path=str(folder), in_use=used, manifest=manifest)
    return ModelReport(model=saved)


def delete_model(name: str) -> ModelList:
    """Returns those that are left."""
    shelf.delete(name)
    return ModelList(
        models=list_models().models, notices=(rows.note("deleted", f"Deleted {name}."),)
    )


def _checked(folder: Path, checks: list[Check], notices: list[Notice]) -> CheckReport:
    passed = all(check.passed for check in checks)
    return CheckReport(
        subject=folder.name, passed=passed, checks=tuple(checks), notices=tuple(notices)
    )


def validate_model(model: str) -> CheckReport:
    """Whether its files are whole. Damage is an answer."""
    folder = shelf.find(model)
    return _checked(folder, checking.integrity(folder), [])


def check_model(model: str, request: DatasetRequest) -> CheckReport:
    """Whether it is whole, beat the baselines, and beats them on workloads that are new to it."""
    folder = shelf.find(model)
    if not (checks := checking.integrity(folder))[-1].passed:
        return _checked(folder, checks, [])
    loaded, dataset = artifacts.load(folder), collecting.collect(request)
    evaluation = loaded.manifest.evaluation
    checks.append(Check(name="held-out", passed=evaluation.accepted, detail=evaluation.reason))
    more, notices = checking.on_new_workloads(loaded, dataset.rows)
    return _checked(folder, checks + more, [*dataset.notices, *notices])


def predict_gains(model: str, script: str) -> PredictionReport:
    """The speed-up of each finding's fix in a script, on the device that the model knows.

    Raises `InputError` for a model that is damaged or did not beat the baselines.
    """
    from ..review.analysing import analyse
    from ..review.documents import most_bytes
    from ..review.rules import RULES

    folder = shelf.find(model)
    loaded = artifacts.load(folder)
    if not (evaluation := loaded.manifest.evaluation).accepted:
        message = f"{folder.name} was rejected. {evaluation.reason}"
        raise InputError("model-rejected", message, "Train another, on more runs.")
    path = typed_path(script)
    source = files.read_bytes(Path(path), most_bytes(path), "Name a script or a notebook.")
    described = features.describe(source, path)
    review = analyse(path, source, tuple(RULES), prove=False).review
    found = {finding.rule for finding in review.findings}
    said, unanswered = predicting.predict(
        loaded, clean(folder.name), path, described.features, found
    )
    notices = []
    if review.problem:
        notices.append(Notice(code=review.state, severity="warning", message=review.problem))
    return PredictionReport(
        path=path,
        model=folder.name,
        predictions=tuple(said),
        unanswered=tuple(unanswered),
        notices=tuple(notices),
    )


def check_safety(
    *, progress: OnProgress | None = None, cancel: CancelToken | None = None
) -> CheckReport:
    """Try the approval guard on a temporary project, with a model that promises a huge gain."""
    from . import safety

    return safety.check(safety.in_child, progress, cancel)
