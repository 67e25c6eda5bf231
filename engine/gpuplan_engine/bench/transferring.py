"""One transfer test: the copies in the CUDA process, the link read here meanwhile, and storing."""

from collections.abc import Callable, Iterable

import msgspec

from ..core import clock
from ..core.cancel import CancelToken
from ..core.errors import GpuplanError, MissingError
from ..core.text import clean
from ..core.units import format_size
from ..devices.backend import Backend, backend
from ..schema.bench import Measurement, Point, TransferProgress, TransferReport, TransferRequest
from ..schema.common import Notice, OnProgress
from ..schema.devices import Device
from ..store import transfers
from . import choosing, judging, simulated
from .judging import Kind
from .opening import OUT_OF_MEMORY, obstacle, opened
from .process import CudaFailure, Message

# The most that one sample's copies may take. Sixteen of 256 MiB take 0.17 s on Gen4 x16.
SAMPLE_SECONDS, QUICK_SAMPLE_SECONDS = 0.2, 0.02
_BUSY_PERCENT = 20
_DIRECTIONS = {"h2d": "to the GPU", "d2h": "from the GPU", "d2d": "within the GPU"}


class Corrupted(GpuplanError):
    """The hardware failed the test, which a script must not take for a machine without a GPU."""

    exit_code = 1


def _note(code: str, message: str) -> Notice:
    return Notice(code=code, severity="note", message=clean(message))


def _warning(code: str, message: str) -> Notice:
    return Notice(code=code, severity="warning", message=clean(message))


def _words(kind: Kind, size: int) -> str:
    return f"{format_size(size)} {_DIRECTIONS[kind[0]]}" + (f", {kind[1]}" if kind[1] else "")


def _full(device: Device) -> MissingError:
    message = f"GPU {device.index}, or the machine's RAM, has too little free for the test."
    return MissingError("gpu-full", message, "`gpuplan processes` shows who holds its memory.")


class _Test:
    """Gathers what the CUDA process says. `blank` has everything but the figures."""

    def __init__(self, device: Device, blank: Measurement, source: Backend) -> None:
        self._device, self._blank, self._source = device, blank, source
        self._points: dict[Kind, list[Point]] = {}
        self._loaded: list[Device] = []

    def follow(
        self,
        messages: Iterable[Message],
        link_read: Callable[[], None],
        progress: OnProgress,
        cancel: CancelToken,
    ) -> None:
        total = 0
        for message in messages:
            stage = "Reading the link under load"
            if message["kind"] == "planned":
                total = message["points"]
            elif message["kind"] == "loaded":
                self._read_link(cancel)
                link_read()
            else:
                stage = f"Measured {self._add(message)}"
            so_far = TransferReport(
                **msgspec.structs.asdict(self._figures()[0]),
                gpu=self._device.index,
                simulated=self._source.simulated,
            )
            done = sum(map(len, self._points.values()))
            progress(TransferProgress(stage=stage, done=done, total=total, so_far=so_far))

    def _read_link(self, cancel: CancelToken) -> None:
        index = self._device.index
        for now in choosing.look(self._source, index, cancel).gpus[index : index + 1]:
            if now.state == "ok":  # else its readings are old, and may be of an idle link
                self._loaded.append(now)
            elif now.state == "lost" and (lost := obstacle(now)):
                raise lost

    def _add(self, message: Message) -> str:
        kind, size = (message["direction"], message["host_memory"]), message["size_bytes"]
        if message["seconds"] is None:
            raise Corrupted(
                "transfer-corrupt",
                f"On GPU {self._device.index}, a copy of {_words(kind, size)} arrived changed. "
                "Nothing was stored.",
                "Do not trust this GPU's results. Undo any overclock, reseat the card and its "
                "riser, and test the machine's RAM.",
            )
        if min(message["seconds"]) <= 0:
            said = f"The driver timed a copy of {_words(kind, size)} at no time at all."
            raise MissingError("cuda-failed", said, "Run the test again.")
        self._points.setdefault(kind, []).append(judging.point(size, message["seconds"]))
        return _words(kind, size)

    def _figures(self) -> tuple[Measurement, list[Notice]]:
        link, notices = None, list[Notice]()
        if not self._blank.unified_memory:
            link, notices = judging.link_of(self._device, self._loaded, self._points)
        copies = judging.copies_of(self._points, link)
        return msgspec.structs.replace(self._blank, copies=copies, link=link), notices

    def result(self) -> Measurement:
        found, about_link = self._figures()
        notices = (
            *(notice for _, notice in judging.faults(found)),
            *_conditions(found, self._device),
            *about_link,
            *found.notices,
        )
        return msgspec.structs.replace(found, notices=notices)


def _conditions(found: Measurement, before: Device) -> Iterable[Notice]:
    """What the figures should be read with."""
    largest, pinned = found.copies[-1].size_bytes, found.copy_of("h2d", "pinned")
    if pinned is None:
        yield _warning("no-pinned-memory", "The system would pin no memory, so none was timed.")
    elif pinned.size_bytes < largest:
        most = format_size(pinned.size_bytes)
        yield _warning("little-pinned-memory", f"The system would pin only {most} at once.")
    if largest < (wanted := (choosing.QUICK_SIZES if found.quick else choosing.SIZES)[-1]):
        yield _warning(
            "small-buffers",
            f"Memory is short, so the largest copy was {format_size(largest)} and not "
            f"{format_size(wanted)}. Small copies run slower.",
        )
    if (busy := before.utilization_percent or 0) >= _BUSY_PERCENT:
        yield _note("gpu-in-use", f"The GPU was {busy}% busy, which can lower these figures.")
    if found.unified_memory:
        yield _note(
            "unified-memory",
            "The GPU shares the machine's RAM: no copy crosses PCIe, and offloading frees nothing.",
        )
    link = found.link
    if link and link.generation_max and (link.generation_card or 0) > link.generation_max:
        yield _note(
            "link-slot",
            f"The card supports Gen{link.generation_card}, and its slot Gen{link.generation_max}.",
        )


def _stored(report: TransferReport) -> TransferReport:
    path, notices = None, tuple[Notice, ...]()
    if not report.uuid:
        why = "the driver gives this GPU no UUID"
    elif min(copy.size_bytes for copy in report.copies) < judging.TELLING_BYTES:
        why = f"copies under {format_size(judging.TELLING_BYTES)} would overprice offloading"
    else:
        try:
            path, notices = transfers.save(report)
        except OSError as error:
            why = f"{transfers.path(report.uuid)} cannot be written ({error.strerror})"
    if path is None:
        notices = (_warning("transfer-not-saved", f"The result was not stored: {why}."),)
    return msgspec.structs.replace(
        report, saved_to=clean(str(path)) if path else None, notices=(*report.notices, *notices)
    )


def run(
    request: TransferRequest,
    progress: OnProgress,
    cancel: CancelToken,
    source: Backend | None = None,
) -> TransferReport:
    source = source or backend(request.simulated)
    progress(TransferProgress(stage="Starting CUDA"))
    snapshot = choosing.look(source, request.gpu, cancel)
    devices = choosing.candidates(snapshot, request.gpu)

    def blank(device: Device, *notices: Notice, unified: bool, instance: int | None) -> Measurement:
        return Measurement(
            name=device.name,
            uuid=device.uuid,
            measured_at=clock.now(),
            copies=(),
            instance=instance,
            unified_memory=unified,
            driver_version=snapshot.driver.version,
            quick=request.quick,
            notices=notices,
        )

    if source.simulated:
        device = devices[0]
        said = _note("simulated", "These figures are simulated, and are not stored.")
        test = _Test(device, blank(device, said, unified=False, instance=None), source)
        every = choosing.QUICK_SIZES if request.quick else choosing.SIZES
        test.follow(simulated.messages(device, every, cancel), lambda: None, progress, cancel)
        return judging.report_of(test.result(), device.index, simulated=True)

    with opened(devices, cancel) as gpu:
        device, instance = gpu.device, gpu.instance.index if gpu.instance else None
        sizes = choosing.sizes_for(gpu.free_bytes, quick=request.quick, unified=gpu.unified)
        if not sizes:
            raise _full(device)
        start = blank(device, *gpu.notices, unified=gpu.unified, instance=instance)
        test = _Test(device, start, source)
        seconds = QUICK_SAMPLE_SECONDS if request.quick else SAMPLE_SECONDS
        gpu.process.send(job="transfer", sizes=sizes, sample_seconds=seconds)
        try:
            test.follow(gpu.process.messages(), gpu.process.send, progress, cancel)
        except CudaFailure as failure:
            raise (_full(device) if failure.result == OUT_OF_MEMORY else failure) from None
    cancel.check()
    report = judging.report_of(test.result(), device.index)
    if request.save:
        report = _stored(report)
    if device is not devices[0]:
        said = _note(
            "gpu-chosen", f"GPU {device.index} is the first that works and that CUDA can see."
        )
        report = msgspec.structs.replace(report, notices=(*report.notices, said))
    return report
