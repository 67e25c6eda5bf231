"""The `processes` command."""

from contextlib import ExitStack

import click

from ..api import monitoring as api
from ..core.cancel import CancelToken
from ..core.units import format_duration
from ..schema.common import Progress, Verbatim
from ..schema.monitor import ProcessesReport, ProcessesRequest
from .gpu_index import INDEX
from .output import Output
from .watching import stdout_identity, stopping_between_samples


class _Printer:
    """JSON and CSV are printed as the samples come; text and Prometheus once, at the end."""

    def __init__(self, output: Output, form: str) -> None:
        self._output, self._form = output, form

    def sample(self, report: ProcessesReport, watching: bool) -> None:
        output = self._output
        if not output.front_end:
            text = self._export(report, header=True)
            output.answer(report, details=False, **({"export": text} if text else {}))
        elif self._form == "csv":
            output.answer(Verbatim(text=self._export(report, header=report.samples == 1)))
        elif watching:
            so_far = format_duration(max(report.watched_seconds, 1))
            output.progress(Progress(stage=f"Watching for {so_far}; Ctrl+C shows the peaks"))

    def _export(self, report: ProcessesReport, *, header: bool) -> str:
        if self._form not in ("csv", "prometheus"):
            return ""
        from ..monitor import exports

        if self._form == "prometheus":
            return exports.prometheus(report)
        return exports.CSV_HEADER * header + exports.csv_rows(report)

    def end(self, report: ProcessesReport, details: bool) -> None:
        if not self._output.front_end:
            return
        if self._form == "text":
            self._output.answer(report, details=details)
            return
        from ..monitor import exports

        write = exports.csv_exited if self._form == "csv" else exports.prometheus
        self._output.answer(Verbatim(text=write(report), notices=report.notices))


@click.command("processes")
@click.option(
    "--watch",
    type=float,
    metavar="SECONDS",
    help="Keep sampling for this long, and keep each process's peak. inf watches until Ctrl+C.",
)
@click.option(
    "--interval", type=float, metavar="SECONDS", help="Between a watch's samples. Default: 0.5."
)
@click.option("--gpu", type=INDEX, metavar="INDEX", help="Only this GPU, as doctor numbers them.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "csv", "prometheus"], case_sensitive=False),
    default="text",
    help="In a watch, JSON and CSV are printed at every sample, and the others at its end.",
)
@click.option("--json", is_flag=True, expose_value=False, help="Print one JSON document a sample.")
@click.option("--details", is_flag=True, help="Print whole command lines.")
@click.pass_obj
def processes(
    output: Output,
    watch: float | None,
    interval: float | None,
    gpu: int | None,
    form: str,
    details: bool,
) -> None:
    """Show who is using the GPUs, and how much memory each process has.

    \b
    Examples:
      gpuplan processes
      gpuplan processes --watch 600 --gpu 0
      gpuplan processes --watch inf --interval 5 --format csv > usage.csv
    """
    request = ProcessesRequest(
        gpu=gpu, watch_seconds=watch, interval_seconds=interval, simulated=output.demo
    )
    printer, cancel, destination = _Printer(output, form), CancelToken(), stdout_identity()
    with ExitStack() as stack:

        def each(report: ProcessesReport) -> None:
            if watch and report.samples == 1:
                stack.enter_context(stopping_between_samples(cancel))
            printer.sample(report, bool(watch))
            if stdout_identity() != destination:
                cancel.cancel()

        report = api.processes(request, each=each, cancel=cancel)
    printer.end(report, details)


def command(name: str) -> click.Command:
    return processes
