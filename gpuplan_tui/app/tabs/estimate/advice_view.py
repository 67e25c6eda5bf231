"""The changes that would make the job smaller, and the key that applies one."""

from collections.abc import Iterator
from typing import ClassVar

import msgspec
from rich.console import RenderableType
from rich.text import Text
from textual.binding import Binding, BindingType

from gpuplan_engine.api import EstimateReport, EstimateRequest, Session
from gpuplan_engine.core.units import format_size
from gpuplan_engine.estimate import running
from gpuplan_engine.estimate.cases import Case
from gpuplan_engine.estimate.estimator import Estimator
from gpuplan_engine.estimate.what_if.advice import advise
from gpuplan_engine.schema.what_if import Option

from ....present import advice as words
from ....present.estimate import headline
from ...handing.handout import Handout
from ...screens.dialogs import Reader
from ...widgets.clipboard import copy
from ...widgets.drawing import look_of
from .search_view import SearchView


class AdviceView(SearchView[EstimateReport]):
    BINDING_GROUP_TITLE = "Advice"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "apply", "Apply", id="apply", tooltip="Apply the change to the settings"),
        Binding("down,j", "move(1)", "Next change", False, id="next-change"),
        Binding("up,k", "move(-1)", "Previous change", False, id="previous-change"),
        Binding("space", "read", "Show its costs and code in full", False, id="read"),
        Binding("y", "copy", "Copy", id="copy-code", tooltip="Copy its lines of code"),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._chosen: tuple[bool, str] | None = None

    def follow(self, request: EstimateRequest) -> None:
        self._chosen = None
        super().follow(request)

    def search(self, estimator: Estimator, case: Case) -> Iterator[EstimateReport]:
        report = estimator.report(case)
        if case.request.training and case.request.lora_rank:
            report = running.with_extras(report, estimator, case.changed(versus_full=True))
        for advice in advise(estimator, case):
            yield msgspec.structs.replace(report, advice=advice)

    def handouts(self) -> list[Handout]:
        return self.handout(self.state, advice=True)

    def _rows(self) -> dict[tuple[bool, str], Option]:
        """By whether it is a combination, and its title: rows arrive above the cursor."""
        advice = self.state.advice if self.state else None
        lists = ((True, advice.combinations), (False, advice.options)) if advice else ()
        return {
            (combined, option.title): option for combined, options in lists for option in options
        }

    @property
    def _cursor(self) -> tuple[bool, str] | None:
        return self._chosen or next(iter(self._rows()), None)

    def _option(self) -> Option | None:
        return self._rows().get(self._cursor) if self._cursor else None

    def draw(self, state: EstimateReport, width: int, height: int) -> RenderableType:
        look, console, advice = look_of(self), self.app.console, state.advice
        assert advice is not None
        method = Text(" (formula)" * (state.method == "formula"), "dim")
        top = list((headline(state, look) + method).wrap(console, width))
        top += (
            Text(words.lora_saving(state) or "").wrap(console, width)
            if state.full_fine_tuning
            else []
        )
        lines, section, last = list[Text](), None, 0
        if advice.needed and not advice.combinations and not self.work.busy:
            top += words.nothing_fits(state).wrap(console, width)
        for key, option in self._rows().items():
            if key[0] != section:
                section, title = key[0], words.TO_FIT if key[0] else words.ALONE
                lines += [Text()] * (height > 26) + [Text(title, "dim underline")]
            row = words.row(option, state, width, look).wrap(console, width)
            if key == self._cursor:
                for line in row:
                    line.stylize("bold reverse", 2, len(line.plain.split("  ")[0].rstrip()))
                last = len(lines) + len(row)
            lines += row
        for other in advice.unavailable:
            lines += Text(f"  {other.title}: {other.reason}", "dim").wrap(console, width)
        below = self._details(width, max(6, spare := height - len(top) - len(lines)))
        below += self._others(width, spare - len(below))
        room = max(height - len(top) - max(len(below), 6), 1)
        first = max(0, min(last + 2 - room, len(lines) - room))
        shown = lines[first : first + room]
        return Text("\n").join(
            [*top, *shown, *[Text()] * (min(room, len(lines)) - len(shown)), *below]
        )

    def _details(self, width: int, height: int) -> list[Text]:
        if (option := self._option()) is None:
            return []
        look = look_of(self)
        rule = (
            f" {format_size(option.total_bytes)}, at most {format_size(option.total_high_bytes)} "
        )
        lines = [Text(rule.center(width, look.sign("─", "-")), "dim")]
        lines += words.details(option).wrap(self.app.console, width)
        flags = Text(option.flags, "dim").wrap(self.app.console, width)
        if len(lines) + len(flags) <= height:
            lines[1:1] = flags
        elif len(lines) > height:
            lines[height - 1 :] = [Text("Space shows the rest", "dim")]
        return lines

    def _others(self, width: int, height: int) -> list[Text]:
        """A tall window also tells of the other changes, those that save most first."""
        chosen, lines = self._option(), list[Text]()
        singles = [option for (combined, _), option in self._rows().items() if not combined]
        for option in sorted(singles, key=lambda option: -option.saving_bytes):
            if chosen and words.saves(option) and option.changes[0] not in chosen.changes:
                told = Text("\n").join([Text(), words.heading(option), words.details(option)])
                more = told.wrap(self.app.console, width)
                lines += more if len(lines) + len(more) <= height else ()
        return lines

    def action_move(self, by: int) -> None:
        if keys := list(self._rows()):
            assert self._cursor is not None
            self._chosen = keys[min(max(keys.index(self._cursor) + by, 0), len(keys) - 1)]
            self.redraw()

    def action_apply(self) -> None:
        if option := self._option():
            self.post_message(self.Chosen(option.settings))

    def action_read(self) -> None:
        if option := self._option():
            text = Text.assemble((option.flags, "dim"), "\n", words.details(option))
            self.app.push_screen(
                Reader("The change", Text.assemble((option.title, "bold"), "\n", text))
            )

    def action_copy(self) -> None:
        if option := self._option():
            copy(self, "\n".join(option.code))
