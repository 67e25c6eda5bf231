"""What can be done here: by this version of gpuplan, by the user's torch, and by the GPUs."""

from collections.abc import Callable, Sequence
from typing import Literal

from ..schema.devices import Device
from ..schema.doctor import Ability, Finding, Stack
from .facts import Facts
from .stack import release

Answer = tuple[Literal["yes", "partly", "no", "unknown"], str]
OLDEST_TORCH, OLDEST_PYTHON = (2, 6), (3, 10)  # as the worker demands
_TORCH_BLOCKED = ("torch-cpu-only", "torch-other-vendor", "torch-too-new")
_FORMATS = (
    ("bf16", "bf16 and TF32", (8, 0)),
    ("flash-attention", "Flash attention", (8, 0)),
    ("fp8", "FP8", (8, 9)),
)


def _named(gpus: Sequence[Device]) -> str:
    return "GPU " + ", ".join(str(gpu.index) for gpu in gpus)


def _by_gpu(facts: Facts, test: Callable[[Device], bool | None], how: str, lack: str) -> Answer:
    """`test` gives None for a GPU of which it cannot be told."""
    if not facts.gpus:
        return "no", "no GPU can be reached"
    yes, no, unknown = (
        [gpu for gpu in facts.gpus if test(gpu) is answer] for answer in (True, False, None)
    )
    if not (no or unknown):
        return "yes", how
    if not (yes or unknown):
        return "no", lack
    parts = [
        f"not on {_named(no)}: {lack}" * bool(no),
        f"unknown for {_named(unknown)}" * bool(unknown),
    ]
    return "partly" if yes else "unknown", "; ".join(filter(None, parts))


def _can_trace(stack: Stack) -> bool:
    new_enough = release(stack.python_version) >= OLDEST_PYTHON or not stack.python_version
    return bool(stack.torch and release(stack.torch.version) >= OLDEST_TORCH and new_enough)


def _trace(facts: Facts) -> Answer:
    stacks = list(filter(_can_trace, filter(None, (facts.stack, facts.fallback))))
    if not stacks:
        known = facts.stack.examined and (not facts.stack.torch or facts.stack.torch.version)
        return "no" if known else "unknown", "needs torch 2.6 and Python 3.10, or newer"
    stack = next((stack for stack in stacks if "transformers" in stack.packages), stacks[0])
    where = {"named": ", given --python", "comfyui": ", given --python"}.get(stack.origin, "")
    if stack is not facts.stack:
        where = ", in gpuplan's own Python" if stack.origin == "own" else f", in {stack.python}"
    if "transformers" not in stack.packages:
        return "partly", f"your own modules{where}; hub models need transformers"
    if "peft" not in stack.packages:
        return "partly", f"with no GPU{where}; LoRA needs peft"
    return "yes", f"with no GPU{where}"


def _answers(gpu: Device) -> bool | None:
    return None if gpu.state == "not-responding" else gpu.state == "ok"


def _sizes_known(gpu: Device) -> bool | None:
    if gpu.clients is None:
        return None if gpu.state == "not-responding" else False
    if not gpu.clients and gpu.driver_model == "wddm":
        return None
    return not gpu.clients or any(client.memory_bytes is not None for client in gpu.clients)


def _computes(facts: Facts, gpu: Device) -> bool | None:
    if not _answers(gpu) or gpu.compute_mode == "prohibited":
        return _answers(gpu) and False
    if facts.cuda is None or facts.cuda.state == "timed-out":
        return None
    seen = {name for device in facts.cuda.devices for name in (device.uuid, device.pci_address)}
    own = {gpu.uuid, gpu.pci_address} - {None}
    return bool(seen & own) if own or not seen else None


def _torch(facts: Facts, findings: Sequence[Finding]) -> Answer:
    torch = facts.stack.torch
    if torch is None:
        return ("no", "no torch") if facts.stack.examined else ("unknown", "no Python was read")
    if blocked := next((found.code for found in findings if found.code in _TORCH_BLOCKED), None):
        return "no", "the driver is too old" if blocked == "torch-too-new" else "not a CUDA build"
    if facts.gpus and not torch.architectures:
        return "unknown", "the GPUs that it was built for could not be read"
    lacking = {found.gpu for found in findings if found.code == "torch-missing-arch"}

    def runs(gpu: Device) -> bool | None:
        works = gpu.index not in lacking and _computes(facts, gpu)
        return None if works and not gpu.compute_capability else works

    return _by_gpu(facts, runs, "by its files; it was not run", "see the findings")


def _has(facts: Facts, least: tuple[int, int]) -> Answer:
    if facts.driver.failure and facts.has_card:
        return "unknown", "the driver does not answer"
    return _by_gpu(
        facts,
        lambda gpu: release(gpu.compute_capability) >= least if gpu.compute_capability else None,
        "in the hardware",
        "needs compute capability {}.{}".format(*least),
    )


def abilities(facts: Facts, findings: Sequence[Finding]) -> tuple[Ability, ...]:
    rows: list[tuple[str, str, Answer]] = [
        ("estimate-trace", "Estimate by tracing", _trace(facts)),
        ("estimate-formula", "Estimate by formula", ("yes", "common transformers; needs no torch")),
        ("plan", "Plan and price a job", ("yes", "needs no GPU")),
        ("monitor", "Live monitor", _by_gpu(facts, _answers, "through NVML", "no readings")),
        (
            "process-memory",
            "Memory by process",
            _by_gpu(facts, _sizes_known, "for each process", "not given by the driver"),
        ),
        (
            "transfer",
            "Transfer test, probe",
            _by_gpu(facts, lambda gpu: _computes(facts, gpu), "CUDA starts", "CUDA cannot use it"),
        ),
        ("torch-gpu", "Torch on the GPU", _torch(facts, findings)),
        *((code, name, _has(facts, least)) for code, name, least in _FORMATS),
    ]
    return tuple(
        Ability(code=code, name=name, available=available, detail=detail)
        for code, name, (available, detail) in rows
    )
