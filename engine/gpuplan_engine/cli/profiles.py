"""The `profile` command."""

import click
from click.core import ParameterSource
from msgspec.structs import replace

from ..api import profiling as api
from ..core.cancel import CancelToken
from ..core.text import clean
from ..schema.common import Notice, Progress
from ..schema.profiles import DEFAULT_URL, ProfileReport, ProfileRequest
from .output import Output, format_options
from .paths import PATH
from .watching import stdout_identity, stopping_between_samples

WAIT_SECONDS = 3600.0


def _explained(free: bool | None, profiles_dir: str | None) -> tuple[Notice, ...]:
    """vramsuite's flags that have nothing to do here."""
    notices = []
    if free is not None:
        message = (
            "--free is ignored: gpuplan only reads, and never unloads ComfyUI's models. For a "
            "cold run, unload them in ComfyUI first."
            if free
            else "--no-free changes nothing: gpuplan only reads, and never unloads models."
        )
        notices.append(
            Notice(code="ignored", severity="warning" if free else "note", message=message)
        )
    if profiles_dir is not None:
        message = (
            "--profiles-dir is ignored: profiles are kept in gpuplan's data folder, which "
            f"GPUPLAN_HOME moves. --import reads vramsuite's from {clean(profiles_dir[:200])}."
        )
        notices.append(Notice(code="ignored", severity="warning", message=message))
    return tuple(notices)


def _watch(
    output: Output, request: ProfileRequest, notices: tuple[Notice, ...], details: bool
) -> None:

    cancel, destination = CancelToken(), stdout_identity()

    def each(report: ProfileReport) -> None:
        report = replace(report, notices=(*notices, *report.notices))
        if report.state == "done" or (request.runs != 1 and not output.front_end):
            output.answer(report, details=details)
        else:
            output.progress(Progress(stage=report.summary))
        if stdout_identity() != destination:
            cancel.cancel()

    with stopping_between_samples(cancel):
        api.profile(request, each=each, cancel=cancel)


@click.command("profile")
@click.option(
    "--comfy-url",
    default=DEFAULT_URL,
    metavar="URL",
    help=f"The address that you open in the browser. Default: {DEFAULT_URL}.",
)
@click.option(
    "--runs",
    type=int,
    metavar="N",
    help="Stop after N runs that count. Default: 1, or all in --watch.",
)
@click.option(
    "--watch", type=float, metavar="SECONDS", help="Stop after this long. inf watches until Ctrl+C."
)
@click.option(
    "--wait",
    type=float,
    metavar="SECONDS",
    help="Stop when no job has run for this long. Default: 3600, or no limit in --watch.",
)
@click.option(
    "--interval", type=float, metavar="SECONDS", help="Between samples of memory. Default: 0.1."
)
@click.option(
    "--gpu",
    type=int,
    metavar="INDEX",
    help="ComfyUI's GPU, as doctor numbers them. Default: found.",
)
@click.option("--list", "listing", is_flag=True, help="Show the stored profiles.")
@click.option(
    "--import",
    "source",
    type=PATH,
    metavar="PATH",
    help="Store vramsuite's profiles, from a file or folder.",
)
@click.option("--details", is_flag=True, help="Name every run, model and file.")
@click.option("--free/--no-free", default=None, hidden=True)
@click.option("--profiles-dir", hidden=True)
@format_options
@click.pass_context
def profile(
    ctx: click.Context,
    comfy_url: str,
    runs: int | None,
    watch: float | None,
    wait: float | None,
    interval: float | None,
    gpu: int | None,
    listing: bool,
    source: str | None,
    details: bool,
    free: bool | None,
    profiles_dir: str | None,
) -> None:
    """Record the peak VRAM and run time of the jobs that you run in ComfyUI.

    It only reads from the server. `estimate --workflow` then uses the runs of the same
    configuration on the same model of GPU. With --json, more than one run is a document a line.

    \b
    Examples:
      gpuplan profile
      gpuplan profile --watch inf --comfy-url 127.0.0.1:8000
      gpuplan profile --list
      gpuplan profile --import profiles
    """
    output: Output = ctx.obj
    notices = _explained(free, profiles_dir)
    if not listing and source is None:
        request = ProfileRequest(
            comfy_url=comfy_url,
            runs=1 if runs is None and watch is None else runs,
            watch_seconds=watch,
            wait_seconds=WAIT_SECONDS if wait is None and watch is None else wait,
            interval_seconds=interval,
            gpu=gpu,
        )
        _watch(output, request, notices, details)
        return
    if listing and source is not None:
        ctx.fail("Give --list or --import, not both.")
    for name in ("comfy_url", "runs", "watch", "wait", "interval", "gpu"):
        if ctx.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            ctx.fail(f"--{name.replace('_', '-')} is for a watch, not for --list or --import.")
    report = api.list_profiles() if source is None else api.import_profiles(source)
    output.answer(replace(report, notices=(*notices, *report.notices)), details=details)


def command(name: str) -> click.Command:
    return profile
