import json
from pathlib import Path

import pytest

from gpuplan_engine.bench import judging, process, transferring
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled, GpuplanError
from gpuplan_engine.core.units import GIB, MIB
from gpuplan_engine.schema.bench import TransferRequest
from gpuplan_engine.schema.devices import Device
from gpuplan_engine.store import transfers
from gpuplan_engine.store.paths import data_folder
from support import codes, run, run_json

SMALL = "cuda_context_mib = 16909"  # leaves 40 MiB, and so buffers of 8 MiB


def measure(machine, scenario="", progress=lambda _: None, cancel=None, **request):
    machine.rig.append(f"{SMALL}\n{scenario}")
    asked = TransferRequest(quick=True, **request)
    return transferring.run(asked, progress, cancel or CancelToken(), machine)


def test_the_command_measures_and_stores(on_rig):
    on_rig("desktop", "pcie_gen = 4")
    status, answer = run_json("transfer", "--quick")
    assert (status, answer["schema"], answer["notices"]) == (0, "gpuplan.transfer/1", [])
    result = answer["result"]
    copies = {(copy["direction"], copy["host_memory"]): copy for copy in result["copies"]}
    assert len(copies) == len(result["copies"]) == 5
    assert {copy["size_bytes"] for copy in copies.values()} == {64 * MIB}
    rate = 64 * MIB / (10e-6 + 64 * MIB / 25e9)  # the rig's model of a copy
    for direction in ("h2d", "d2h"):
        assert copies[direction, "pinned"]["bytes_per_second"] == pytest.approx(rate, rel=1e-4)
        assert copies[direction, "pinned"]["link_share"] == pytest.approx(0.79, abs=0.005)
        assert copies[direction, "pageable"]["timed_by"] == "clock"
    assert copies["d2d", None]["link_share"] is None
    assert result["link_verdict"] == "healthy"
    assert result["offloading"][2]["pinned_seconds"] == pytest.approx(16e9 / rate, rel=1e-4)
    stored, _ = transfers.latest(result["uuid"])
    assert stored.rate("h2d", "pinned") == copies["h2d", "pinned"]["bytes_per_second"]


@pytest.mark.parametrize(
    ("scenario", "extra", "flags", "status", "code"),
    [
        ("mismatch", "", (), 3, "driver-mismatch"),
        ("desktop", "[system]\nfail nvmlInit* = DRIVER_NOT_LOADED", (), 3, "no-driver"),
        ("desktop", "", ("--gpu", "-1"), 2, "unknown-gpu"),
        ("faults", "", ("--gpu", "1"), 3, "gpu-lost"),
        ("desktop", "cuda_corrupt = 1", (), 1, "transfer-corrupt"),
    ],
)
def test_the_command_fails_with_a_cause(on_rig, scenario, extra, flags, status, code):
    on_rig(scenario, extra)
    got, answer = run_json("transfer", *flags)
    assert (got, answer["error"]["code"]) == (status, code)
    assert not data_folder().exists()


def test_the_gpu_is_the_one_that_cuda_sees(on_rig, monkeypatch):
    on_rig("desktop", "[gpu]\nname = Second\nmem_total = 296\ncuda_pcie_mbs = 3000")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    _, answer = run_json("transfer", "--quick", "--no-save")
    result = answer["result"]
    assert (result["gpu"], result["name"], result["link_verdict"]) == (1, "Second", None)
    assert result["copies"][0]["bytes_per_second"] == pytest.approx(3e9, rel=0.01)
    assert {"gpu-chosen", "link-unread"} <= {notice["code"] for notice in answer["notices"]}
    assert not data_folder().exists()
    assert run_json("transfer", "--gpu", "0")[1]["error"]["code"] == "gpu-hidden"


def test_the_demo_is_labelled_and_stores_nothing():
    flags = "--demo", "transfer", "--quick", "--gpu", "2", "--details"
    text = run(*flags, module="gpuplan_tui", env={"PYTHONIOENCODING": "ascii"}).stdout
    assert "NARROW LINK" in text
    assert "Simulated figures" in text
    assert "\\u" not in text
    assert not data_folder().exists()


def test_the_link_is_read_under_load(machine):
    machine.read_as(link_generation=1)
    seen = []

    def progress(now):
        seen.append((now.done, now.total))
        if now.total:
            machine.read_as(link_generation=4, link_replays=7)

    report = measure(machine, progress=progress)
    assert (report.link.generation, report.link.replays_gained) == (4, 7)
    assert (report.link_verdict, codes(report)) == ("errors", ["link-replays", "small-buffers"])
    assert seen[-1] == (15, 15)


def judged(rate, **readings):
    link = {"link_generation": 4, "link_generation_max": 4, "link_width": 16, "link_width_max": 16}
    device = Device(index=0, link_replays=48211, **link | readings)
    points = {("h2d", "pinned"): [judging.point(GIB, [GIB / rate])]}
    link, notices = judging.link_of(device, [device], points)
    copies = judging.copies_of(points, link)
    found = judging.Measurement(name=None, uuid=None, measured_at="", copies=copies, link=link)
    said = [notice for _, notice in judging.faults(found)] + notices
    return judging.report_of(found, 0).link_verdict, [notice.code for notice in said]


def test_verdicts():
    assert judged(22.1e9) == ("healthy", [])
    assert judged(22e9) == ("slow", ["link-slow"])
    assert judged(1.6e9, link_width=1) == ("narrow", ["link-narrow"])
    assert judged(13e9, link_width=8, name="NVIDIA GeForce RTX 4060") == ("healthy", [])
    assert judged(3.3e9, link_generation=1) == ("slow", ["link-downgraded"])
    assert judged(25e9, link_generation=1) == ("healthy", ["link-misread"])
    assert judged(350e9, link_width=1) == (None, ["link-misread"])
    assert judged(25e9, link_generation=None) == (None, ["link-unread"])


def test_limits_and_samples():
    limits = [round(judging.link_limit(generation, 16) / 1e9, 2) for generation in range(1, 7)]
    assert limits == [4.0, 8.0, 15.75, 31.51, 63.02, 121.0]
    point = judging.point(100, [4, 1, 2])
    assert (point.bytes_per_second, point.best_bytes_per_second) == (50, 100)


def test_unified_memory_has_no_link(machine):
    machine.read_as(unified_memory=True, link_generation=1, link_width=1)
    report = measure(machine)
    assert (report.link, report.link_verdict, report.offloading) == (None, None, ())
    assert "unified-memory" in codes(report)


def test_little_pinned_memory_is_neither_judged_nor_stored(machine):
    report = measure(machine, "cuda_pinned_max_mib = 3\ncuda_pcie_mbs = 9000")
    assert report.copy_of("h2d", "pinned").size_bytes == 2 * MIB
    assert (report.link_verdict, report.saved_to) == (None, None)
    assert {"little-pinned-memory", "transfer-not-saved"} <= {*codes(report)}


def test_no_pinned_memory_is_unknown_and_not_zero(machine):
    report = measure(machine, "cuda_pinned_max_mib = 0")
    assert report.rate("h2d", "pinned") is report.offloading[0].pinned_seconds is None
    assert "no-pinned-memory" in codes(report)


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        ("cuda_d2d_lost = 1", "transfer-corrupt"),
        ("cuda_copy_error = 700", "cuda-failed"),
        ("cuda_context_mib = 16948", "gpu-full"),
        ("cuda_alloc_max_mib = 9", "gpu-full"),
    ],
)
def test_a_failed_run_stores_nothing(machine, fault, code):
    with pytest.raises(GpuplanError) as raised:
        measure(machine, fault)
    assert raised.value.code == code
    assert not data_folder().exists()


def test_a_hang_a_lost_gpu_and_cancelling_store_nothing(machine, monkeypatch):
    cancel = CancelToken()
    with pytest.raises(Cancelled):
        measure(machine, progress=lambda now: now.done and cancel.cancel(), cancel=cancel)
    with pytest.raises(GpuplanError, match="off the bus"):
        measure(machine, progress=lambda now: now.total and machine.read_as(state="lost"))
    machine.read_as(state="ok")
    monkeypatch.setattr(process, "PATIENCE_SECONDS", 0.3)
    with pytest.raises(GpuplanError, match="did not answer"):
        measure(machine, "cuda_copy_hangs = 1")
    assert not data_folder().exists()


def test_an_unwritable_folder_costs_no_result(machine):
    data_folder().write_text("a file")
    report = measure(machine)
    assert report.copies
    assert (report.saved_to, codes(report)[-1]) == (None, "transfer-not-saved")


@pytest.fixture(scope="module")
def made_up():
    request = TransferRequest(quick=True, simulated=True)
    return transferring.run(request, lambda _: None, CancelToken())


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda text: text[:90], "damaged"),
        (lambda text: '{"format": 2}', "newer"),
        (lambda text: text.replace('"bytes_per_second":', '"bytes_per_second":-'), "damaged"),
        (lambda text: text.replace('"GPU-0', '"GPU-1'), "damaged"),
        (lambda text: "[" * 100_000, "damaged"),
        (lambda text: text + " " * MIB, "over 1 MiB"),
    ],
)
def test_a_file_of_no_use_is_a_notice_and_is_kept(made_up, change, words):
    path, _ = transfers.save(made_up)
    path.write_text(spoilt := change(path.read_text()))
    found, (notice,) = transfers.latest(made_up.uuid)
    assert found is None
    assert words in notice.message
    _, (notice,) = transfers.save(made_up)
    assert notice.code == "transfer-set-aside"
    assert path.with_suffix(".kept-1.json").read_text() == spoilt
    assert transfers.latest(made_up.uuid)[0].copies == made_up.copies


def test_the_store_reads_utf_16_and_keeps_to_its_folder(made_up):
    assert transfers.latest(None) == transfers.latest(made_up.uuid) == (None, ())
    path, _ = transfers.save(made_up)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), "utf-16", newline="\r\n")
    assert transfers.latest(made_up.uuid)[0].copies == made_up.copies
    assert transfers.path("../x\udcff").parent == Path(path).parent
