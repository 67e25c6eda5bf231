"""The function behind `list-gpus`."""

from ..catalog.gpus import all_gpus
from ..schema.gpus import GpuList


def list_gpus() -> GpuList:
    """Every GPU that `EstimateRequest.gpu` can name."""
    return GpuList(gpus=all_gpus())
