"""The GPU, its host and ComfyUI's reserve, as one thing to judge a job on."""

import re
import sys
from dataclasses import dataclass, replace

from msgspec.structs import replace as changed

from ..cards.naming import find_target, is_local, located
from ..catalog import gpus as catalog
from ..core.units import format_size
from ..schema.common import Notice
from ..schema.gpus import Gpu
from ..schema.stages import FilesRequest, Link, WorkflowRequest
from . import budgets
from .link import link_of, shares_ram

_BUSY_SHARE = 0.8  # less than this of the card is free


@dataclass(frozen=True, kw_only=True)
class Machine:
    """With no GPU, dtypes are those of a recent NVIDIA card."""

    gpu: Gpu | None
    reserve: int
    context: int
    context_high: int
    ram: int | None
    link: Link | None
    fp16: bool
    bf16: bool
    fp8: bool
    assumptions: tuple[str, ...]
    notices: tuple[Notice, ...]

    @property
    def vendor(self) -> str:
        return self.gpu.vendor if self.gpu else "NVIDIA"

    @property
    def unified(self) -> bool:
        return shares_ram(self.gpu)

    @property
    def room(self) -> int | None:
        """For weights and working memory."""
        return self.gpu.usable_bytes - self.context - self.reserve if self.gpu else None

    @property
    def busy(self) -> bool:
        return self.gpu is not None and _busy(self.gpu)

    def emptied(self) -> "Machine":
        """As if nothing else held memory."""
        return replace(self, gpu=self.gpu and changed(self.gpu, usable_bytes=_total(self.gpu)))

    def holds(self, weight_bytes: int) -> bool:
        """ComfyUI's test of whether it can afford a wider dtype. It goes by the card's total."""
        if self.gpu is None:
            return False
        total = _total(self.gpu) * budgets.WEIGHTS_SHARE
        return weight_bytes <= total - budgets.LEAST_FREE_BYTES - self.reserve


def _total(gpu: Gpu) -> int:
    return gpu.target.empty_bytes if gpu.target else gpu.usable_bytes


def _busy(gpu: Gpu) -> bool:
    return gpu.usable_bytes < _total(gpu) * _BUSY_SHARE


def whole_name(gpu: Gpu) -> str:
    """Names all of a real GPU's memory."""
    return re.sub(r":(free|total)$", "", gpu.given_as, flags=re.I) + ":total"


def _host(gpu: Gpu | None) -> tuple[bool | None, int | None]:
    """Whether it runs Windows, and its RAM."""
    if gpu is None or gpu.target is None:
        return None, None
    source = re.sub(r"(:[0-9.]+)?(:(free|total))?$", "", gpu.target.given_as, flags=re.I)
    if is_local(source):
        import psutil

        return sys.platform == "win32", psutil.virtual_memory().total
    if (path := located(source)) is None:
        return None, None
    from ..cards.reading import card_at

    host = card_at(path)[0].host
    return host.os.lower().startswith("win") if host.os else None, host.ram_bytes


def _reserve(given: int | None, gpu: Gpu | None, windows: bool | None) -> tuple[int, str]:
    if given is not None:
        return given, f"ComfyUI is started with a reserve of {format_size(given)}."
    large = gpu is not None and _total(gpu) > budgets.LARGE_CARD_BYTES
    theirs = budgets.LARGE_WINDOWS_RESERVE_BYTES if large else budgets.WINDOWS_RESERVE_BYTES
    if windows:
        return theirs, f"ComfyUI reserves {format_size(theirs)}, as it does on Windows."
    other = f"; on Windows it is {format_size(theirs)}" * (windows is None)
    usual = budgets.RESERVE_BYTES
    return usual, f"ComfyUI reserves {format_size(usual)}, as it does on Linux{other}."


def _room_words(gpu: Gpu | None) -> str:
    if gpu is None:
        return "No GPU is named (--gpu), so there is no verdict, and dtypes are a recent card's."
    if gpu.target:
        return gpu.target.assumption
    derived = "" if gpu.usable_basis == "observed" else " (derived, not observed on this card)"
    usable = format_size(gpu.usable_bytes)
    return f"ComfyUI has the {gpu.name} to itself, with no display: {usable} usable{derived}."


def _notices(gpu: Gpu) -> list[Notice]:
    found = [*gpu.target.notices] if gpu.target else []
    if _busy(gpu):
        message = (
            f"{format_size(_total(gpu) - gpu.usable_bytes)} of the GPU is in use. If "
            f"ComfyUI holds that, it will free it: name the GPU as {whole_name(gpu)}."
        )
        found.append(Notice(code="gpu-in-use", severity="warning", message=message))
    if gpu.vendor != "NVIDIA":
        message = (
            f"The {gpu.name} does not run CUDA. The context and the offloading rule are NVIDIA's, "
            "as a stand-in that is checked against no run on it."
        )
        found.append(Notice(code="cuda-stand-in", severity="warning", message=message))
    return found


def machine_for(request: WorkflowRequest | FilesRequest) -> Machine:
    gpu = None if request.gpu is None else find_target(request.gpu)
    windows, ram = _host(gpu)
    reserve, reserved = _reserve(request.reserve_bytes, gpu, windows)
    capability = catalog.capability(gpu)
    slow_halves = gpu is not None and re.search(r"GTX ?16|\bT[456]\d0\b|\bT[12][02]00\b", gpu.name)
    return Machine(
        gpu=gpu,
        reserve=reserve,
        context=gpu.context_bytes if gpu else catalog.DEFAULT_CONTEXT_BYTES,
        context_high=gpu.context_high_bytes if gpu else catalog.DEFAULT_CONTEXT_HIGH_BYTES,
        ram=request.ram_bytes or ram or (gpu.memory_bytes if gpu and shares_ram(gpu) else None),
        link=link_of(gpu),
        fp16=not slow_halves and (capability >= (7, 0) or (capability[0] == 6 and bool(windows))),
        bf16=capability >= (8, 0),
        fp8=gpu is None or capability >= (8, 9),
        assumptions=(_room_words(gpu), reserved),
        notices=tuple(_notices(gpu)) if gpu else (),
    )
