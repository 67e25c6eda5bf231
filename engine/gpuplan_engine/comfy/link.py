"""How fast offloaded weights reach a GPU."""

from ..catalog.pcie import LANE_BYTES_PER_SECOND, PINNED_SHARE
from ..core.units import format_bandwidth
from ..schema.gpus import Gpu
from ..schema.stages import Link


def shares_ram(gpu: Gpu | None) -> bool:
    """Whether the GPU's memory is the machine's RAM, so that offloading frees nothing."""
    return gpu is not None and (
        gpu.vendor == "Apple" or bool(gpu.target and gpu.target.unified_memory)
    )


def link_of(gpu: Gpu | None) -> Link | None:
    """None with no GPU, and for unified memory, where there is no bus to cross."""
    if gpu is None or shares_ram(gpu):
        return None
    if gpu.target and (tested := gpu.target.bandwidth):
        for memory, rate in (
            ("pinned", tested.h2d_pinned_bytes_per_second),
            ("pageable", tested.h2d_pageable_bytes_per_second),
        ):
            if rate:
                words = (
                    f"{format_bandwidth(rate)}, measured on this GPU with {memory} memory "
                    f"on {tested.measured_at[:10]}"
                )
                return Link(bytes_per_second=rate, basis="measured", description=words)
    generation = gpu.pcie_gen if gpu.pcie_gen in LANE_BYTES_PER_SECOND else 4
    lanes = gpu.pcie_lanes or 16
    paper = LANE_BYTES_PER_SECOND[generation] * lanes
    known = generation == gpu.pcie_gen and gpu.pcie_lanes
    rate = paper * PINNED_SHARE
    words = (
        f"{format_bandwidth(rate)}, not measured: {PINNED_SHARE:.0%} of "
        f"{'its' if known else 'an assumed'} PCIe {generation} x{lanes} link"
    )
    if gpu.target:
        words += " (`gpuplan transfer` measures it)"
    return Link(bytes_per_second=rate, basis="link", description=words)
