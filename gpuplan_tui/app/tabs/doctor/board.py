"""A report in five panes: all of them in a large window, and one at a time in a small one."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import ClassVar

from rich.console import Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll

from gpuplan_engine.schema.devices import Device
from gpuplan_engine.schema.doctor import DoctorReport, Finding

from ....present.doctor import findings, gpus, machine, tests
from ....present.look import Look
from ...screens.dialogs import Reader
from ...shared import shared_of
from ...widgets.drawing import Drawing, look_of

PANES = {
    "findings": "Findings",
    "gpus": "GPUs",
    "abilities": "Can do",
    "system": "System",
    "tests": "Tests",
}
_SCROLLED = ("abilities", "system", "tests")
_LEFT = ("findings", "abilities", "system")
_ROOMY = (130, 40)
_GLANCE_ROWS, _FEWEST_FINDINGS, _WHOLE = 6, 3, 1_000_000
_UNTESTED = Text.assemble(
    ("p", "bold"),
    (" probes whether free memory can really be allocated.\n", "dim"),
    ("c", "bold"),
    (" checks the GPU's arithmetic against the CPU's.\nNeither starts by itself.", "dim"),
)


def window(count: int, chosen: int, rows: int) -> range:
    """The items in view, with the chosen one near the middle."""
    first = max(min(chosen - rows // 2, count - rows), 0)
    return range(first, min(first + rows, count))


class ReportBoard(Vertical, can_focus=True):
    BINDING_GROUP_TITLE = "Report"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "pane(1)", "Next pane", False, id="next-pane"),
        Binding("left,h", "pane(-1)", "Previous pane", False, id="previous-pane"),
        Binding("down,j", "move(1)", "Next finding or GPU", False, id="next-finding"),
        Binding("up,k", "move(-1)", "Previous finding or GPU", False, id="previous-finding"),
        Binding("pagedown", "move(5)", "Down by five", False, id="findings-down"),
        Binding("pageup", "move(-5)", "Up by five", False, id="findings-up"),
        Binding("home", f"move(-{_WHOLE})", "To the first", False, id="first-finding"),
        Binding("end", f"move({_WHOLE})", "To the last", False, id="last-finding"),
        Binding("g", "next_gpu(1)", "Next GPU", False, id="next-doctor-gpu"),
        Binding("G", "next_gpu(-1)", "Previous GPU", False, id="previous-doctor-gpu"),
        Binding("enter,space", "read", "All about this finding or GPU", False, id="read-finding"),
    ]
    DEFAULT_CSS = """
    ReportBoard.doctor {
        height: 1fr; padding: 0 1;
        Drawing { height: auto; }
        #switch { margin-top: 1; }
        #columns, #left, #right, .pane, #findings, #gpus { height: 1fr; }
        .title { display: none; }
        &.roomy { padding: 1 2 0 2; }
        &.roomy #columns { margin-top: 1; }
        &.roomy #left { margin-right: 4; }
        &.roomy .title { display: block; }
        &.roomy VerticalScroll.pane { height: auto; max-height: 13; }
        &.roomy #title-abilities, &.roomy #title-system, &.roomy #title-tests { margin-top: 1; }
    }
    """

    def __init__(self) -> None:
        super().__init__(classes="doctor")
        self.report: DoctorReport | None = None
        self.pane, self._roomy = "findings", False
        self._groups: list[findings.Same] = []
        self._finding = self._gpu = 0  # places in the lists

    def _pane(self, name: str) -> ComposeResult:
        title = Drawing(f"title-{name}")
        title.add_class("title")
        yield title
        if name in _SCROLLED:
            yield VerticalScroll(Drawing(name), id=f"pane-{name}", classes="pane", can_focus=False)
        else:
            yield Vertical(Drawing(name), id=f"pane-{name}", classes="pane")

    def compose(self) -> ComposeResult:
        yield from map(Drawing, ("verdict", "glance", "switch"))
        left = [part for name in _LEFT for part in self._pane(name)]
        right = [part for name in PANES if name not in _LEFT for part in self._pane(name)]
        yield Horizontal(Vertical(*left, id="left"), Vertical(*right, id="right"), id="columns")

    def on_resize(self) -> None:
        width, height = self.outer_size
        if self._roomy != (roomy := width >= _ROOMY[0] and height >= _ROOMY[1]):
            self._roomy = roomy
            self.set_class(roomy, "roomy")
            self._redraw()

    @property
    def gpu(self) -> Device | None:
        return self.report.gpus[self._gpu] if self.report and self.report.gpus else None

    @property
    def finding(self) -> Finding | None:
        return self._groups[self._finding][0] if self._groups else None

    def show(self, report: DoctorReport, pane: str | None = None) -> None:
        """The selection stays on its finding, if that is still there."""
        held = self.finding and (self.finding.code, self.finding.gpu)
        self.report, self.pane = report, pane or self.pane
        self._groups = findings.grouped(report.findings)
        keys = [(same[0].code, same[0].gpu) for same in self._groups]
        self._finding = next((place for place, key in enumerate(keys) if key == held), 0)
        self._gpu = self._gpu if self._gpu < len(report.gpus) else 0
        self.catch_up()

    def catch_up(self) -> None:
        if self.report and (chosen := shared_of(self).chosen(self.report.gpus)):
            self._gpu = self.report.gpus.index(chosen)
        self._redraw()

    def _choose(self, place: int) -> None:
        if self.report and place != self._gpu:
            self._gpu = place
            shared_of(self).set_device(self.gpu)

    def _redraw(self) -> None:
        if not (report := self.report):
            return
        look, roomy = look_of(self), self._roomy
        for name in PANES:
            self.query_one(f"#pane-{name}").display = roomy or name == self.pane
        on_left = self.pane in _LEFT
        glance = bool(report.gpus) and (
            self.pane == "findings" or (self.pane == "tests" and len(report.gpus) > 1)
        )
        shown = {"left": roomy or on_left, "right": roomy or not on_left, "switch": not roomy}
        for name, display in (shown | {"glance": glance and not roomy}).items():
            self.query_one(f"#{name}").display = display
        draws: dict[str, Callable[[int, int], RenderableType]] = {
            "verdict": lambda width, _: Group(
                findings.verdict(report, look),
                findings.clipped(machine.summary(report), width, look),
            ),
            "glance": partial(self._glance, report, look),
            "switch": lambda *_: Text(" ").join(
                [
                    *(self._label(report, name) for name in PANES),
                    Text(look.sign(" ◂ ▸", " < >"), "dim"),
                ]
            ),
            "findings": partial(self._findings, look),
            "gpus": partial(self._cards, report, look),
            "abilities": lambda *_: machine.abilities(report, look),
            "system": lambda *_: machine.system(report),
            "tests": lambda width, _: tests.results(report, width, look) or _UNTESTED,
            **{f"title-{name}": partial(self._title, report, look, name) for name in PANES},
        }
        for name, draw in draws.items():
            self.query_one(f"#{name}", Drawing).show(draw)

    def _label(self, report: DoctorReport, name: str) -> Text:
        places = {"findings": (self._finding, self._groups), "gpus": (self._gpu, report.gpus)}
        place, items = places.get(name, (0, ()))
        count = f" {place + 1}/{len(items)}" * bool(items)
        idle = "bold" if self._roomy else "dim"
        return Text(f" {PANES[name]}{count} ", "bold reverse" if name == self.pane else idle)

    def _title(self, report: DoctorReport, look: Look, name: str, width: int, _: int) -> Text:
        label = self._label(report, name)
        return Text.assemble(label, (look.sign("─", "-") * (width - label.cell_len), "dim"))

    def _lines(self, report: DoctorReport, look: Look, width: int, rows: int) -> list[Text]:
        count = len(report.gpus)
        places = window(count, self._gpu, rows - (count > rows))
        lines = [
            gpus.line(report, report.gpus[at], width, look, chosen=count > 1 and at == self._gpu)
            for at in places
        ]
        more = Text(f"  and {count - len(places)} more; g goes to the next", "dim")
        return lines + [more] * (count > rows)

    def _glance(self, report: DoctorReport, look: Look, width: int, _: int) -> Group:
        if len(report.gpus) == 1 and not report.gpus[0].instances:
            return Group(*gpus.card(report, report.gpus[0], width, look))
        return Group(*self._lines(report, look, width, _GLANCE_ROWS))

    def _findings(self, look: Look, width: int, height: int) -> RenderableType:
        """The list gives up rows before the fix is cut off, and keeps its height while moving."""
        if not self._groups:
            return Text("No fault was found, and nothing needs a note.", "dim")
        console, options = self.app.console, self.app.console_options.update(width=width)

        def rows_of(drawn: RenderableType) -> int:
            return len(console.render_lines(drawn, options.reset_height(), pad=False))

        def told(same: findings.Same, evidence: bool = True) -> RenderableType:
            cut = findings.headline(same, look).cell_len > width
            return findings.in_full(same, look, evidence=evidence, message=cut)

        tallest = max(rows_of(told(same)) for same in self._groups)
        rows = min(len(self._groups), max(height - tallest - 1, _FEWEST_FINDINGS))
        listed = [
            findings.clipped(
                findings.headline(self._groups[at], look, chosen=at == self._finding), width, look
            )
            for at in window(len(self._groups), self._finding, rows)
        ]
        chosen = self._groups[self._finding]
        detail = told(chosen)
        if rows + 1 + rows_of(detail) > height:
            hint = Text("  Enter shows the evidence", "dim")
            detail = Group(told(chosen, evidence=False), hint)
        elif self._roomy:  # the other findings too, if they all fit
            others = (findings.in_full(same, look) for same in self._groups if same is not chosen)
            every = Group(detail, *(part for other in others for part in (Text(), other)))
            detail = every if rows + 1 + rows_of(every) <= height else detail
        return Group(*listed, Text(), detail)

    def _cards(self, report: DoctorReport, look: Look, width: int, height: int) -> RenderableType:
        """Where the cards do not all fit, the chosen one stands over a line for each."""
        if not report.gpus:
            return Text(
                "No GPU can be reached. The findings say why.\n\n"
                "Estimates (4) and plans (5) need none, and `gpuplan --demo` shows this tab on "
                "simulated GPUs.",
                "dim",
            )
        several = len(report.gpus) > 1
        cards: Sequence[list[Text]] = [
            gpus.card(report, gpu, width, look, chosen=several and at == self._gpu)
            for at, gpu in enumerate(report.gpus)
        ]
        lines = [line for card in cards for line in (Text(), *card)][1:]
        if len(lines) <= height or not several:
            return Group(*lines)
        rows = max(height - max(map(len, cards)) - 1, 2)
        return Group(*self._lines(report, look, width, rows), Text(), *cards[self._gpu])

    def action_pane(self, by: int) -> None:
        names = list(PANES)
        self.pane = names[(names.index(self.pane) + by) % len(names)]
        self._redraw()

    def action_move(self, by: int) -> None:
        if self.pane in _SCROLLED:
            self.query_one(f"#pane-{self.pane}").scroll_relative(y=by, animate=False)
        elif self.pane == "gpus" and self.report:
            self._choose(max(min(self._gpu + by, len(self.report.gpus) - 1), 0))
        elif self.report and self._groups:
            self._finding = max(min(self._finding + by, len(self._groups) - 1), 0)
            indices = [gpu.index for gpu in self.report.gpus]
            if (index := self._groups[self._finding][0].gpu) in indices:
                self._choose(indices.index(index))
        self._redraw()

    def action_next_gpu(self, by: int) -> None:
        if self.report and self.report.gpus:
            self._choose((self._gpu + by) % len(self.report.gpus))
            self._redraw()

    def action_read(self) -> None:
        report, look, page = self.report, look_of(self), None
        if report and self.pane == "findings" and self._groups:
            page = findings.in_full(self._groups[self._finding], look)
        elif report and self.pane == "gpus" and self.gpu:
            page = gpus.everything(report, self.gpu, min(self.app.size.width, 100) - 5, look)
        elif report and self.pane == "system":
            page = machine.system(report, details=True)
        if page:
            self.app.push_screen(Reader(PANES[self.pane], page))
