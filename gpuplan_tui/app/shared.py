"""What the tabs have in common: the job, the GPU and one warm worker. Changes are remembered."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from msgspec.structs import replace
from textual.dom import DOMNode

from gpuplan_engine.api import EstimateRequest, Session
from gpuplan_engine.cards import naming
from gpuplan_engine.core.text import clean
from gpuplan_engine.estimate.opening import REQUEST
from gpuplan_engine.schema.app_state import ChosenDevice
from gpuplan_engine.schema.settings import Settings

from . import paths
from .memory.keeper import Keeper

if TYPE_CHECKING:
    from gpuplan_engine.schema.dry_run import DryRunRequest

    from .tabs.estimate.subject import Job


class _Device(Protocol):
    @property
    def index(self) -> int: ...
    @property
    def uuid(self) -> str | None: ...


Device = TypeVar("Device", bound=_Device)


class Shared:
    """`job` is the Estimate tab's: None while its form holds no request, or another kind."""

    def __init__(
        self,
        *,
        demo: bool = False,
        readonly: bool = False,
        settings: Settings | None = None,
        keeper: Keeper | None = None,
    ) -> None:
        self.session, self.demo, self.readonly = Session(), demo, readonly
        self.settings, self.keeper = settings or Settings(), keeper or Keeper()
        self.measurements = 0  # transfer tests that have ended, each of which prices offloading
        self.begin()

    def begin(self) -> None:
        """From what was remembered, else the settings, else the example. It opens no file."""
        state, settings = self.keeper.state, self.settings
        gpu = (settings.gpu or REQUEST.gpu) if state.gpu is None else state.gpu
        self.gpu = clean(gpu) if gpu else None  # the target, as for --gpu
        self.device = state.device or self._local_device()
        self.job: EstimateRequest | None = replace(REQUEST, gpu=self.gpu, python=settings.python)
        self.script: DryRunRequest | None = None  # the form holds a script, in place of a job
        self.staged = False  # the form holds a workflow or model files, which are no job
        self.request: Job = self.job  # whichever of those it last held
        self.restoring = state.job is not None  # until `restore`
        self.held = False  # the job was restored, and no key has asked for it yet
        self.trusted: set[str] = set()  # the real paths of scripts that may be run
        self._last_runs: dict[str, DryRunRequest] = {}

    def restore(self, node: DOMNode) -> None:
        """Take up the stored job. Its files may be on a slow disk, so the first frame is first."""
        if not (self.restoring and (job := self.keeper.state.job)):
            return
        from .memory import jobs

        self.restoring = False
        try:
            request = replace(jobs.request_of(job), gpu=self.gpu)
        except ValueError as error:
            words = clean(f"The last job cannot be restored: {error}.")
            node.app.notify(words, severity="warning", markup=False, timeout=20)
            return
        if job.kind in ("model", "script"):
            request = replace(request, python=self.settings.python)
        self.set_job(request, keep=False)
        self.staged = job.kind in ("workflow", "files")
        self.held = not (job.kind == "model" and job.names[0].startswith("example:"))
        if self.script:
            self.remember(self.script)
            if job.folder and job.folder != paths.whole(""):
                words = f"The script's arguments were set in {job.folder}. Now it would run here."
                node.app.notify(clean(words), severity="warning", markup=False, timeout=20)

    def set_job(self, request: "Job | None", *, keep: bool = True) -> None:
        """None, for a form with an error, leaves the last job remembered."""
        self.job = request if isinstance(request, EstimateRequest) else None
        script: Any = request if hasattr(request, "script") else None  # spares its import
        self.script, before = script, self.request
        self.request = request or before
        if keep and request and replace(before, gpu=request.gpu) != request:
            from .memory import jobs

            self.keeper.keep(job=jobs.stored(request))
            if (folders := getattr(request, "models_dirs", None)) is not None:
                whole = tuple(map(paths.whole, folders))
                if whole != self.models_dirs:
                    self.keeper.keep(models_dirs=whole)

    @property
    def local(self) -> bool:
        """Whether the target is one of this machine's GPUs."""
        return naming.is_local(naming.parts(self.gpu or "").source)

    def _local_device(self) -> ChosenDevice | None:
        index = naming.parts(self.gpu or "").index if self.local and not self.demo else None
        return None if index is None else ChosenDevice(index=index)

    def set_gpu(self, name: str | None) -> None:
        """`local:1` also chooses that GPU in the first three tabs. A wrong name is not kept."""
        if name == self.gpu:
            return
        from .memory import jobs

        self.gpu = name
        self.request = replace(self.request, gpu=name)
        self.job = replace(self.job, gpu=name) if self.job else None
        self.script = replace(self.script, gpu=name) if self.script else None
        named = self._local_device()
        if named and (self.device is None or self.device.index != named.index):
            self.device = named
        if not name or naming.is_known(name):
            self.keeper.keep(gpu=jobs.whole_gpu(name or ""), device=self.device)

    def set_device(self, gpu: _Device | None) -> None:
        """A target that is on this machine moves with the choice."""
        self.device = ChosenDevice(index=gpu.index, uuid=gpu.uuid) if gpu else None
        self.keeper.keep(device=self.device)
        target = naming.parts(self.gpu or "")
        if gpu and self.local and not self.demo and target.index != gpu.index:
            self.set_gpu(f"local:{gpu.index}" + f":{target.memory}" * bool(target.memory))

    def chosen(self, gpus: Sequence[Device]) -> Device | None:
        """The chosen GPU, if this machine still has it."""
        if (device := self.device) is None:
            return None
        same = [
            gpu
            for gpu in gpus
            if (gpu.uuid == device.uuid if device.uuid else gpu.index == device.index)
        ]
        found = min(same, key=lambda gpu: gpu.index != device.index, default=None)
        if found and found.index != device.index:
            self.set_device(found)
        return found

    @property
    def models_dirs(self) -> tuple[str, ...]:
        kept = self.keeper.state.models_dirs
        return self.settings.models_dirs if kept is None else kept

    def last_run(self, script: str) -> "DryRunRequest | None":
        return self._last_runs.get(_real(script))

    def remember(self, request: "DryRunRequest") -> None:
        self._last_runs[_real(os.path.expanduser(request.script))] = request


def _real(path: str) -> str:
    whole = paths.whole(path)
    return os.path.realpath(whole) if os.path.isabs(whole) else whole


def shared_of(node: DOMNode) -> Shared:
    shared: Shared = node.app.shared  # type: ignore[attr-defined]
    return shared
