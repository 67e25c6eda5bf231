"""A staged estimate laid out to fill a pane, with a cursor on a stage, a suggestion or a model."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from rich.text import Text

from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.core.units import format_duration, format_size
from gpuplan_engine.schema.stages import StagesReport, WorkflowRequest

from ..look import DOUBTFUL, Look
from . import chart, lists, words

Kind = Literal["stage", "suggestion", "model"]
Item = tuple[Kind, int]
ROOMY_ROWS = 28
_FEW_STAGES = 5
_SHORTEST_DETAILS, _LONGEST_DETAILS = 2, 5


def items(report: StagesReport) -> list[Item]:
    """From the top of the page down."""
    return [
        *(("stage", at) for at in range(len(report.stages))),
        *(("suggestion", at) for at in range(len(report.suggestions))),
        *(("model", at) for at in range(len(report.models))),
    ]


def first_item(report: StagesReport) -> Item | None:
    """Where the cursor starts: on a missing file, else a suggestion, else the largest stage."""
    lost = [at for at, model in enumerate(report.models) if model.found == "missing"]
    if lost:
        return "model", lost[0]
    if report.suggestions:
        return "suggestion", 0
    return ("stage", _largest(report)) if report.stages else next(iter(items(report)), None)


def _largest(report: StagesReport) -> int:
    return max(range(len(report.stages)), key=lambda at: report.stages[at].total_bytes or 0)


def about(report: StagesReport, item: Item) -> tuple[str, list[str]]:
    """A title, and paragraphs with the most telling first."""
    kind, at = item
    if kind == "suggestion":
        suggestion = report.suggestions[at]
        return clean(suggestion.title), [clean(suggestion.detail)]
    if kind == "model":
        model = report.models[at]
        sizes = [
            f"{verb} {' '.join(filter(None, [format_size(size), dtype]))}."
            for verb, size, dtype in (
                ("Stored as", model.stored_bytes, model.stored_dtype),
                ("Loads as", model.loaded_bytes, model.loaded_dtype),
            )
            if size is not None
        ]
        said = [lists.model_words(model), " ".join(sizes), model.path or ""]
        return clean(model.name), [*map(clean, filter(None, said))]
    stage = report.stages[at]
    reload = format_duration(stage.reload_seconds)
    said = [
        f"{chart.figures(stage, report, in_full=True)}.",
        f"At {stage.width} x {stage.height}." * bool(stage.width and stage.height),
        f"Loading it again takes {reload}." * bool(stage.reload_seconds),
        stage.method,
        f"Uses {', '.join(stage.models)}." * bool(stage.models),
    ]
    return clean(stage.label), [*map(clean, filter(None, said))]


@dataclass(frozen=True)
class _Style:
    """What a page has room for: figures under each bar, blank lines, and risks and warnings.

    A `full` one has each suggestion's words beneath it.
    """

    notes: bool
    gaps: bool
    alerts: int
    full: bool = False


_STYLES = (
    _Style(True, True, 8, full=True),
    *(_Style(True, True, alerts) for alerts in (4, 2, 1)),
    *(_Style(False, True, alerts) for alerts in (2, 1, 0)),
    *(_Style(False, False, alerts) for alerts in (1, 0)),
)


def _shares(counts: dict[Kind, int], rows: int) -> dict[Kind, int]:
    """Each list has a row, the first few stages come next, and then they take turns."""
    shares = {kind: min(count, 1) for kind, count in counts.items()}
    turns: Iterable[Kind] = chain(["stage"] * (_FEW_STAGES - 1), *[counts] * rows)
    for kind in turns:
        if sum(shares.values()) < rows and shares[kind] < counts[kind]:
            shares[kind] += 1
    return shares


@dataclass(frozen=True)
class Page:
    """The three lists scroll separately, so that some of each is always in view."""

    report: StagesReport
    cursor: Item | None
    width: int
    height: int
    look: Look

    @property
    def _roomy(self) -> bool:
        return self.height >= ROOMY_ROWS

    def _wrapped(self, text: Text, most: int, indent: int = 0) -> list[Text]:
        return words.wrapped(text, self.width - indent, most, self.look)

    def _top(self) -> list[Text]:
        """The summary is left out where the bars and the costs say the same."""
        report, look = self.report, self.look
        reasons = " ".join(map(clean, report.confidence_reasons))
        sure = words.confidence_mark(report, look).append(f": {reasons}" * bool(reasons), "dim")
        telling = report.verdict in ("no", "tight") or not report.stages
        telling |= self._roomy and report.verdict != "offloads"
        summary = self._wrapped(words.plain(report.summary), 2 * telling)
        lines = [words.headline(report, look), *summary, *self._wrapped(sure, 2)]
        if not self._roomy:
            return lines
        sizes = words.sizes_line(report)
        name = words.shortened(words.title(report), max(self.width - len(sizes) - 2, 20), look)
        return [Text.assemble((name, "bold"), (f"  {sizes}", "dim")), Text(), *lines]

    def _facts(self) -> list[Text]:
        report, lines = self.report, list[Text]()
        rows = words.facts(report, brief=True)
        if any(label not in ("Reload", "Time") for label, _ in rows) and not self._roomy:
            rows = [row for row in rows if row[0] != "Reload"]
        if isinstance(request := report.request, WorkflowRequest) and words.missing(report):
            which = "the folder that has them" if request.models_dirs else "ComfyUI's folder"
            hub = ", or allow Hub to size them online" * (not request.hub)
            rows.append(("Missing", Text.assemble("Set ", ("Models", "bold"), f" to {which}", hub)))
        margin = max((len(label) for label, _ in rows), default=0) + 1
        for label, said in rows:
            for at, line in enumerate(self._wrapped(said, 2, margin)):
                lines.append(Text.assemble(((label * (at == 0)).ljust(margin), "dim"), line))
        return lines

    def _chosen(self, kind: Kind) -> int | None:
        return self.cursor[1] if self.cursor and self.cursor[0] == kind else None

    def _window(self, kind: Kind, count: int, rows: int) -> tuple[slice, Text]:
        """Around the cursor, or else the largest stage; and a word on what is left out."""
        middle = self._chosen(kind)
        if middle is None:
            middle = _largest(self.report) if kind == "stage" else 0
        first = max(min(middle - rows // 2, count - rows), 0)
        up, down, below = self.look.sign("↑", "^"), self.look.sign("↓", "v"), count - first - rows
        more = f" {up}{first}" * (first > 0) + f" {down}{below}" * (below > 0)
        return slice(first, first + rows), Text(f"{more} more" * bool(more), DOUBTFUL)

    def _stages(self, rows: int, *, notes: bool) -> list[Text]:
        bars, stages = chart.Chart(self.report, self.width, self.look), self.report.stages
        window, more = self._window("stage", len(stages), rows)
        lines = [(bars.ruler() or Text()) + more]
        for at, stage in [*enumerate(stages)][window]:
            lines += [bars.row(stage, chosen=at == self._chosen("stage"))]
            lines += bars.note(stage) * notes
        return [*filter(None, lines), *bars.legend()]

    def _suggestions(self, rows: int, *, full: bool) -> list[Text]:
        listed, chosen = self.report.suggestions, self._chosen("suggestion")
        window, more = self._window("suggestion", len(listed), rows)
        hint = f"  {self.look.sign('▸', '>')} Enter tries it" * any(s.settings for s in listed)
        title = Text.assemble(("Suggestions", "bold"), more, (hint, "dim"))
        lines, heads = [title], lists.suggestion_rows(listed, self.width, self.look, chosen)
        for suggestion, head in zip(listed[window], heads[window], strict=True):
            said = self._wrapped(words.plain(suggestion.detail, "dim"), _LONGEST_DETAILS * full, 2)
            lines += [head, *(Text.assemble("  ", line) for line in said)]
        return lines

    def _models(self, rows: int) -> list[Text]:
        models, chosen = self.report.models, self._chosen("model")
        window, more = self._window("model", len(models), rows)
        titles, *table = lists.model_table(models, self.width, self.look, chosen, more)
        return [titles, *table[window]]

    def _body(self, style: _Style, rows: dict[Kind, int]) -> list[Text]:
        alerts = words.alerts(self.report)[: style.alerts]
        sections = [
            self._stages(rows["stage"], notes=style.notes) if rows["stage"] else [],
            self._facts(),
            self._suggestions(rows["suggestion"], full=style.full) if rows["suggestion"] else [],
            self._models(rows["model"]) if rows["model"] else [],
            [
                line
                for label, said in alerts
                for line in self._wrapped(Text.assemble(label, " ", said), 2)
            ],
        ]
        body = [line for lines in sections if lines for line in [Text()] * style.gaps + lines]
        return body + [Text()] * (style.gaps and self._roomy)

    def _with_method(self, body: list[Text], room: int) -> list[Text]:
        """Each of the method's lists, in rows that would be blank, if all of it fits."""
        for heading, said in words.method_lists(self.report):
            lines = [Text(heading, "bold")]
            for one in said:
                parts = enumerate(self._wrapped(words.plain(one, "dim"), room, 2))
                lines += (Text.assemble(("  " if at else "- ", "dim"), part) for at, part in parts)
            if said and len(body) + len(lines) < room:
                body = [*body, *lines, Text()]
        return body

    def _fullest(self, room: int) -> list[Text]:
        report = self.report
        counts: dict[Kind, int] = {
            "stage": len(report.stages),
            "suggestion": len(report.suggestions),
            "model": len(report.models),
        }
        for style in _STYLES if sum(counts.values()) < room else ():
            if len(body := self._body(style, counts)) <= room:
                return self._with_method(body, room) if style.full and self._roomy else body
        style, least = _Style(False, self._roomy, 0), _shares(counts, 0)
        fixed = len(self._body(style, least)) - sum(least.values())
        return self._body(style, _shares(counts, room - fixed))

    def _details(self, most: int) -> list[Text]:
        if self.cursor is None:
            return []
        title, paragraphs = about(self.report, self.cursor)
        named = f"{title}. " * (most > _SHORTEST_DETAILS or self._roomy)
        return self._wrapped(Text.assemble((named, "bold"), " ".join(paragraphs)), most)

    def _rule(self) -> Text:
        report, dash = self.report, self.look.sign("─", "-")
        counts = (
            (len(report.risks), "risk", DOUBTFUL),
            (sum(notice.severity == "warning" for notice in report.notices), "warning", DOUBTFUL),
            (sum(notice.severity == "note" for notice in report.notices), "note", "dim"),
            (len(report.assumptions), "assumption", "dim"),
        )
        held = [Text(counted(count, noun), style) for count, noun, style in counts if count]
        listed = Text(", ").join(held[: 4 if self._roomy else 2]) or Text("method", "dim")
        keys = Text.assemble(
            (" Space", "bold"), (": more  ", "dim"), ("a", "bold"), (": ", "dim"), listed, " "
        )
        return Text.assemble((dash * (self.width - keys.cell_len - 1), "dim"), keys, (dash, "dim"))

    def draw(self) -> list[Text]:
        top = self._top()
        room = max(self.height - len(top) - 1 - _SHORTEST_DETAILS, 1)
        body = self._fullest(room)[:room]
        details = min(self.height - len(top) - len(body) - 1, _LONGEST_DETAILS)
        lines = [*top, *body, *[Text()] * (self.height - len(top) - len(body) - 1 - details)]
        lines += [self._rule(), *self._details(details)]
        return [words.cut(line, self.width, self.look) for line in lines]
