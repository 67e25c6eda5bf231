"""The `benchmark` command."""

from typing import Any

import click

from ..api import benchmarking as api
from ..schema.benchmarks import SUITES, BenchmarkRequest
from .output import Output, format_options
from .paths import PATH


@click.command("benchmark")
@click.option("--quick", is_flag=True, help="Fewer and shorter samples.")
@click.option("--recommend", is_flag=True, help="Say what to do and not to do on this device.")
@click.option(
    "--suite",
    "suites",
    multiple=True,
    metavar="NAME",
    help=f"Any of {', '.join(SUITES)}; repeat it or use commas. Default: all.",
)
@click.option(
    "--device",
    default="auto",
    metavar="NAME",
    help="cpu, mps, cuda or cuda:N. Default: CUDA, else MPS, else the CPU.",
)
@click.option("--gpu", type=int, metavar="INDEX", help="An NVIDIA GPU, as doctor numbers them.")
@click.option(
    "--python", type=PATH, metavar="PATH", help="The Python, or environment, whose torch to run."
)
@click.option(
    "--save", is_flag=True, help="Keep it in the history. On CUDA, calibrate estimates with it."
)
@click.option("--details", is_flag=True, help="List each case's spread and memory, and the method.")
@format_options
@click.pass_obj
def benchmark(output: Output, /, suites: tuple[str, ...], details: bool, **settings: Any) -> int:
    """Time matrix products, mixed precision, batch sizes and data loading.

    It loads the device fully, and takes up to 80% of a GPU's free memory, or 2 GiB of RAM for
    tensors. It exits 3 if no suite could be measured.

    \b
    Examples:
      gpuplan benchmark --quick --recommend
      gpuplan benchmark --suite matmul,amp --device cpu --save
    """
    request = BenchmarkRequest(suites=suites or SUITES, **settings)
    report = api.benchmark(request, progress=output.progress)
    output.answer(report, details=details)
    return 0 if report.series else 3


def command(name: str) -> click.Command:
    return benchmark
