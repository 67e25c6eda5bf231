"""The selected option as a launch file, or the table as CSV or Markdown: to copy or to save."""

import shlex
from collections.abc import Sequence
from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, ScrollableContainer, Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Label, Static

from gpuplan_engine.api import InputError
from gpuplan_engine.core.text import clean
from gpuplan_engine.plan import launchers, tables
from gpuplan_engine.schema.plan import PlanOption, PlanReport

from ....present.estimate import problem
from ...handing import saving
from ...widgets.clipboard import copy
from ...widgets.fields import TextField

# Each form's name, and the file that it is saved as unless another is typed.
_FORMS = {
    "skypilot": ("SkyPilot", "task.yaml"),
    "slurm": ("Slurm", "job.sbatch"),
    "torchrun": ("torchrun", "run.sh"),
    "csv": ("CSV", "plan.csv"),
    "markdown": ("Markdown", "plan.md"),
}


class _Text(ScrollableContainer, inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down,j", "scroll_down"),
        Binding("up,k", "scroll_up"),
        Binding("pagedown", "page_down"),
        Binding("pageup", "page_up"),
    ]


class Handover(ModalScreen[None]):
    AUTO_FOCUS = "_Text"
    DEFAULT_CSS = """
    Handover {
        align: center middle;
        & > Vertical {
            width: 110; max-width: 100%; height: 32; max-height: 100%;
            padding: 0 1; border: round $primary; background: $surface;
        }
        #forms { height: 1; margin-bottom: 1; }
        _Text { height: 1fr; }
        #text.table { text-wrap: nowrap; text-overflow: ellipsis; }
        Horizontal { height: 1; }
        Label { width: 10; color: $text-muted; }
        TextField { width: 1fr; height: 1; background: $surface; }
        TextField:focus { background: $primary 30%; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("right,l", "step(1)", "Next form", id="next-form"),
        Binding("left", "step(-1)", "Previous form", id="previous-form"),
        Binding("y", "copy", "Copy", id="copy-form"),
        Binding("e", "edit('script')", "Name the script", id="script"),
        Binding("w,W,ctrl+s", "save", "Save", id="save"),
        Binding("escape,q", "leave", "Close", id="close"),
    ]

    def __init__(self, report: PlanReport, option: PlanOption, rows: Sequence[PlanOption]) -> None:
        super().__init__()
        self._report, self._option, self._rows = report, option, rows
        self._form, self.text = "skypilot", ""

    def compose(self) -> ComposeResult:
        with Vertical() as frame:
            frame.border_title = "Hand over"
            frame.border_subtitle = "Left, Right: form   y copies   e script   w saves   Esc closes"
            yield Static(id="forms")
            yield _Text(Static(id="text"))
            planned = self._report.script  # it is the one to launch
            script = TextField(
                shlex.join(planned.words if planned else ()), "train.py --lr 1e-4", "script"
            )
            script.disabled = planned is not None
            yield Horizontal(Label("e Script"), script)

    def on_mount(self) -> None:
        self._draw()

    def _written(self) -> str:
        if self._form in ("csv", "markdown"):
            write = tables.as_csv if self._form == "csv" else tables.as_markdown
            return write(self._rows, self._report)
        script = self.query_one("#script", Input).value.strip() or None
        return launchers.launcher(self._form, self._report, self._option, script)

    def _draw(self) -> None:
        names = [
            Text(f" {name} ", "bold reverse" if form == self._form else "dim")
            for form, (name, _) in _FORMS.items()
        ]
        self.query_one("#forms", Static).update(Text(" ").join(names))
        try:
            self.text = self._written()
            lines = map(clean, self.text.splitlines())
            shown = Text("\n").join(Text(s, "dim" * s.lstrip().startswith("# ")) for s in lines)
        except InputError as error:
            self.text, shown = "", problem(error)
        page = self.query_one("#text", Static)
        page.set_class(self._form in ("csv", "markdown"), "table")
        page.update(shown)

    def action_step(self, by: int) -> None:
        forms = list(_FORMS)
        self._form = forms[(forms.index(self._form) + by) % len(forms)]
        self._draw()

    def action_edit(self, field: str) -> None:
        self.query_one(f"#{field}").focus()

    def action_leave(self) -> None:
        if isinstance(self.focused, Input):
            self.query_one(_Text).focus()
        else:
            self.dismiss()

    def action_copy(self) -> None:
        if self.text:
            copy(self, self.text, shown=f"The {_FORMS[self._form][0]} text")

    def action_save(self) -> None:
        if text := self.text:
            title, name = _FORMS[self._form]
            saving.ask(self.app, "Save", f"The {title} text, as it is shown.", name, lambda _: text)

    def on_input_changed(self, message: Input.Changed) -> None:
        if message.input.id == "script":
            self._draw()

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.query_one(_Text).focus()
