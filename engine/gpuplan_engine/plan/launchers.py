"""One option of a plan as a SkyPilot task, a Slurm batch script or a torchrun line."""

import json
import math
import re
import shlex
import textwrap
from collections.abc import Iterable, Iterator

import msgspec

from ..core.errors import InputError
from ..core.units import GIB, format_duration, format_size, format_usd
from ..estimate.placement.rules import samples_per_step
from ..schema.estimate import EstimateRequest
from ..schema.plan import LAUNCHERS, PlanOption, PlanReport
from . import skypilot
from .handover import at_spot, cards, model_name, place, printable

PLACEHOLDER = "YOUR_SCRIPT.py"
START_UP_MINUTES = 15
CPUS_PER_GPU = 4
_COMMENT_WIDTH = 74  # as much as the app shows in 80 columns
_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
_PYTHON = re.compile(r"(.*/)?python[0-9.]*")
_NOT_PYTHON = re.compile(r"(.*/)?(torchrun|accelerate|deepspeed|srun|uv|bash|sh)|.*\.sh|\w+=.*")
_SHELL_SYNTAX = re.compile(r"[$`]|^~|^[0-9]?[<>|&;]")
_DIVIDED = {"layers": 'device_map="auto"'}
_UNDER_TORCHRUN = "The dry run was of plain `python`. With RANK set, the script may need more."
_SCRIPT_HINT = 'Give a Python file or module and its arguments: --script "train.py --lr 1e-4".'


def launcher(kind: str, report: PlanReport, option: PlanOption, script: str | None) -> str:
    """The text of a file, ending in a newline.

    Raises InputError for an unknown `kind`, an option that does not fit or that SkyPilot cannot
    rent, and a `script` that torchrun could not run.
    """
    if kind not in LAUNCHERS:
        raise InputError(
            "bad-setting",
            f"'{kind[:40]}' is not a launcher.",
            f"Choose from {', '.join(LAUNCHERS)}.",
        )
    words = _checked([*report.script.words]) if report.script else script_words(script)
    if option.verdict == "no":
        raise InputError(
            "does-not-fit",
            f"The job does not fit on {cards(option)[:80]}. {option.reason or ''}".strip(),
            "Choose an option that fits with --pick, or one that fits with one change.",
        )
    job = msgspec.structs.replace(report.request.job, **option.settings)
    write = {"skypilot": _skypilot, "slurm": _slurm, "torchrun": _torchrun}[kind]
    return "\n".join(write(report, option, job, words)) + "\n"


def _checked(words: list[str], what: str = "The script's command") -> list[str]:
    if odd := next((word for word in words if not word.isprintable()), None):
        raise InputError(
            "bad-script",
            f"{what} has a line break or an invisible character in '{printable(odd[:60])}'.",
            "Take it out, or have the script read that text from a file.",
        )
    return words


def script_words(script: str | None) -> list[str]:
    """What torchrun is to run: a file, or `-m` and a module, and then its arguments."""
    if script is None:
        return [PLACEHOLDER]
    try:
        words = shlex.split(script)
    except ValueError:
        raise InputError(
            "bad-script", "--script has an open quote, or ends in a backslash.", _SCRIPT_HINT
        ) from None
    words = _checked(words, "--script")
    if words and _PYTHON.fullmatch(words[0]):
        words = words[2:] if words[1:2] == ["-u"] else words[1:]  # torchrun passes -u itself
    target = next(iter(words[1:] if words[:1] == ["-m"] else words), "")
    if not target:
        raise InputError("bad-script", "--script names no file or module.", _SCRIPT_HINT)
    if target.startswith("-") or (words[0] != "-m" and _NOT_PYTHON.fullmatch(target)):
        raise InputError(
            "bad-script",
            f"--script starts with '{target[:60]}', which torchrun cannot run as a Python file.",
            _SCRIPT_HINT,
        )
    return words


def _run_line(option: PlanOption, words: list[str]) -> str:
    processes = 1 if option.strategy == "layers" else option.gpus
    ours = ["torchrun", "--standalone", f"--nproc-per-node={processes}"]
    if words[0] == "-m":
        ours, words = [*ours, "-m"], words[1:]
    # Without `--`, torchrun refuses a flag of the script's that begins two of its own, like --log.
    if any(word.startswith("-") for word in words):
        ours.append("--")
    return shlex.join([*ours, *words])


def _started(report: PlanReport, option: PlanOption, words: list[str]) -> str:
    """As the dry run had it: torchrun's variables send many scripts down another path."""
    plain = report.script and not report.script.distributed
    return shlex.join(["python", *words]) if plain else _run_line(option, words)


def _shell_line(job: EstimateRequest, line: str) -> str:
    return f"{'='.join(_ALLOCATOR)} {line}" if job.expandable_segments else line


def _comments(paragraphs: Iterable[str]) -> Iterator[str]:
    for paragraph in paragraphs:
        yield from textwrap.wrap(
            printable(paragraph),
            _COMMENT_WIDTH,
            initial_indent="# ",
            subsequent_indent="#   ",
            break_long_words=False,
            break_on_hyphens=False,
        )


def _code(line: str) -> str:
    return f"#     {printable(line)}".rstrip()


def _header(
    report: PlanReport,
    option: PlanOption,
    job: EstimateRequest,
    words: list[str],
    warnings: Iterable[str] = (),
) -> Iterator[str]:
    where = f" ({place(option)})" if place(option) else ""
    yield from _comments([f"Planned by gpuplan: {model_name(report)} on {cards(option)}{where}."])
    yield from _comments(f"WARNING: {text}" for text in (*_risks(report, option, words), *warnings))
    yield from _comments(_figures(report, option))
    if not report.script:
        settings = ", ".join(_settings(option, job))
        yield from _comments([f"The script itself must use: {settings}."])
    if change := option.change:
        yield from _comments([f"It fits only with this change: {change.title}. {change.cost}"])
        yield from map(_code, change.code.split("\n"))
    if option.command:
        yield "# Every setting, and the memory in detail:"
        yield _code(option.command)
    if words == [PLACEHOLDER]:
        yield f"# Put your script in place of {PLACEHOLDER}, or plan with --script."


def _risks(report: PlanReport, option: PlanOption, words: list[str]) -> Iterator[str]:
    asked = -(-report.size.samples // samples_per_step(report.request.job))
    if report.size.given and option.job_steps != asked:
        yield (
            f"Run {option.job_steps:,} steps here, and not {asked:,}: the time and the cost are "
            f"for the same {report.size.samples:,} samples, in steps of another size."
        )
    if option.host_ram_bytes:
        yield f"Make sure of {format_size(option.host_ram_bytes)} of host RAM, for offloading."
    by_ram_alone = option.host_ram_bytes and (option.total_high_bytes or 0) <= option.usable_bytes
    if option.verdict == "tight" and not by_ram_alone:
        yield (
            f"The fit is tight, and the job may run out of memory: it may need "
            f"{format_size(option.total_high_bytes)} of {format_size(option.usable_bytes)}."
        )
    if option.kind == "unpriced" and option.gpus > 8:
        yield f"This takes all {option.gpus} GPUs to be in one machine. Few have more than 8."
    if report.script:
        yield from (n.message for n in report.notices if n.severity == "warning")
        if re.match(r"/|\.\./|\w:", words[0]):
            yield f"{words[0]} lies outside the working folder: see that the machine has it."
    if word := next(filter(_SHELL_SYNTAX.search, words), None):
        yield f"The script's words are quoted, so the shell passes {word} on as plain text."


def _figures(report: PlanReport, option: PlanOption) -> Iterator[str]:
    if option.usd_per_hour is not None:
        market = "spot" if at_spot(report, option) else "on demand"
        dated = f"as of {option.price_date}" if option.price_date else "undated"
        unused = f" That pays for all {option.instance_gpus:g} GPUs."
        yield (
            f"Price: {format_usd(option.usd_per_hour)} an hour, {market}, {dated}."
            + unused * (option.instance_gpus > option.gpus)
        )
    if at_spot(report, option):
        yield "A spot machine can be taken back: save checkpoints off it, and resume from them."
    if option.total_bytes is not None:
        used, usable = format_size(option.total_bytes), format_size(option.usable_bytes)
        yield f"Estimated memory: {used} of {usable} on each GPU."
    if report.size.given and option.job_seconds is not None:
        low, high = map(format_duration, (option.job_low_seconds, option.job_high_seconds))
        cost = "" if option.job_usd is None else f", {format_usd(option.job_usd)}"
        yield (
            f"Estimated job: {option.job_steps:,} steps, {format_duration(option.job_seconds)} "
            f"({low} to {high}){cost}."
        )
    elif option.step_seconds is not None:
        yield f"Estimated step: {format_duration(option.step_seconds)}."
    yield from (f"Note: {note}" for note in option.notes)


def _settings(option: PlanOption, job: EstimateRequest) -> list[str]:
    strategy = option.strategy or job.strategy
    copies = strategy == "ddp" and not job.training
    targets = ", ".join(job.target_modules) or "PEFT's default layers"
    settings = (
        not job.training and "inference without gradients",
        f"batch {job.batch_size:,}" + " on each GPU" * (strategy != "layers"),
        job.seq_len and f"length {job.seq_len:,}",
        job.new_tokens and f"{job.new_tokens:,} new tokens",
        job.grad_accum > 1 and f"{job.grad_accum:,} batches to a step",
        "a copy of the model on each GPU"
        if copies
        else strategy and _DIVIDED.get(strategy, f"strategy {strategy}"),
        job.dtype and f"{job.dtype} weights",
        job.amp and f"{job.amp} autocast",
        job.quant and f"{job.quant} quantization",
        job.lora_rank and f"LoRA of rank {job.lora_rank} on {targets}",
        job.attention != "sdpa" and f"{job.attention} attention",
        job.training and job.optimizer != "none" and f"optimizer {job.optimizer}",
        job.checkpointing and "gradient checkpointing",
        job.chunked_loss and "a chunked loss",
        job.offload and f"{job.offload} on the CPU",
    )
    return [setting for setting in settings if isinstance(setting, str) and setting]


def _job_name(report: PlanReport) -> str:
    words = re.findall(r"[a-z0-9]+", model_name(report).lower().rpartition("/")[2])
    return "-".join(["gpuplan", *words])[:40].rstrip("-")


def _torchrun(
    report: PlanReport, option: PlanOption, job: EstimateRequest, words: list[str]
) -> Iterator[str]:
    changes_path = bool(report.script and not report.script.distributed)
    yield from _header(report, option, job, words, [_UNDER_TORCHRUN] * changes_path)
    yield _shell_line(job, _run_line(option, words))


def _slurm(
    report: PlanReport, option: PlanOption, job: EstimateRequest, words: list[str]
) -> Iterator[str]:
    yield "#!/bin/bash"
    yield f"#SBATCH --job-name={_job_name(report)}"
    yield "#SBATCH --nodes=1"
    yield "#SBATCH --ntasks=1"
    yield f"#SBATCH --gres=gpu:{option.gpus}"
    yield f"#SBATCH --cpus-per-task={CPUS_PER_GPU * option.gpus}"
    if option.host_ram_bytes:  # and a quarter more, for all else
        yield f"#SBATCH --mem={math.ceil(1.25 * option.host_ram_bytes / GIB)}G"
    if report.size.given and option.job_high_seconds is not None:
        hours, minutes = divmod(math.ceil(option.job_high_seconds / 60) + START_UP_MINUTES, 60)
        yield f"#SBATCH --time={hours // 24}-{hours % 24:02}:{minutes:02}:00"
        time = f"--time is the top of the job's range, and {START_UP_MINUTES} minutes to start."
    elif report.size.given:
        time = "Set --time yourself: the plan has no time for this card."
    else:
        time = "Set --time yourself, or plan with --steps, --tokens or --samples."
    any_card = (
        f"As it stands this takes any GPU. Each site has its own name for the {option.gpu}: find "
        f"it with `sinfo -o '%P %G'`, and write --gres=gpu:NAME:{option.gpus}."
    )
    yield ""
    yield from _header(report, option, job, words, [any_card])
    yield from _comments(
        [time, "The CPU count is a guess. Add your site's --partition, --account and --mem."]
    )
    yield ""
    yield _shell_line(job, _started(report, option, words))


def _skypilot(
    report: PlanReport, option: PlanOption, job: EstimateRequest, words: list[str]
) -> Iterator[str]:
    found = skypilot.resources(report, option)
    values = {
        "infra": found.cloud and "/".join([found.cloud, *found.location]),
        "instance_type": found.instance_type,
        "accelerators": found.accelerator and f"{found.accelerator}:{option.instance_gpus:g}",
    }
    yield from _header(report, option, job, words, found.warnings)
    yield from _comments(found.notes)
    yield from ("", f"name: {_job_name(report)}", "num_nodes: 1", "", "resources:")
    for key, value in values.items():
        if value:  # a JSON string of printable characters is a YAML string
            yield f"  {key}: {json.dumps(value, ensure_ascii=False)}"
    yield f"  use_spot: {json.dumps(found.spot)}"
    if job.expandable_segments:
        yield from ("", "envs:", f'  {_ALLOCATOR[0]}: "{_ALLOCATOR[1]}"')
    yield from ("", "# This folder is uploaded. Have `setup` install all that the script needs.")
    yield from ("workdir: .", "setup: |")
    yield "  if [ -f requirements.txt ]; then pip install -r requirements.txt; fi"
    yield "  command -v torchrun || pip install torch"
    yield from ("", "run: |", f"  {_started(report, option, words)}")
