"""Makes a card of what the doctor found, and writes it."""

import datetime
import os
import platform
from pathlib import Path

import msgspec

from .. import __version__
from ..catalog.gpus import find_gpu
from ..core.errors import InputError
from ..core.files import write_atomically, write_new
from ..core.paths import typed_path
from ..core.text import clean
from ..schema.cards import (
    CARD_SCHEMA,
    DEFAULT_NAME,
    Card,
    CardFinding,
    CardGpu,
    CardHost,
    CardSoftware,
    SaveCardReport,
    SaveCardRequest,
)
from ..schema.common import Notice
from ..schema.doctor import DoctorReport
from .documents import read_json
from .naming import NAME, folder, is_local, saved_path
from .reading import schema_of
from .scanning import card_gpu


def _with_tests(gpu: CardGpu, report: DoctorReport) -> CardGpu:
    if (probe := report.probe) and probe.gpu == gpu.index:
        gpu = msgspec.structs.replace(
            gpu,
            probe_allocated_bytes=probe.allocated_bytes,
            required_bytes=probe.required_bytes,
            oom_risk=probe.oom_risk,
        )
    if (tested := report.compute_check) and tested.gpu == gpu.index:
        outcomes = {check.name: check.outcome for check in tested.checks}
        gpu = msgspec.structs.replace(gpu, compute_checks=outcomes)
    return gpu


def card_of(report: DoctorReport) -> tuple[Card, list[Notice]]:
    """It holds no process, and of a finding only its code and message."""
    if report.simulated:
        message = "These GPUs are simulated, and a card holds only what was read from a machine."
        raise InputError("simulated", message, "Start gpuplan without --demo.")
    host, driver, stack, torch = report.host, report.driver, report.stack, report.stack.torch
    scanned = [card_gpu(device) for device in report.gpus]
    taken = datetime.datetime.fromtimestamp(report.taken_at, datetime.UTC)
    card = Card(
        schema=CARD_SCHEMA,
        generated_at=taken.isoformat(timespec="seconds"),
        generated_by=f"gpuplan {__version__}",
        host=CardHost(
            os=host.system,
            os_version=host.os,
            platform=clean(platform.platform()),
            wsl=host.wsl,
            container=host.container is not None,
            cpu=host.cpu,
            ram_bytes=host.memory_total_bytes,
            python_version=stack.python_version,
        ),
        software=CardSoftware(
            driver_works=driver.failure is None,
            driver_version=driver.version,
            cuda_version=driver.cuda_version,
            cudnn_version=stack.cudnn_version,
            torch_installed=torch is not None if stack.examined else None,
            torch_version=torch.version if torch else None,
            torch_cuda_version=torch.cuda_version if torch else None,
        ),
        gpus=tuple(_with_tests(gpu, report) for gpu, _ in scanned),
        findings=tuple(
            CardFinding(code=f.code, severity=f.severity, gpu=f.gpu, message=clean(f.message))
            for f in report.findings
        ),
    )
    return card, [notice for _, notices in scanned for notice in notices]


def _check_name(name: str) -> None:
    if not NAME.fullmatch(name):
        raise InputError(
            "bad-name",
            f"'{name[:80]}' cannot name a card: use up to 64 letters, digits, - and _.",
            "To write a file, use --output.",
        )
    try:
        taken = "this machine" if is_local(name) else f"the catalogue's {find_gpu(name).name}"
    except InputError:
        return
    raise InputError("bad-name", f"To --gpu, '{name}' means {taken}.", f"Try my-{name}.")


def _is_ours(path: Path) -> bool:
    try:
        return path.is_file() and schema_of(read_json(path)) == CARD_SCHEMA
    except InputError:
        return False


def destination(request: SaveCardRequest) -> Path:
    """Raises `InputError` for a bad name, or for a file that may not be replaced."""
    if request.output is None:
        _check_name(name := DEFAULT_NAME if request.name is None else request.name)
        path = saved_path(name)
    elif request.name is None:
        path = Path(typed_path(request.output, new=True)).absolute()
    else:
        raise InputError("bad-setting", "A name and --output each say where to save.", "Give one.")
    if os.path.exists(path) and not ((ours := _is_ours(path)) and request.force):
        hint = "or add --force to replace it" if ours else "as only a gpuplan card is ever replaced"
        message = f"{path} exists, and was left as it is."
        raise InputError("file-exists", message, f"Choose another name, {hint}.")
    return path


def _notices(card: Card) -> list[Notice]:
    found = [
        Notice(
            code="gpu-unread",
            severity="warning",
            message=f"GPU {gpu.index} is saved as {gpu.state}, and cannot be a target.",
        )
        for gpu in card.gpus
        if gpu.state != "ok"
    ]
    if not card.gpus:
        message = "This machine shows no GPU, so the card is no target. `gpuplan doctor` says why."
        found.append(Notice(code="no-gpu", severity="warning", message=message))
    elif not any(gpu.bandwidth for gpu in card.gpus):
        message = "No bandwidth is measured yet. To include it, run `gpuplan transfer` first."
        found.append(Notice(code="not-measured", severity="note", message=message))
    return found


def saved(report: DoctorReport, request: SaveCardRequest) -> SaveCardReport:
    card, notices = card_of(report)
    path = destination(request)
    data, replaced = msgspec.json.format(msgspec.json.encode(card)) + b"\n", os.path.exists(path)
    try:
        if request.output is None:
            folder().mkdir(parents=True, exist_ok=True)
        if replaced:
            mode = path.stat().st_mode
            write_atomically(path.resolve(), data)
            path.chmod(mode)
        else:
            write_new(path, data)
    except OSError as error:
        message = f"{path} could not be written: {error.strerror}."
        raise InputError("unwritable", message, "Choose another place with --output.") from error
    return SaveCardReport(
        path=clean(str(path)),
        target=clean(str(path)) if request.output else (request.name or DEFAULT_NAME).lower(),
        replaced=replaced,
        card=card,
        notices=(*notices, *_notices(card)),
    )
