"""The `doctor` command, which is also called `info`."""

import copy

import click
from msgspec.structs import replace

from ..api import diagnosing
from ..core.units import MIB, parse_size
from ..schema.common import Notice
from ..schema.doctor import DoctorRequest
from .gpu_index import INDEX_FROM_ZERO
from .output import Output, format_options
from .paths import NEW_PATH, PATH


def _examine_and_save(
    output: Output, request: DoctorRequest, file: str, *, force: bool, details: bool
) -> None:
    from ..api.cards import save_findings  # a plain visit starts quicker without them
    from ..cards.saving import destination
    from ..schema.cards import SaveCardRequest

    wanted = SaveCardRequest(output=file, force=force)
    destination(wanted)  # refused before any test is run
    report = diagnosing.doctor(request, progress=output.progress)
    saved = save_findings(report, wanted)
    message = f"{'Replaced the card at' if saved.replaced else 'Saved the card as'} {saved.path}."
    said = Notice(code="card-saved", severity="note", message=message)
    notices = tuple(dict.fromkeys((*report.notices, *saved.notices, said)))
    output.answer(replace(report, notices=notices), details=details, saved_to=saved.path)


@click.command("doctor")
@click.option(
    "--python",
    type=PATH,
    metavar="PATH",
    help="The interpreter, environment or ComfyUI folder whose torch to examine. Default: the "
    "active environment.",
)
@click.option("--gpu", type=INDEX_FROM_ZERO, metavar="INDEX", help="Only this GPU.")
@click.option("--probe", is_flag=True, help="Allocate and free up to 1 GiB of the free memory.")
@click.option("--required", metavar="SIZE", help="Probe for this size, and give its OOM risk.")
@click.option("--estimate-mb", type=click.IntRange(1), hidden=True)
@click.option("--compute-check", is_flag=True, help="Check the GPU's arithmetic against the CPU's.")
@click.option(
    "--save", type=NEW_PATH, metavar="FILE", help="Write this machine's card to a new file."
)
@click.option("--force", is_flag=True, help="Let --save replace an earlier card.")
@click.option("--details", is_flag=True, help="Print every reading, and the evidence for notes.")
@format_options
@click.pass_obj
def doctor(
    output: Output,
    python: str | None,
    gpu: int | None,
    probe: bool,
    required: str | None,
    estimate_mb: int | None,
    compute_check: bool,
    save: str | None,
    force: bool,
    details: bool,
) -> None:
    """Describe this machine's GPUs and software, and say what is wrong.

    It exits with 0 whatever it finds. Only --probe, --required and --compute-check use a GPU.

    \b
    Examples:
      gpuplan doctor
      gpuplan doctor --python ~/ComfyUI --json
      gpuplan doctor --gpu 1 --required 20GB --compute-check
    """
    if required is not None and estimate_mb:
        raise click.UsageError("--required and --estimate-mb are the same setting: give one.")
    if force and save is None:
        raise click.UsageError("--force goes with --save.")
    size = parse_size(required) if required is not None else estimate_mb and estimate_mb * MIB
    request = DoctorRequest(
        python=python,
        gpu=gpu,
        probe=probe or size is not None,
        required_bytes=size,
        compute_check=compute_check,
        simulated=output.demo,
    )
    if save is None:
        output.answer(diagnosing.doctor(request, progress=output.progress), details=details)
    else:
        _examine_and_save(output, request, save, force=force, details=details)


def command(name: str) -> click.Command:
    if name == "doctor":
        return doctor
    alias = copy.copy(doctor)
    alias.name, alias.short_help = name, "The same as doctor."
    return alias
