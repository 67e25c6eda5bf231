"""The settings, and the request that they stand for."""

from typing import TYPE_CHECKING, Any, ClassVar

from msgspec.structs import replace
from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.message import Message
from textual.widgets import Input, Label, Static

from gpuplan_engine.api import EstimateRequest, list_gpus
from gpuplan_engine.cards.naming import LOCAL, saved_names
from gpuplan_engine.sources.models import suggestions
from gpuplan_engine.store.paths import hub_cache

from ... import paths
from ...shared import shared_of
from ...widgets.fields import Choice, Completion, PathField, TextField
from .settings import FIELDS, Field, as_text, as_value
from .subject import Job, Subject, script_call, subject_of

if TYPE_CHECKING:
    from .script.settings import ScriptSettings
    from .staged.settings import StagedSettings

_ROOMY_ROWS = 37
_IDLE_HINT = "Press e to edit."
_ALWAYS = ("model", "gpu")
_GROUP_STARTS = ("training", "dtype", "optimizer", "lora_rank", "gpus", "task")


class Form(VerticalScroll, can_focus=False, inherit_bindings=False):
    BINDING_GROUP_TITLE = "Settings"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move(1)", "Next setting; Tab works too", False, id="next-setting"),
        Binding("up", "move(-1)", "Previous setting", False, id="previous-setting"),
    ]
    DEFAULT_CSS = """
    Form {
        width: 28%; min-width: 29; max-width: 44; padding: 0 1; background: $surface;
        & > Horizontal { height: 1; }
        & > #row-model { layout: vertical; height: 2; }
        Label { width: 11; color: $text-muted; }
        Horizontal:focus-within Label { color: $text-primary; text-style: bold; }
        TextField, Choice { width: 1fr; height: 1; background: $surface; }
        TextField:focus, Choice:focus { background: $primary 30%; }
        #hint { display: none; margin-top: 1; color: $text-muted; text-style: italic; }
        &.roomy { padding: 1 1 0 1; }
        &.roomy .group { margin-top: 1; }
        &.roomy > #hint { display: block; }
    }
    """

    class Edited(Message):
        """A value was settled: entered, left or stepped. `explicit` is for Enter."""

        def __init__(self, explicit: bool) -> None:
            super().__init__()
            self.explicit = explicit

    def __init__(self, request: EstimateRequest) -> None:
        super().__init__()
        self._widgets: dict[str, TextField | Choice] = {}
        self._staged: StagedSettings | None = None  # mounted with the first workflow or file
        self._script: ScriptSettings | None = None  # and this with the first script
        self._named, self._subject = str(request.model), Subject("traced", (str(request.model),))
        for field in FIELDS:
            text = as_text(field, getattr(request, field.name))
            kind = PathField if field.name == "model" else TextField
            self._widgets[field.name] = (
                Choice(field.choices, text, field.name)
                if field.choices
                else kind(text, field.placeholder, field.name)
            )

    def compose(self) -> ComposeResult:
        for field in FIELDS:
            with Horizontal(
                id=f"row-{field.name}", classes="group" * (field.name in _GROUP_STARTS)
            ):
                yield Label(field.label)
                yield self._widgets[field.name]
        yield Static(_IDLE_HINT, id="hint", markup=False)

    def on_resize(self) -> None:
        self.set_class(self.outer_size.height >= _ROOMY_ROWS, "roomy")

    def on_descendant_blur(self) -> None:
        if not self.has_focus_within:
            self.query_one("#hint", Static).update(_IDLE_HINT)

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        hint = next((field.hint for field, each in self._shown() if each is event.widget), "")
        self.query_one("#hint", Static).update(hint)

    def completions(self) -> list[Completion]:
        gpus = [name for gpu in list_gpus().gpus for name in (gpu.name, *gpu.aliases[:1])]
        model, gpu = self._widgets["model"], self._widgets["gpu"]
        assert isinstance(model, TextField) and isinstance(gpu, TextField)
        return [
            Completion(model, lambda text: [*suggestions(text, hub_cache()), *paths.nearby(text)]),
            Completion(gpu, lambda _: [LOCAL, *saved_names(), *gpus]),
        ]

    def on_mount(self) -> None:
        self._show_rows_of_mode()

    @property
    def staged(self) -> "StagedSettings | None":
        """The settings that stand in for a trace's, while the model is a workflow or files."""
        return self._staged if self._subject.kind in ("workflow", "files") else None

    @property
    def script(self) -> "ScriptSettings | None":
        return self._script if self._subject.kind == "script" else None

    @property
    def mode(self) -> str:
        return self.staged.mode if self.staged else self._subject.kind

    def text(self, name: str) -> str:
        if name in self._widgets:
            return self._widgets[name].value.strip()
        return self._staged.text(name) if self._staged else ""

    def look_at_model(self, *, again: bool = False) -> None:
        """Show the settings that suit what the Model field names."""
        if again or self._named != self.text("model"):
            if call := script_call(self.text("model")):
                self._widgets["model"].put(call[0])
            self._named = self.text("model")
            self._subject = subject_of(self._named)
            if self._subject.kind == "script":
                self._mount_script().turn_to(self._subject.names[0], call and call[1])
            elif self._subject.kind != "traced":
                self._mount_staged().turn_to(self._subject)
            self._show_rows_of_mode()

    def _mount_staged(self) -> "StagedSettings":
        if self._staged is None:
            from .staged.settings import StagedSettings

            self._staged = StagedSettings()
            self.mount(self._staged, after="#row-gpu")
        return self._staged

    def _mount_script(self) -> "ScriptSettings":
        if self._script is None:
            from .script.settings import ScriptSettings

            self._script = ScriptSettings()
            self.mount(self._script, after="#row-gpu")
        return self._script

    def _applicable(self) -> list[Field]:
        if self.mode != "traced":
            return [field for field in FIELDS if field.name in _ALWAYS]
        training = self._widgets["training"].value == "training"
        return [field for field in FIELDS if field.training in (None, training)]

    def _shown(self) -> list[tuple[Field, TextField | Choice]]:
        own = [(field, self._widgets[field.name]) for field in self._applicable()]
        other = self.staged or self.script
        return own + (other.shown() if other else [])

    def _show_rows_of_mode(self) -> None:
        shown = self._applicable()
        for field in FIELDS:
            self.query_one(f"#row-{field.name}").display = field in shown
        if self._staged:
            self._staged.display = self.staged is not None
        if self._script:
            self._script.display = self.script is not None
        if self.has_focus_within and not any(widget.has_focus for _, widget in self._shown()):
            self.focus_field("gpu")

    def request(self) -> Job:
        """Raises `InputError` for text that is no value at all; the engine checks the rest."""
        self.look_at_model()
        if self.staged:
            return self.staged.request(self.text("gpu") or None)
        python = shared_of(self).settings.python
        if self.script:
            return replace(self.script.request(self.text("gpu")), python=python)
        default = EstimateRequest(model="")
        settings: dict[str, Any] = {
            field.name: as_value(field, self.text(field.name), getattr(default, field.name))
            for field in self._applicable()
        }
        settings["model"] = self._subject.names[0]  # without a drop's quotes
        return EstimateRequest(**settings, python=python)

    def put(self, settings: dict[str, Any]) -> None:
        """Set fields, without an `Edited` message."""
        if "model" in settings:
            self._widgets["model"].put(settings["model"])
            self._withdraw_trust()
            self.look_at_model(again=True)
        for field in FIELDS[1:]:
            if field.name in settings and (field.name in _ALWAYS or self.mode == "traced"):
                self._widgets[field.name].put(as_text(field, settings[field.name]))
        if self.staged:
            self.staged.put(settings)
        if "training" in settings:
            self._show_rows_of_mode()

    def focus_field(self, name: str) -> None:
        self.display = True  # a script's source may have had its room
        self._widgets[name].focus()

    def action_move(self, by: int) -> None:
        self.look_at_model()
        widgets = [widget for _, widget in self._shown()]
        here = next((at for at, widget in enumerate(widgets) if widget.has_focus), 0)
        widgets[(here + by) % len(widgets)].focus()

    @on(Input.Changed, "#model")
    def _withdraw_trust(self) -> None:
        """Trust is given to one model, and does not pass to the next."""
        self._widgets["trust_remote_code"].put(FIELDS[-1].choices[0])

    @on(Choice.Changed)
    @on(Input.Submitted)
    @on(Input.Blurred)
    def _settled(self, message: Message) -> None:
        if isinstance(message, Input.Submitted) and message.input.id == "model":
            if self.text("model") != self._named:  # a drop sends no `Changed`
                self._withdraw_trust()
            self.look_at_model(again=True)
        self._show_rows_of_mode()
        self.post_message(self.Edited(isinstance(message, Input.Submitted)))
