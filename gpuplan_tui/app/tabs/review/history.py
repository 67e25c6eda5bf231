"""Earlier runs, whether they were made here or in the shell."""

import os
from dataclasses import dataclass
from typing import ClassVar

from rich.text import Text
from textual.binding import Binding, BindingType
from textual.message import Message

from gpuplan_engine.api import GpuplanError, agent
from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.agent import RunList, RunSummary

from ....present.agent import local_time
from ...handing.handout import Handout, as_argument
from ...shared import shared_of
from ...widgets.background import Background
from ...widgets.drawing import look_of
from .cursor import MOVES, CursorList
from .fitting import cut, ending
from .rows import name_of
from .run_words import state_words

_STATE_COLUMNS = 16


class History(CursorList[RunSummary]):
    BINDING_GROUP_TITLE = "Earlier runs"
    BINDINGS: ClassVar[list[BindingType]] = [
        *MOVES,
        Binding("enter", "open", "Open", id="open-run", tooltip="Open the run"),
        Binding(
            "w",
            "widen",
            "All projects",
            id="all-runs",
            tooltip="List every project's runs, or this one's",
        ),
    ]

    @dataclass
    class Opened(Message):
        run: RunSummary

    def __init__(self) -> None:
        super().__init__("runs", lambda: None)
        self._work = Background(self)
        self._folder: str | None = None
        self._everywhere = False
        self._empty = ""
        self._listed: RunList | None = None

    def on_unmount(self) -> None:
        self._work.stop()

    def load(self, folder: str | None) -> None:
        def done(outcome: RunList | GpuplanError) -> None:
            runs = () if isinstance(outcome, GpuplanError) else outcome.runs
            self._empty = "No runs yet. One is stored when edits are tried or approved."
            if isinstance(outcome, GpuplanError):
                self._empty = str(outcome)
            else:
                self._listed = outcome
                for notice in outcome.notices:
                    self.notify(notice.message, severity="warning", markup=False)
            self.put(runs, next((at for at, run in enumerate(runs) if run.run_id == chosen), 0))

        chosen, everywhere = self.selected and self.selected.run_id, self._everywhere
        self._folder, self._empty = folder, "Reading the runs"
        self.border_title = "Runs in every project" if everywhere else "Runs in this project"
        self._listed = None
        self.put((), 0)
        recover = not shared_of(self).readonly
        self._work.start(
            lambda _: agent.list_runs(folder, everywhere=everywhere, recover=recover), done
        )

    def handout(self) -> Handout:
        where = ["--all"] if self._everywhere else [as_argument(self._folder or os.curdir)]
        return Handout(["gpuplan", "agent", "list", *where], self._listed)

    def nothing(self) -> str:
        return self._empty

    def draw_row(self, row: RunSummary, width: int, *, chosen: bool) -> Text:
        look, (state, colour) = look_of(self), state_words(row.state)
        line = Text.assemble(
            (local_time(row.created_at).ljust(18), "dim"),
            (state.ljust(_STATE_COLUMNS), f"bold {colour}"),
            (f"{row.run_id}  ", "dim"),
        )
        name = name_of(os.path.join(row.project, row.path)) if row.path else ""
        line.append(ending(name, max(width - line.cell_len, 8), look))
        line.append(f"  {clean(row.problem or ', '.join(row.rules))}", "dim")
        line = cut(line, width, look)
        return Text.assemble((line.plain, "bold reverse")) if chosen else line

    def action_open(self) -> None:
        if run := self.selected:
            self.post_message(self.Opened(run))

    def action_widen(self) -> None:
        self._everywhere = not self._everywhere
        self.load(self._folder)
