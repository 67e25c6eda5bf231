"""The settings of a workflow or of model files. They are apart from a trace's, which stay put."""

from typing import Any

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical
from textual.widgets import Input, Label

from gpuplan_engine.api import EstimateRequest, InputError
from gpuplan_engine.core.units import parse_size
from gpuplan_engine.estimate.what_if.outcomes import SHORTEST_STEP, step
from gpuplan_engine.estimate.what_if.stepping import next_gpu
from gpuplan_engine.schema.profiles import DEFAULT_URL
from gpuplan_engine.schema.stages import FilesRequest, StagesReport, WorkflowRequest

from .... import paths
from ....shared import shared_of
from ....widgets.fields import Choice, Completion, PathField, TextField
from ..settings import Field, as_text, whole_number
from ..subject import Subject

Staged = WorkflowRequest | FilesRequest
_OWN = " Blank is the dim value."
FIELDS = (
    Field("models_dirs", "Models", "ComfyUI's folder. Part several with ; Esc, then B, browses."),
    Field("width", "Width", "In pixels." + _OWN),
    Field("height", "Height", "In pixels." + _OWN),
    Field("frames", "Frames", "Of a video." + _OWN),
    Field("batch_size", "Batch", "Made at once; for a language model, users." + _OWN),
    Field("steps", "Steps", "They set the cost of offloading, not the memory." + _OWN),
    Field("seq_len", "Tokens", "The context, for each user." + _OWN),
    Field(
        "kv_dtype",
        "Cache",
        "The KV cache's type. Those with a q are llama.cpp's.",
        choices=("auto", "fp16", "q8_0", "q5_1", "q4_0", "fp8"),
    ),
    Field("gpus", "GPUs", "How many share the model. Figures are for each.", "1"),
    Field("ram_bytes", "RAM", "The computer's, such as 32GB. It holds what is offloaded."),
    Field(
        "hub",
        "Hub",
        "Size files that are not on disk from their links on the hub. Only headers are read.",
        choices=("refuse", "allow"),
    ),
    Field(
        "server",
        "ComfyUI",
        "The server to watch when P is next pressed, and not before.",
        DEFAULT_URL.removeprefix("http://"),
    ),
)
_SIZES = ("width", "height", "frames", "batch_size", "steps")
OVERRIDES = (*_SIZES, "seq_len")
# `files` have not been read yet, or hold a model whose work is not known.
_SHOWN = {
    "workflow": ("models_dirs", *_SIZES, "ram_bytes", "hub", "server"),
    "files": (),
    "diffusion": _SIZES,
    "language": ("batch_size", "seq_len", "kv_dtype"),
    "serving": ("batch_size", "seq_len", "gpus"),
}
_GROUP_STARTS = ("width", "ram_bytes", "server")
_PIXEL_STEP, _PIXEL_GRID, _FRAME_STEP = 128, 32, 16
_MOST = 16_384  # so that a held key stops


def _kind_of_files(report: StagesReport) -> str:
    kinds = {stage.kind for stage in report.stages}
    return "language" if "generate" in kinds else "diffusion" if kinds - {"other"} else "files"


class StagedSettings(Vertical):
    DEFAULT_CSS = "StagedSettings { height: auto; & > Horizontal { height: 1; } }"

    def __init__(self) -> None:
        super().__init__()
        self._subject: Subject | None = None
        self._kind = "files"
        self._own: dict[str, int | None] = {}  # what the engine takes for a blank field
        self._serving = False
        self._widgets: dict[str, TextField | Choice] = {}
        self._rows: dict[str, Horizontal] = {}
        for field in FIELDS:
            id, text = f"staged-{field.name}", PathField if field is FIELDS[0] else TextField
            widget = self._widgets[field.name] = (
                Choice(field.choices, field.choices[0], id)
                if field.choices
                else text("", field.placeholder or "auto", id)
            )
            group = "group" * (field.name in _GROUP_STARTS)
            self._rows[field.name] = Horizontal(Label(field.label), widget, classes=group)
        self._widgets["models_dirs"].value = paths.listed(shared_of(self).models_dirs)

    def compose(self) -> ComposeResult:
        yield from self._rows.values()

    def completion(self) -> Completion:
        """None after a slash, or Enter would choose the first folder inside."""
        folder = self._widgets["models_dirs"]
        assert isinstance(folder, TextField)
        return Completion(
            folder, lambda text: [] if text[-1:] in "/\\" else paths.nearby(text, folders=True)
        )

    @property
    def mode(self) -> str:
        return "serving" if self._serving and self._kind in ("files", "language") else self._kind

    def shown(self) -> list[tuple[Field, TextField | Choice]]:
        return [(f, self._widgets[f.name]) for f in FIELDS if f.name in _SHOWN[self.mode]]

    def serve(self, serving: bool) -> None:
        """The Serve view opens or closes."""
        if serving != self._serving:
            self._serving = serving
            self._show_rows()

    def _show_rows(self) -> None:
        for name, row in self._rows.items():
            row.display = name in _SHOWN[self.mode]

    def turn_to(self, subject: Subject) -> None:
        """One file's sizes do not pass to the next. The models folder and the server do."""
        if subject != self._subject:
            self._subject, self._kind, self._own = subject, subject.kind, {}
            self.put(dict.fromkeys((*OVERRIDES, "kv_dtype")))
            self._show_own()

    def learn(self, report: StagesReport) -> None:
        if self._kind != "workflow":
            self._kind = _kind_of_files(report)
        for name in OVERRIDES:
            if not self._widgets[name].value.strip():
                self._own[name] = getattr(report, name)
        if isinstance(ram := self._widgets["ram_bytes"], Input):
            ram.placeholder = "auto" if report.gpu and report.gpu.target else "not checked"
        self._show_own()

    def _show_own(self) -> None:
        for name in OVERRIDES:
            if isinstance(widget := self._widgets[name], Input):
                widget.placeholder = str(self._own.get(name) or "auto")
        self._show_rows()

    def put(self, settings: dict[str, Any]) -> None:
        for field in FIELDS:
            if field.name in settings:
                self._widgets[field.name].put(as_text(field, settings[field.name]))

    def text(self, name: str) -> str:
        return self._widgets[name].value.strip()

    def _number(self, name: str) -> int | None:
        label = next(field.label for field in FIELDS if field.name == name)
        return whole_number(label, self.text(name)) if self.text(name) else None

    def _current(self, name: str) -> int | None:
        return self._number(name) or self._own.get(name)

    def request(self, gpu: str | None) -> Staged:
        assert self._subject is not None
        names, shown = self._subject.names, _SHOWN[self.mode]
        numbers: dict[str, Any] = {name: self._number(name) for name in OVERRIDES if name in shown}
        if self._kind != "workflow":
            if "gpus" in shown:
                self._number("gpus")  # refused here, for `served`
            cache = None if self.text("kv_dtype") == "auto" else self.text("kv_dtype")
            return FilesRequest(files=names, gpu=gpu, kv_dtype=cache, **numbers)
        if len(names) > 1:
            message = f"A workflow is estimated by itself, and {len(names)} files are named."
            raise InputError("bad-setting", message, "Name one workflow, or only model files.")
        folders, hub = paths.named(self.text("models_dirs")), self.text("hub") == "allow"
        ram = parse_size(self.text("ram_bytes")) if self.text("ram_bytes") else None
        return WorkflowRequest(
            workflow=names[0], gpu=gpu, models_dirs=folders, hub=hub, ram_bytes=ram, **numbers
        )

    def served(self, request: FilesRequest) -> EstimateRequest:
        """The same model, as the Serve view takes it."""
        gpus = self._number("gpus")
        return EstimateRequest(
            model=request.files[0],
            gpu=request.gpu,
            batch_size=1 if request.batch_size is None else request.batch_size,
            seq_len=self._own.get("seq_len") if request.seq_len is None else request.seq_len,
            gpus=1 if gpus is None else gpus,
        )

    def stepped(self, request: Staged, what: str, by: int) -> dict[str, Any]:
        """Length is a language model's context, a video's frames, or else an image's sides."""
        if what == "gpu":
            return {"gpu": next_gpu(request.gpu, by)}
        if self.mode == "files":
            return {}
        if what == "batch":
            return {"batch_size": step(self._current("batch_size") or 1, by, limit=_MOST)}
        if "seq_len" in _SHOWN[self.mode]:
            length = self._current("seq_len") or SHORTEST_STEP
            return {"seq_len": step(length, by, SHORTEST_STEP, _MOST * 1024)}
        if (frames := self._current("frames") or 1) > 1:
            wanted = frames + by * _FRAME_STEP
            return {"frames": wanted} if 1 < wanted <= _MOST else {}
        width, height = self._current("width"), self._current("height")
        if not (width and height):
            return {}
        longer = max(width, height) + by * _PIXEL_STEP
        own = self._own.get("width") or width, self._own.get("height") or height
        # The file's own shape is kept from rounding's drift, unless another was typed.
        near = abs(own[0] / own[1] * height - width) <= 2 * _PIXEL_GRID
        shape = own if near else (width, height)
        sides = [round(side * longer / max(shape) / _PIXEL_GRID) * _PIXEL_GRID for side in shape]
        fits = min(sides) >= _PIXEL_STEP and longer <= _MOST
        return dict(zip(("width", "height"), sides, strict=True)) if fits else {}
