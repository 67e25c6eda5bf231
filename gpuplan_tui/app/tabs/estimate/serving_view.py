"""The form's model as a server: its KV cache, and the users and context that fit."""

from typing import ClassVar

from rich.console import Console, Group, RenderableType
from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.widgets import Static

from gpuplan_engine.api import EstimateRequest, GpuplanError
from gpuplan_engine.api.serving import kv_cache
from gpuplan_engine.core.text import clean
from gpuplan_engine.schema.serving import (
    ENGINES,
    GGUF_QUANTS,
    KvCacheReport,
    KvCacheRequest,
    command_line,
)

from ....present import serving
from ....present.blocks import spaced
from ....present.estimate import problem
from ....present.look import Look
from ...handing.handout import Handout, of_line
from ...widgets.clipboard import copy
from ...widgets.drawing import Drawing, look_of
from .view import ROOMY_ROWS, View

_FORM_SEQ_LEN = 512  # what a blank length means in the form
_FEWEST_LENGTHS = 3
_FROM_THE_FORM = (
    "Of the form, serving uses Model, GPU, GPUs, Batch (as users), Tokens, New tokens, Dtype, "
    "Quantise and Arguments."
)
# What `d` steps through. None is the engine's default.
_KV_DTYPES = {
    "transformers": (None, "fp8", "int8", "int4", "int2"),
    "vllm": (None, "fp8"),
    "llama.cpp": (None, "q8_0", "q5_1", "q4_0"),
}
# Errors of the hub, which no setting but the model can cure.
_ABOUT_THE_MODEL = ("model-not-found", "gated-model", "no-config", "no-network")


def _more_keys(engine: str) -> str:
    """Those that the footer has no room for."""
    return "y copies flags" + "; w weights" * (engine == "llama.cpp")


def _engines(current: str) -> Text:
    names = [Text(f" {name} ", "bold reverse" if name == current else "dim") for name in ENGINES]
    return Text().join(names) + Text(f"   {_more_keys(current)}", "dim")


def _pointer(report: KvCacheReport, width: int, look: Look) -> Text:
    """The first notice, and a word on what scrolling shows."""
    alerts = serving.alerts(report)
    more = f"{len(alerts)} notice{'s' * (len(alerts) > 1)}" if alerts else "details"
    lines = [Text(f"{look.sign('↓', 'v')} {more}; {_more_keys(report.engine)}", "dim")]
    for label, words in alerts[:1]:
        lines.insert(0, Text.assemble(label, " ", words))
        if lines[0].cell_len > width:
            lines[0].truncate(width - 1)
            lines[0].append(look.sign("…", "~"))
    return Text("\n").join(lines)


def _page(report: KvCacheReport, width: int, height: int, look: Look) -> RenderableType:
    """The answer fills `height` at most, and the explanation follows it."""
    words = spaced([serving.explanation(report, width), Text(_FROM_THE_FORM, "dim")])
    if not report.layout:
        return spaced([serving.headline(report, look), words])
    roomy = height >= ROOMY_ROWS - 1  # less the padding
    title = [*[serving.model_line(report)] * roomy, serving.job_line(report)]
    top = spaced(
        [
            _engines(report.engine) if roomy else None,
            Group(*title, serving.headline(report, look)),
            serving.card(report, width, look),
            serving.limits(report),
        ]
    )
    pointer = [] if roomy else [_pointer(report, width, look)]
    taken = len(Console(width=width).render_lines(Group(top, "", "", *pointer)))
    sweep = serving.sweep(report, width, max(height - taken, _FEWEST_LENGTHS), look) or ""
    return spaced([top, Group(sweep, *pointer), words])


class ServingView(View):
    BINDING_GROUP_TITLE = "Serving"
    DEFAULT_CSS = """
    ServingView {
        padding: 0 0 0 1;
        VerticalScroll { scrollbar-size-vertical: 1; scrollbar-gutter: stable; }
        #page { height: auto; }
        #status { height: 1; display: none; color: $text-accent; text-style: bold; }
        &.roomy { padding: 1 0 0 2; }
        &.roomy #page { padding-right: 1; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("n", "step_engine", "Engine", id="serving-engine", tooltip="Try the next engine"),
        Binding("d", "step_dtype", "Cache", id="serving-dtype", tooltip="Try the next cache type"),
        Binding("w", "step_weights", "Try the next GGUF type", False, id="serving-weights"),
        Binding("y", "copy_flags", "Copy the engine's flags", False, id="serving-flags"),
    ]

    def __init__(self) -> None:
        super().__init__()
        self.outcome: KvCacheReport | GpuplanError | None = None
        self._form: EstimateRequest | None = None
        self._asked: KvCacheRequest | None = None
        self._answered: KvCacheRequest | None = None
        self._engine: str | None = None  # None leaves it to the model
        self._kv_dtype: str | None = None
        self._gguf_quant: str | None = None

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        with VerticalScroll():
            yield Drawing("page")

    def on_mount(self) -> None:
        if self._form:
            self._ask()

    def on_resize(self) -> None:
        self._draw()

    def take_focus(self) -> None:
        self.query_one(VerticalScroll).focus()

    def follow(self, request: EstimateRequest) -> None:
        self._form = request
        if self.is_mounted:
            self._ask()

    def _request(self, form: EstimateRequest) -> KvCacheRequest:
        return KvCacheRequest(
            model=str(form.model),
            model_args=form.model_args,
            seq_len=(_FORM_SEQ_LEN if form.seq_len is None else form.seq_len) + form.new_tokens,
            batch_size=form.batch_size,
            engine=self._engine,
            kv_dtype=self._kv_dtype,
            gpu=form.gpu,
            gpus=form.gpus,
            dtype=form.dtype,
            quant=self._gguf_quant or form.quant,
        )

    def _ask(self) -> None:
        if self._form is None:
            return
        request, previous, answered = self._request(self._form), self._asked, self._answered
        self._asked = request
        same_model = answered is not None and answered.model == request.model
        failed = isinstance(self.outcome, GpuplanError) and self.outcome.code in _ABOUT_THE_MODEL
        if failed and same_model and request != previous and not self.work.busy:
            return  # the same request again is a wish to retry
        if not same_model or failed:  # the rest takes no time that anyone could see
            self._set_status("Reading the model")
        self.work.start(lambda call: kv_cache(request, cancel=call.cancel), self._show)
        self.refresh_bindings()

    def _set_status(self, words: str) -> None:
        status = self.query_one("#status", Static)
        status.update(words)
        status.display = bool(words)
        if words:  # another model's verdict must not stand beside this form
            self.outcome = self._answered = None
            self._draw()

    def _show(self, outcome: KvCacheReport | GpuplanError) -> None:
        self.outcome, self._answered = outcome, self._asked
        self._set_status("")
        self._draw()
        self.refresh_bindings()

    def _draw(self) -> None:
        outcome, look = self.outcome, look_of(self)
        setting = f"{self._engine or 'Default engine'}, {self._kv_dtype or 'default'} cache"

        def draw(width: int, _: int) -> RenderableType:
            if isinstance(outcome, KvCacheReport):
                return _page(outcome, width, self.size.height, look)
            if outcome is None:
                return ""
            weights = ", w the next weights" * (self._engine == "llama.cpp")
            keys = Text(f"\nn tries the next engine, d the next cache type{weights}.", "dim")
            return Group(Text(f"{setting}\n", "bold"), problem(outcome), keys)

        self.query_one(Drawing).show(draw)

    @property
    def _report(self) -> KvCacheReport | None:
        return self.outcome if isinstance(self.outcome, KvCacheReport) else None

    @property
    def _current_engine(self) -> str:
        return self._engine or (self._report.engine if self._report else ENGINES[0])

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        if action == "copy_flags":
            return bool(self._report and self._report.engine_flags) or None
        if action == "step_weights":
            return self._engine == "llama.cpp"
        return True

    def action_step_engine(self) -> None:
        self._engine = ENGINES[(ENGINES.index(self._current_engine) + 1) % len(ENGINES)]
        self._kv_dtype = self._gguf_quant = None
        self._ask()

    def action_step_weights(self) -> None:
        types = (None, *GGUF_QUANTS)
        self._gguf_quant = types[(types.index(self._gguf_quant) + 1) % len(types)]
        self._ask()

    def action_step_dtype(self) -> None:
        self._engine = self._current_engine
        types = _KV_DTYPES[self._engine]
        self._kv_dtype = types[(types.index(self._kv_dtype) + 1) % len(types)]
        self._ask()

    def action_copy_flags(self) -> None:
        if self._report and self._report.engine_flags:
            copy(self, "\n".join(map(clean, self._report.engine_flags.split("\n"))))

    def handouts(self) -> list[Handout]:
        report = self._report if self._answered == self._asked else None
        return [of_line(command_line(self._asked), report)] if self._asked else []
