"""A workflow or model files against a card, as the command prints it."""

from rich.console import Group, RenderableType
from rich.text import Text

from gpuplan_engine.schema.stages import StagesReport

from ..blocks import pairs, spaced
from ..look import Look
from . import chart, lists, words


def whole(report: StagesReport, width: int, look: Look, *, details: bool = False) -> Group:
    """`details` adds where each file is, and how it loads."""
    top = [words.job_line(report), words.headline(report, look), words.plain(report.summary)]
    facts, alerts = words.facts(report), words.alerts(report)
    sections: list[RenderableType | None] = [
        Group(*filter(None, [*top, words.finding_files(report)]), words.confidence(report, look)),
        Text("\n").join(chart.whole(report, width, look)) if report.stages else None,
        pairs(facts) if facts else None,
        words.launch(report, width),
        lists.suggestions(report, width, look),
        lists.models(report, width, look, details=details),
        pairs(alerts) if alerts else None,
        words.method(report),
    ]
    return spaced(sections)
