"""The `plan` command."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import click

from .. import api
from ..dry_run.checking import names_script
from ..plan import tables
from ..schema.amounts import parse_count, parse_duration, parse_usd
from ..schema.common import Verbatim
from ..schema.dry_run import DEFAULT_TIMEOUT_SECONDS
from ..schema.plan import LAUNCHERS, PICKS
from . import estimate
from .output import Output, format_options
from .paths import PATH
from .running_code import LOADER_BATCHES, WithScriptArguments, running_code
from .sections import Sectioned

_HELP = """Find the cheapest and the fastest machine for a job.

MODEL and the job's flags are those of `estimate`. A script in place of MODEL is dry-run with ARGS,
which runs your code.
"""
_EXAMPLES = (
    "plan example:llama-3.1-8b --qlora --amp bf16 --seq-len 2K --tokens 50M",
    "plan example:gpt2 --training --steps 50K --gpus 1 --launch skypilot",
    "plan train.py --steps 50K -- --batch-size 64",
)
_SECTIONS = {
    "The job's size (one of these; default: 1,000 steps)": "--steps --tokens --samples",
    "Which machines": "--gpu --gpus --strategy --daily-budget --deadline --min-batch-size "
    "--provider --region --spot --prices",
    "Launch files and tables": "--launch --pick --script --export",
    **estimate.JOB_SECTIONS,
    "Slower, and more thorough": "--advice --sweep",
    "Gates": "--budget --ci",
    **estimate.TRACE_SECTION,
}
_INSTEAD = estimate.INSTEAD | {
    "--epochs --num-train-epochs": "Count all epochs in --tokens or --samples: three of 50M "
    "tokens are --tokens 150M.",
    "--max-cost --cost --max-price": "The best value is the least that the job can cost. "
    "--daily-budget USD limits the price of 24 hours.",
}
# Flags of `estimate` that mean something else across machines.
_ACROSS = {
    "gpu": "Consider only this card.",
    "gpus": "Use this many: 1 for a single-GPU script. Default: all that a machine has.",
    "strategy": "How GPUs share the job. Default: ddp where it fits, else fsdp or layers.",
    "sweep": "Trace for each card's largest batch, or length. Slower, and exact.",
    "advice": "Trace every single change on every machine that needs one.",
    "budget": "Keep to offers on which GPU memory stays within SIZE.",
    "ci": "Exit 1 unless an offer fits.",
    "details": "Print every option, with its id.",
}


class _Plan(WithScriptArguments, Sectioned):
    pass


def _options() -> list[click.Parameter]:
    def option(names: str, metavar: str, help: str, **settings: Any) -> click.Option:
        return click.Option(names.split(), metavar=metavar, help=help, **settings)

    def amount(names: str, metavar: str, read: Callable[[str], float], help: str) -> click.Option:
        return option(names, metavar, help, type=read)

    return [
        amount("--steps", "N", parse_count, "The job is N steps as asked, such as 20K."),
        amount("--tokens", "N", parse_count, "The job is N tokens, such as 1.5B."),
        amount("--samples", "N", parse_count, "The job is N samples, over all epochs."),
        amount("--daily-budget daily_budget_usd", "USD", parse_usd, "At most this for 24 hours."),
        amount("--min-batch-size", "N", parse_count, "A batch of N must fit as well."),
        amount("--deadline deadline_seconds", "TIME", parse_duration, "Done within 90m, 8h or 2d."),
        option("--provider providers", "NAME", "Only these providers. Repeatable.", multiple=True),
        option("--region regions", "NAME", "Only regions like this. Repeatable.", multiple=True),
        click.Option(["--spot"], is_flag=True, help="Price at spot, where a spot price is known."),
        option(
            "--prices price_files",
            "FILE",
            "Add your own prices and GPUs.",
            type=PATH,
            multiple=True,
        ),
        option("--launch", "|".join(LAUNCHERS), "Print one option for that launcher."),
        option(
            "--pick",
            "|".join((*PICKS, "ID")),
            "Default: best-value, the least for the whole job. cheapest is by the hour.",
        ),
        option("--script", "'FILE ARGS'", "What the launcher runs, such as 'train.py --lr 1e-4'."),
        option("--loader-batches", "N", f"For a script. {LOADER_BATCHES}", type=int),
        click.Option(
            ["--export"],
            type=click.Choice(["csv", "markdown", "md"], case_sensitive=False),
            metavar="csv|markdown",
            help="Print the table in that form.",
        ),
    ]


def _run(output: Output, /, *, details: bool, export: str | None, **given: Any) -> int:
    given["all_gpus"] = given["gpus"] is None
    if is_script := names_script(given["model"]):
        if given["timeout_seconds"] is None:
            given["timeout_seconds"] = DEFAULT_TIMEOUT_SECONDS
    elif given["script_args"]:
        raise click.UsageError(f"Got unexpected extra argument ({given['script_args'][0]})")
    else:
        given["script_args"] = None
    own = {name: given.pop(name) for name in api.PlanRequest.__struct_fields__ if name != "job"}
    if export and own["launch"]:
        raise click.UsageError("Choose one of --launch and --export.")
    request = api.PlanRequest(job=estimate.request_from("estimate", given), **own)
    with running_code(request.job.model) if is_script else nullcontext():
        report = api.plan(request, progress=output.progress)
    rows = (*report.options, *report.with_one_change, *(report.rejected if details else ()))
    table = export and (tables.as_csv if export == "csv" else tables.as_markdown)(rows, report)
    if output.front_end and (table or request.launch):
        output.answer(Verbatim(text=table or report.launch or "", notices=report.notices))
    else:
        output.answer(report, details=details, **({"export": table} if table else {}))
    return 0 if all(gate.passed for gate in report.gates) else 1


def command(name: str) -> click.Command:
    model, *shared = estimate.options()
    for option in shared:
        if isinstance(option, click.Option):
            option.help = _ACROSS.get(option.name or "", option.help)
            option.hidden |= option.name == "versus_full"
    params = [model, click.Argument(["script_args"], nargs=-1, metavar="[-- ARGS]")]
    params += [*_options(), *shared]
    built = _Plan(
        name,
        params=params,
        callback=click.pass_obj(_run),
        help=_HELP,
        sections=_SECTIONS,
        examples=_EXAMPLES,
        instead=_INSTEAD,
    )
    return format_options(built)
