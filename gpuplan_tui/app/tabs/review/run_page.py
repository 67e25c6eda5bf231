"""How a run is laid out: its steps, the diff, the checks, the test's output and what is next."""

from collections.abc import Sequence

from rich.console import RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Container, Horizontal, Vertical
from textual.widgets import Label

from gpuplan_engine.api import GpuplanError
from gpuplan_engine.core.text import clean, counted
from gpuplan_engine.schema.agent import Benchmark

from ....present.look import DOUBTFUL
from ...shared import shared_of
from ...widgets.drawing import Drawing, look_of
from ...widgets.fields import TextField
from . import code, run_words, words
from .fitting import cut, ending, keys, prose, spread
from .marks import BLUE, FIXES, GREY, badge, classes_of, gravest
from .pane import Pane
from .rows import name_of
from .turn import Turn

_OFFERS = {
    "trial": ("T", "trial on a copy"),
    "approve": ("a", "approve"),
    "apply": ("a", "apply"),
    "accept": ("a", "keep it"),
    "rollback": ("u", "roll back"),
}
_OUTPUT_SECONDS = 0.15


class RunPage(Vertical):
    """`turns` are the files to go through, and `doing` is the step under way."""

    def __init__(self) -> None:
        super().__init__()
        self.turns: Sequence[Turn] = ()
        self._at = 0
        self.doing: str | None = None
        self._stage = ""
        self._error: GpuplanError | None = None
        self._compare = False
        self._benchmark: Benchmark | None = None
        self._terms = Drawing("terms")
        self._drawn_diff: tuple[Turn, str | None] | None = None
        self._drawn_output: tuple[Turn, int] | None = None
        self.diff, self._details, self._output = Pane("diff"), Pane("details"), Pane("output")
        self._head, self._options, self._next = Drawing("head"), Drawing("options"), Drawing("next")
        self._test = TextField("", "c: a command, like pytest -q", "test")
        self._phrase = TextField("", "", "phrase")
        self._phrase_row = Horizontal(Label("Phrase"), self._phrase, classes="fields")

    @property
    def turn(self) -> Turn:
        return self.turns[self._at]

    @property
    def steps(self) -> tuple[str, ...]:
        free = self.turns and not self.doing and not shared_of(self).readonly
        return self.turn.steps if free else ()

    @property
    def can_save(self) -> bool:
        return bool(self.turns and self.turn.savable) and not (
            self.doing or shared_of(self).readonly
        )

    @property
    def _command(self) -> str | None:
        return self._test.value.strip() or None

    def compose(self) -> ComposeResult:
        self._phrase_row.display = False
        yield self._head
        yield Container(self.diff, Container(self._details, self._output, id="aside"), id="work")
        yield Horizontal(Label("Test"), self._test, self._options, classes="fields")
        yield from (self._terms, self._next, self._phrase_row)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(_OUTPUT_SECONDS, self._draw_output, pause=True)

    def _redraw(self) -> None:
        turn, look = self.turn, look_of(self)
        if turn.diff is None and self.doing == "Diff":
            self._drawn_diff = None
            self.diff.wait("Combined diff", "Working out the diff")
        elif self._drawn_diff != (turn, turn.diff):
            self._drawn_diff = turn, turn.diff
            lines = code.of_diff(turn.diff or "", look)
            self.diff.show("Combined diff", lambda width: lines.rows(width, look))
        title = turn.run.run_id if turn.run else "Not stored yet"
        self._details.show(title, lambda width: run_words.details(turn, width, look))
        self._draw_output()
        asking, run = self._phrase_row.display, turn.run
        tested = self.doing in ("Trial", "Apply", "Validate") or (run and (run.trial or run.checks))
        self.set_class(asking or not (tested or turn.output.count), "reading")
        self.set_class(asking and not run_words.notices(turn), "only-reading")
        self.set_class(bool(run and run_words.measured(run)) and not asking, "measured")
        self._terms.display = self._benchmark is not None or turn.policy.floor is not None
        self._terms.show(self._draw_terms)
        self._head.show(self._draw_head)
        self._options.show(self._draw_options)
        self._next.show(self._draw_next)
        self.refresh_bindings()

    def _draw_output(self) -> None:
        """It follows the end, unless it has been scrolled back."""
        turn, look = self.turn, look_of(self)
        if self._drawn_output != (turn, turn.output.count):
            self._drawn_output = turn, turn.output.count
            self._output.display = bool(turn.output.count)
            top = len if self._output.at_end else None
            self._output.show("Test output", lambda width: turn.output.rows(width, look), top)

    def _draw_head(self, width: int, _: int) -> RenderableType:
        turn, look = self.turn, look_of(self)
        state, colour = run_words.state_words(turn.run.state) if turn.run else ("preview", GREY)
        if self.doing:
            state, colour = "working", BLUE
        left = badge(state.upper(), colour, look).append(" ")
        if len(self.turns) > 1:
            left.append(f"File {self._at + 1} of {len(self.turns)}: ")
        edits = turn.run.edits if turn.run else ()
        kinds = [
            gravest(c) for c in [*map(classes_of, turn.findings)] or (e.classes for e in edits)
        ]
        tally = (Text(f"{kinds.count(k):,} {k}", FIXES[k].colour) for k in FIXES if k in kinds)
        right = Text.assemble(f"{counted(len(kinds), 'edit')}: ", Text(", ").join(tally))
        room = max(width - left.cell_len - right.cell_len - 1, 8)
        left.append(ending(name_of(turn.path) if turn.path else "", room, look), "bold")
        first = spread(left, right if kinds else Text(), width, look)
        return Text("\n").join([first, run_words.stepper(turn, self.doing, look)])

    def _draw_options(self, width: int, _: int) -> RenderableType:
        def box(name: str, ticked: bool) -> str:
            return f"[{'x' if ticked else ' '}] {name}"

        compare, ask = (
            box("compare output", self._compare),
            box("ask to keep", self.turn.asks_to_keep),
        )
        return keys(("o", compare), ("m", ask))

    def _draw_terms(self, width: int, _: int) -> RenderableType:
        line = Text.assemble(("Policy ", "dim"), clean(str(self.turn.policy)))
        ahead = self.turn.run is None or self.turn.run.state not in ("applied", "awaiting-review")
        if ahead and (asked := self._benchmark):
            line.append(f", by {asked.metric or 'wall time'} of ", "dim").append(asked.command)
        elif self.turn.unwritten:
            line.append(": b sets the benchmark that it needs", DOUBTFUL)
        return cut(line, width, look_of(self))

    def _draw_next(self, width: int, _: int) -> RenderableType:
        turn = self.turn
        said = words.error_lines(self._error, width) if self._error else []
        if self.doing:
            said = prose(Text(self._stage, "bold"), width)
        elif self._phrase_row.display and turn.run:
            phrase = (f" {clean(turn.run.confirm_phrase or '')} ", "bold reverse")
            ask = Text.assemble("To approve exactly this diff, type ", phrase, " and Enter.")
            return Text("\n").join([*said, *prose(ask, width)])
        elif not said:
            tested, timed = self._command is not None, self._benchmark is not None
            said = prose(run_words.standing(turn, tested=tested, timed=timed), width)
        return Text("\n").join([*said, *prose(self._offers(), width)])

    def _offers(self) -> Text:
        if self.doing:
            undone = ", and puts the original back" * (self.doing in ("Apply", "Validate"))
            return keys(("Esc", f"cancels{undone}"))
        offers = [offer for step, offer in _OFFERS.items() if step in self.steps]
        if "trial" in self.steps:
            offers += [("b", "policy"), *[("D", "dry run")] * bool(self.turn.choice)]
        if self.can_save:
            offers.append(("s", "save"))
        if self.turn.stale:
            offers.append(("r", "analyse again"))
        if self._at + 1 < len(self.turns):
            offers.append(("n", "next file"))
        line = keys(*offers, ("Esc", "back"))
        if shared_of(self).readonly:
            line.append("   Read-only: nothing is applied or rolled back.", DOUBTFUL)
        return line
