"""The text of `dataset` and `model`."""

import math
from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.schema.common import Notice
from gpuplan_engine.schema.learning import (
    CheckReport,
    DatasetReport,
    Evaluation,
    ModelList,
    ModelReport,
    PredictionReport,
    SavedModel,
    TrainingReport,
)

from .blocks import notice_label, pairs, spaced
from .doctor.findings import SIGNS, sign
from .look import BAD, DOUBTFUL, GOOD, Look
from .review.past import advice_rows

_LABELS = {"improved": GOOD, "regressed": BAD, "failed": BAD, "cannot-tell": DOUBTFUL}
_MOST_GROUPS, _LONGEST_BAR = 15, 30


def _headline(passed: bool, word: str, words: str, look: Look) -> Text:
    fancy, _, colour = SIGNS["ok" if passed else "error"]
    badge = f" {fancy} {word} " if look.unicode else f" {word} "
    style = f"bold #ffffff on {colour}" if look.colour else "bold reverse"
    return Text.assemble((badge, style), (f" {clean(words)}", "bold"))


def _bars(rows: list[tuple[str, float, str, str]], width: int, look: Look) -> Table:
    """Each row is a label, a value, a colour and the value in words."""
    room = max(min(width - 28, _LONGEST_BAR), 1)
    most = max((value for _, value, _, _ in rows), default=0) or 1
    cell = "▇" if look.blocks else "#"
    return pairs(
        (Text(clean(name)), Text.assemble((cell * math.ceil(room * x / most), colour), f" {words}"))
        for name, x, colour, words in rows
    )


def _rows(rows: Iterable[tuple[Text | str, Text | str]]) -> Table | None:
    return pairs(found) if (found := list(rows)) else None


def _notices(notices: Iterable[Notice]) -> Table | None:
    return _rows((notice_label(notice), clean(notice.message)) for notice in notices)


def _groups(report: DatasetReport, details: bool) -> RenderableType:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for title in ("Rules", "Device"):
        table.add_column(title, overflow="fold")
    for title in ("Rows", "Workloads", "Median"):
        table.add_column(title, justify="right", no_wrap=True)
    shown = report.groups[: None if details else _MOST_GROUPS]
    for group in shown:
        ratio = "all failed" if group.ratio is None else f"{group.ratio:.2f}x"
        names = " + ".join(group.rules) or "none named", group.device or "not known"
        cells = *names, f"{group.rows:,}", f"{group.workloads:,}", ratio
        table.add_row(*[Text(clean(cell)) for cell in cells])
    more = len(report.groups) - len(shown)
    return Group(table, *[Text(f"`summary --details` shows {more:,} more.", "dim")] * bool(more))


def _dataset(
    report: DatasetReport, width: int, look: Look, details: bool
) -> list[RenderableType | None]:
    if not report.rows:
        how = "Each `gpuplan agent apply RUN --benchmark CMD --save` adds one, and "
        how += "`gpuplan dataset collect pairs.json` reads gpuboost's."
        return [Text("No outcomes yet.", "bold"), Text(how)]
    head = f"{counted(len(report.rows), 'outcome')} of {counted(report.workloads, 'workload')}"
    labels = [(n, float(x), _LABELS.get(n, "dim"), f"{x:,}") for n, x in report.labels.items()]
    facts = [("From", ", ".join(f"{name} ({x:,})" for name, x in report.sources.items()))]
    if report.duplicates:
        facts.append(("Removed", counted(report.duplicates, "duplicate")))
    if single := report.single_samples:
        facts.append(("Weak", f"{counted(single, 'row')} from single samples, which may be noise"))
    for part in report.parts:
        words = f"{counted(part.rows, 'row')} of {counted(len(part.workloads), 'workload')}"
        facts.append((part.name.capitalize(), words))
    facts += [("Wrote", clean(path)) for path in report.written]
    return [Text(head, "bold"), _bars(labels, width, look), _groups(report, details), pairs(facts)]


def _scores(evaluation: Evaluation, width: int, look: Look) -> RenderableType:
    scores = sorted(
        filter(None, [*evaluation.baselines, evaluation.network]), key=lambda score: score.error
    )
    ours = GOOD if evaluation.accepted else BAD
    rows = [
        (each.name, each.error, ours if each is evaluation.network else "dim", f"{each.error:.3f}")
        for each in scores
    ]
    method = f"Mean of |ln(predicted / measured)|, so 0.1 is about 10% off. {evaluation.folds} "
    method += f"folds of {counted(evaluation.workloads, 'workload')}, with "
    method += f"{counted(evaluation.rows, 'row')}, on {clean(evaluation.device)}."
    title = Text("Error on held-out workloads", "bold")
    return Group(title, _bars(rows, width, look), Text(method, "dim"))


def _training(report: TrainingReport, width: int, look: Look) -> list[RenderableType | None]:
    evaluation = report.evaluation
    scores = _scores(evaluation, width, look)
    if evaluation.network is None:
        return [Text(evaluation.reason, "bold"), scores]
    accepted = evaluation.accepted
    step = "Next:", "--save keeps it, for `analyze` to use."
    if report.path:
        step = "Saved:", f"{report.name}, in {clean(report.path)}"
    elif not accepted:
        step = "Not saved.", "`analyze` still advises from similar runs."
    head = _headline(accepted, "ACCEPTED" if accepted else "REJECTED", evaluation.reason, look)
    return [head, scores, pairs([step])]


def _about(model: SavedModel) -> Text:
    if model.manifest is None:
        return Text(f"Not usable. {model.problem}", BAD)
    scored = model.manifest.evaluation
    words = f"{scored.device}, {counted(scored.workloads, 'workload')}, "
    words += model.manifest.created_at[:10]
    state = "in use" if model.in_use else "not in use" if scored.accepted else "rejected"
    return Text.assemble((state, GOOD if model.in_use else "dim"), f": {clean(words)}")


def _listing(report: ModelList) -> list[RenderableType | None]:
    if not report.models:
        how = "None ships with gpuplan. `gpuplan model train --save` learns from your own runs."
        return [Text("No saved models.", "bold"), Text(how)]
    return [pairs((Text(model.name, "bold"), _about(model)) for model in report.models)]


def _model(model: SavedModel, width: int, look: Look) -> list[RenderableType | None]:
    manifest = model.manifest
    assert manifest
    known = zip(manifest.layout.rules, manifest.support, strict=True)
    facts = [
        ("Result", manifest.evaluation.reason),
        ("Rules", ", ".join(f"{' + '.join(rules)} ({seen} workloads)" for rules, seen in known)),
        ("Features", ", ".join(name for name, _, _ in manifest.layout.spans) or "none"),
        ("Seed", str(manifest.seed)),
        ("SHA-256", manifest.weights_sha256),
        ("Folder", model.path),
    ]
    head = Text.assemble((clean(model.name), "bold"), " is ", _about(model))
    return [head, _scores(manifest.evaluation, width, look), pairs((a, clean(b)) for a, b in facts)]


def _checks(report: CheckReport, look: Look) -> list[RenderableType | None]:
    rows = (
        (sign("ok" if each.passed else "error", look) + f" {each.name}", clean(each.detail))
        for each in report.checks
    )
    word = "PASSED" if report.passed else "FAILED"
    return [_headline(report.passed, word, report.subject, look), pairs(rows)]


def _predictions(report: PredictionReport, width: int, look: Look) -> list[RenderableType | None]:
    if not (report.predictions or report.unanswered):
        return [Text(f"{clean(report.path)} has no findings, so there is nothing to predict.")]
    head = f"{counted(len(report.predictions), 'prediction')} for {clean(report.path)}"
    return [
        Text(head, "bold"),
        advice_rows(report.predictions, width, look) if report.predictions else None,
        _rows((each.rule, f"No prediction. {each.reason}") for each in report.unanswered),
    ]


def whole(
    report: DatasetReport
    | TrainingReport
    | ModelList
    | ModelReport
    | CheckReport
    | PredictionReport,
    width: int,
    look: Look,
    *,
    details: bool,
) -> RenderableType:
    match report:
        case DatasetReport():
            sections = _dataset(report, width, look, details)
        case TrainingReport():
            sections = _training(report, width, look)
        case ModelList():
            sections = _listing(report)
        case ModelReport():
            sections = _model(report.model, width, look)
        case CheckReport():
            sections = _checks(report, look)
        case PredictionReport():
            sections = _predictions(report, width, look)
    return spaced([*sections, _notices(report.notices)])
