"""What crosses between GPUs, and to the host, in a step. docs/step-time.md sources the rates."""

from dataclasses import dataclass

from ...catalog.pcie import LANE_BYTES_PER_SECOND, PINNED_SHARE
from ...core.units import format_bandwidth
from ...schema.estimate import EstimateRequest
from ...schema.gpus import Gpu
from ...schema.trace import Trace
from ..placement import rules

MOST_IN_A_MACHINE = 16
# Of one direction's paper rate.
_NVLINK_SHARE, _PCIE_RING_SHARE, _PAGEABLE_SHARE = 0.75, 0.25, 0.35
_FABRIC_BYTES_PER_SECOND = 45e9  # from an MI300X to each of the others
# Parameters a second, with torchao's optimizer, torch's own and DeepSpeed's.
_HOST_UPDATES = {None: 4.4e9, "fsdp": 0.2e9, "zero1": 1.4e9, "zero2": 1.4e9, "zero3": 1.4e9}
_FOUR_BIT_BYTES = 0.5625


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """Seconds. The first three can hide behind kernels; the last two cannot."""

    forward: float = 0  # in every pass
    backward: float = 0  # in every micro-batch
    last_backward: float = 0  # once a step
    each_pass: float = 0
    each_step: float = 0
    checked: bool = True
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class Held:
    """Bytes of all weights and of the trained ones; then how many are trained, and packed later."""

    weights: float
    trained: float
    updates: int
    packed_later: int


def held_by(trace: Trace, request: EstimateRequest) -> Held:
    trained = [tensor for tensor in trace.tensors if tensor.trainable]
    weights: float = sum(trace.sizes[n - 1] for tensor in trace.tensors for n in tensor.numbers)
    later = 0
    if rules.packs_after_tracing(request):
        linear = [
            tensor
            for tensor in trace.tensors
            if not tensor.trainable and trace.modules[tensor.users[0]].type in ("Linear", "Conv1D")
        ]
        later = sum(tensor.elements for tensor in linear)
        weights -= sum(tensor.elements * (tensor.itemsize - _FOUR_BIT_BYTES) for tensor in linear)
    return Held(
        weights,
        sum(tensor.elements * tensor.itemsize for tensor in trained),
        sum(tensor.elements for tensor in trained),
        later,
    )


def _pcie(gpu: Gpu) -> float:
    """One direction's paper rate. A link that the catalogue lacks is taken as PCIe 4 x16."""
    return LANE_BYTES_PER_SECOND.get(gpu.pcie_gen or 4, 1.969e9) * (gpu.pcie_lanes or 16)


def _ring(gpu: Gpu, count: int) -> tuple[float, bool, str]:
    if gpu.nvlink == "yes" and gpu.nvlink_bytes_per_second:
        return gpu.nvlink_bytes_per_second / 2 * _NVLINK_SHARE, True, "NVLink"
    if gpu.vendor == "AMD" and gpu.name.startswith("MI"):
        return _FABRIC_BYTES_PER_SECOND * (count - 1), False, "Infinity Fabric"
    return _pcie(gpu) * _PCIE_RING_SHARE, False, "PCIe"


def _to_the_host(gpu: Gpu, *, pinned: bool, both_ways: bool) -> tuple[float, str]:
    """Bytes a second, and where that figure comes from."""
    if gpu.target and (measured := gpu.target.bandwidth):
        there, back = (
            (measured.h2d_pinned_bytes_per_second, measured.d2h_pinned_bytes_per_second)
            if pinned
            else (measured.h2d_pageable_bytes_per_second, measured.d2h_pageable_bytes_per_second)
        )
        if there:
            rate = 2 / (1 / there + 1 / back) if both_ways and back else there
            return rate, (
                f"{format_bandwidth(rate)}, as measured on this GPU with "
                f"{'pinned' if pinned else 'pageable'} memory on {measured.measured_at[:10]}"
            )
    rate = _pcie(gpu) * (PINNED_SHARE if pinned else _PAGEABLE_SHARE)
    link = f"assumed for PCIe {gpu.pcie_gen or 4} x{gpu.pcie_lanes or 16}"
    if gpu.target:
        return rate, f"{format_bandwidth(rate)}, {link}: `gpuplan transfer` measures it"
    return rate, f"{rate / 1e9:.0f} GB/s, {link}"


def traffic(held: Held, request: EstimateRequest, gpu: Gpu) -> Traffic:
    count, strategy, training = request.gpus, request.strategy, request.training
    seconds: dict[str, float] = {}
    checked, assumptions = True, []
    if rules.communicates(request):
        rate, checked, link = _ring(gpu, count)
        assumptions.append(
            f"The {count} GPUs are in one machine, and exchange {rate / 1e9:.0f} GB/s over {link}."
        )
        gather, update = (
            size * (count - 1) / count / rate for size in (held.weights, held.trained)
        )
        if strategy in rules.SHARDS_WEIGHTS:
            widened = 2 if strategy == "fsdp" and rules.computes_in_16_bits(request) else 1
            seconds = {"forward": gather, "backward": gather + update * widened}
        elif strategy == "ddp":
            seconds = {"last_backward": 2 * update}
        else:
            when = "backward" if strategy == "zero2" else "last_backward"
            seconds = {when: update, "each_step": update}
    if request.offload:
        checked = False
        rate, words = _to_the_host(gpu, pinned=bool(strategy) or training, both_ways=training)
        assumptions.append(f"Offloaded tensors cross the bus at {words}.")
        shards = count if strategy != "ddp" else 1
        if request.offload == "weights" or strategy == "fsdp":
            seconds["each_pass"] = held.weights / shards / rate
        if training:
            crossings = 1 + (request.grad_accum if strategy else 1)
            seconds["each_step"] = seconds.get("each_step", 0) + (
                crossings * held.trained / shards / rate + held.updates / _HOST_UPDATES[strategy]
            )
            assumptions.append(
                f"The CPU updates {_HOST_UPDATES[strategy] / 1e9:g} billion parameters a second."
            )
    return Traffic(**seconds, checked=checked, assumptions=tuple(assumptions))
