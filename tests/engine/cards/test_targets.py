import shlex
import subprocess
import sys

import pytest

from gpuplan_engine import api
from gpuplan_engine.cards import reading
from gpuplan_engine.cards.naming import find_target
from gpuplan_engine.catalog.gpus import find_gpu
from gpuplan_engine.schema.bench import Copy, Measurement, Point
from gpuplan_engine.store import transfers
from rigging import rig
from support import HOSTILE, codes, run_json

from .handmade_cards import MIB, UUID, VRAMCARD, WHEN, card, edited, gpu, write

JOB = {"model": "example:gpt2", "method": "formula", "training": True}
FLAGS = ("example:gpt2", "--method", "formula", "--training")


def estimate(target, **more):
    return api.estimate(api.EstimateRequest(**JOB | more, gpu=target))


def refusal(target, count=1):
    with pytest.raises(api.InputError) as raised:
        find_target(target, count)
    return raised.value


@pytest.mark.parametrize(
    ("name", "total", "capability", "listed"),
    [
        ("NVIDIA GeForce RTX 4090", 24564, "8.9", "RTX 4090"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 16376, "8.9", "RTX 4070 Ti SUPER"),
        ("NVIDIA GeForce RTX 4060 Ti", 16380, "8.9", "RTX 4060 Ti 16GB"),
        ("Tesla T4", 15360, "7.5", "T4"),
        ("Tesla V100-SXM2-32GB", 32768, "7.0", "V100 SXM2 32GB"),
        ("NVIDIA A100-PCIE-40GB", 40960, "8.0", "A100 PCIe 40GB"),
        ("NVIDIA A100 80GB PCIe", 81920, "8.0", "A100 PCIe 80GB"),
        ("NVIDIA H100 80GB HBM3", 81559, "9.0", "H100 SXM"),
        ("NVIDIA H100 PCIe", 81559, "9.0", "H100 PCIe"),
        ("NVIDIA H200", 143771, "9.0", "H200 SXM"),
        ("NVIDIA RTX A6000", 46068, "8.6", "RTX A6000"),
        ("NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887, "12.0", "RTX PRO 6000 Server"),
        ("NVIDIA GeForce RTX 4090 Laptop GPU", 16376, "8.9", None),
        ("NVIDIA GeForce RTX 4060 Laptop GPU", 8188, "8.9", None),
        ("NVIDIA GeForce RTX 4090 D", 24564, "8.9", None),
        ("NVIDIA GeForce RTX 4070 SUPER", 12282, "8.9", None),
        ("NVIDIA GeForce RTX 3070 Ti", 8192, "8.6", None),
        ("NVIDIA GeForce RTX 4060 Ti", 8188, "8.9", None),
        ("NVIDIA GeForce RTX 3080", 12288, "8.6", None),
        ("NVIDIA GeForce RTX 3060", 8192, "8.6", None),
        ("NVIDIA GeForce RTX 3090", 24576, "7.5", None),
        ("NVIDIA H100", 81559, "9.0", None),
        ("NVIDIA A10-24Q", 24512, "8.6", None),
        ("Quadro RTX 6000", 24576, "7.5", None),
        (None, 24576, "8.6", None),
    ],
)
def test_only_the_very_card_lends_its_rates(name, total, capability, listed):
    found = find_target(write(card(gpu(name, total, 1000, capability))))
    assert found.usable_bytes == (total - 400) * MIB and found.compute_capability == capability
    if listed:
        known = find_gpu(listed)
        assert (found.name, found.fp16_tflops) == (listed, known.fp16_tflops)
        assert found.context_bytes == known.context_bytes
    else:
        assert found.fp16_tflops is None and found.bandwidth_bytes_per_second is None
        assert found.name not in {known.name for known in api.list_gpus().gpus}


def test_a_card_outside_the_catalogue_has_a_verdict_and_no_time():
    report = estimate(
        write(card(gpu("NVIDIA GeForce GTX 1080 Ti", 11264, 9000, "6.1"))), amp="bf16"
    )
    assert (report.verdict, report.step_seconds) == ("fits", None)
    assert "no rates for the GTX 1080 Ti" in report.assumptions[-1]
    assert "no-bf16" in codes(report)


def test_a_card_says_which_memory_is_used():
    path = write(card(gpu(free=2000)))
    whole, free = estimate(path), estimate(f"{path}:FREE")
    assert (whole.verdict, whole.capacity_bytes) == ("fits", 24164 * MIB)
    assert (free.verdict, free.capacity_bytes) == ("no", 2000 * MIB)
    assert "the total memory" in whole.assumptions[-1] and ":free" in whole.assumptions[-1]
    assert "was free at the scan of 2026-01-02" in free.assumptions[-1]
    assert "fits-when-empty" in codes(free)
    assert api.estimate(free.request).capacity_bytes == 2000 * MIB


def test_a_vramcard_is_a_target():
    assert find_target(write(VRAMCARD)).usable_bytes == 16003 * MIB
    assert codes(find_target("card.json:free").target) == ["sysmem-fallback"]
    older = find_target(write(edited(VRAMCARD, {"device": ...})))
    assert (older.usable_bytes, older.usable_basis) == (find_gpu("5080").usable_bytes, "derived")


def test_a_full_card_is_a_no_everywhere():
    target = write(card(gpu(free=0))) + ":free"
    report = estimate(target, sweep="batch")
    assert (report.verdict, report.max_batch_size) == ("no", 0)
    planned = api.plan(api.PlanRequest(job=api.EstimateRequest(**JOB, gpu=target)))
    assert not planned.options and planned.rejected[0].kind == "own"
    served = api.kv_cache(api.KvCacheRequest(model="example:gpt2", gpu=target, engine="vllm"))
    assert (served.verdict, served.max_users) == ("no", 0)


def test_the_target_is_read_once_for_a_request_and_its_sweeps(monkeypatch):
    reads, real = [], reading.card_at
    monkeypatch.setattr(reading, "card_at", lambda path: reads.append(path) or real(path))
    report = estimate(write(card(gpu())) + ":free", sweep="batch", strategy="ddp")
    assert report.max_batch_size > 1 and len(reads) == 1


def test_several_gpus_are_judged_by_the_fullest():
    path = write(card(gpu(), gpu(free=3000, index=1), gpu("NVIDIA L4", 23034, 20000, index=2)))
    assert find_target(f"{path}:free", 2).usable_bytes == 3000 * MIB
    assert "mixed-gpus" in codes(find_target(f"{path}:2", 2).target)
    assert find_target(path).given_as == f"{path}:0"
    assert refusal(path, 4).code == "too-few-gpus"
    assert f"{path}:2" in refusal(f"{path}:3").hint


def test_unified_memory_is_never_all_the_jobs_and_offloads_nowhere():
    path = write(card(gpu("NVIDIA GB10", 122548, 50000, "12.1", unified_memory=True)))
    report = estimate(path)
    assert report.capacity_bytes == 50000 * MIB and "unified-memory" in codes(report)
    with pytest.raises(api.InputError, match="frees nothing"):
        estimate(path, offload="optimizer")


def test_measured_bandwidth_prices_offloading():
    def timed(**more):
        target = write(card(gpu(**more)))
        return estimate(target, training=False, offload="weights").speed

    def measured(rate):
        return timed(bandwidth={"measured_at": WHEN, "h2d_pageable_bytes_per_second": rate})

    slow, fast = measured(1e9), measured(2e9)
    assert slow.step_seconds - fast.step_seconds == pytest.approx(124_439_808 * 4 / 2e9, rel=0.01)
    assert any("1.00 GB/s, as measured on this GPU" in line for line in slow.assumptions)
    narrow = timed(link_generation_max=3, link_width_max=16, link_width=4)
    assert any("assumed for PCIe 3 x4" in line for line in narrow.assumptions)


def test_a_plan_has_the_users_machine_with_no_price():
    target = write(card(gpu(), gpu("NVIDIA X1", index=1)), "my card.json") + ":1:free"
    job = api.EstimateRequest(**JOB, gpu=target)
    report = api.plan(api.PlanRequest(job=job, spot=True, launch="torchrun"))
    (option,) = report.options
    assert (option.kind, option.usd_per_hour, option.job_usd) == ("own", None, None)
    assert option.step_seconds is None and option.usable_bytes == 16000 * MIB
    assert target in shlex.split(option.command) and report.request.job.gpu == target
    assert "setting-ignored" in codes(report) and "torchrun" in report.launch


def test_vllm_takes_its_share_of_the_whole_card():
    def served(target, **more):
        request = api.KvCacheRequest(model="example:gpt2", gpu=target, engine="vllm", **more)
        return api.kv_cache(request)

    path = write(card(gpu(free=12000)))
    assert served(path).request.gpu_memory_utilization == 0.9
    lowered = served(f"{path}:free")
    assert "--gpu-memory-utilization 0.45" in lowered.engine_flags  # (12000 - 942) / 24164
    assert lowered.capacity_bytes == int(24164 * MIB * 0.45) + 522 * MIB
    assert "utilization-lowered" in codes(lowered)
    with pytest.raises(api.InputError, match="refuse to start"):
        served(f"{path}:free", gpu_memory_utilization=0.6)


def test_names_that_are_no_target():
    write(card(gpu()), "t4")
    assert find_target("t4").target is None and find_target("./t4").target
    assert refusal("gone.json").message == "'gone.json' is no file, and no saved card."
    assert "local:1" in refusal("local:x").hint
    assert refusal(write(card())).code == "no-gpu"
    assert refusal(write(card(gpu(state="lost")))).code == "gpu-lost"
    assert refusal(write(card(gpu(mig=True)))).code == "no-mig-instance"
    assert refusal(write(card(gpu(free=30000)))).code == "bad-card"
    for name in (HOSTILE, "\0", "", "~\0/", "x" * 5000):
        assert refusal(name).message.isprintable()


def test_a_named_card_imports_no_driver_and_no_card_reader():
    code = (
        "import sys; from gpuplan_engine import api; "
        f"api.estimate(api.EstimateRequest(**{JOB}, gpu='t4')); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pynvml", "gpuplan_engine.cards.targets", "gpuplan_engine.devices"} & {*loaded}


def local(scenario, target, *flags, extra="", **variables):
    with rig(scenario, extra) as made:
        return run_json("estimate", *FLAGS, "--gpu", target, *flags, env=made.variables | variables)


@pytest.fixture(autouse=True)
def every_gpu_visible(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def test_local_is_what_is_free_now_at_the_stored_bandwidth():
    rates = {"size_bytes": MIB, "bytes_per_second": 5e9, "best_bytes_per_second": 5e9}
    copy = Copy(
        direction="h2d", host_memory="pinned", seconds_per_gib=0.2, sizes=(Point(**rates),), **rates
    )
    transfers.save(Measurement(name=None, uuid=UUID, measured_at=WHEN, copies=(copy,)))
    result = local("desktop", " Local", "--offload", "optimizer")[1]["result"]
    assert (result["capacity_bytes"], result["request"]["gpu"]) == (16949 * MIB, "local")
    assert "is free now on GPU 0 (RTX 4090)" in result["assumptions"][-1]
    assert any("5.00 GB/s, as measured" in line for line in result["speed"]["assumptions"])


def test_local_follows_cuda_visible_devices():
    extra = f"[gpu]\nname = NVIDIA L4\ncc = 8.9\nmem_total = 23034\nuuid = {UUID[:4]}b{UUID[5:]}"
    _, answer = local("desktop", "local", extra=extra, CUDA_VISIBLE_DEVICES="GPU-ba4e,0")
    assert (answer["result"]["request"]["gpu"], answer["result"]["gpu"]["name"]) == (
        "local:1",
        "L4",
    )
    assert local("desktop", "local", CUDA_VISIBLE_DEVICES="")[0] == 3


def test_a_mig_instance_is_a_target_of_its_own():
    status, answer = local("mig-container", "local")
    assert status == 2 and "local:0.1 (1.71 GiB free)" in answer["error"]["hint"]
    result = local("mig-container", "local:0.1")[1]["result"]
    assert (result["capacity_bytes"], result["verdict"]) == (1752 * MIB, "no")
    assert result["step_seconds"] is None and "MIG 1g.5gb" in result["gpu"]["name"]


@pytest.mark.parametrize(
    ("scenario", "target", "extra", "code"),
    [
        ("mismatch", "local", "", "driver-mismatch"),
        ("desktop", "local:1", "", "no-such-gpu"),
        ("desktop", "local", "fail * = GPU_IS_LOST", "gpu-lost"),
        ("faults", "local:5", "sleep *GetUtilizationRates = 60000", "gpu-not-responding"),
    ],
)
def test_a_gpu_that_cannot_be_read_is_exit_3(scenario, target, extra, code):
    status, answer = local(scenario, target, extra=extra)
    assert (status, answer["error"]["code"]) == (3, code)
