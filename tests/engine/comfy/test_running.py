import json
from pathlib import Path

import msgspec
import pytest

import weight_files as files
from gpuplan_engine.catalog.gpus import find_gpu
from gpuplan_engine.cli.main import run
from gpuplan_engine.comfy import running, shelf
from gpuplan_engine.comfy.link import link_of
from gpuplan_engine.core.cancel import CancelToken
from gpuplan_engine.core.errors import Cancelled, InputError, MissingError
from gpuplan_engine.core.units import GIB, MIB
from gpuplan_engine.schema.profiles import Measured, Profile, Run
from gpuplan_engine.schema.stages import FilesRequest, WorkflowRequest
from gpuplan_engine.store import profile_files
from gpuplan_engine.weights.reading import read_weights
from workflow_graphs import as_ui, node, sampler, text_to_image, text_to_video

HD = {"width": 1280, "height": 720, "frames": 81}


def codes(report):
    return [notice.code for notice in report.notices]


def card(host=None, **gpu):
    own = {"index": 0, "name": "NVIDIA GeForce RTX 4090", "compute_capability": "8.9"}
    own |= {"memory_total_bytes": 24 * GIB, "memory_free_bytes": 23 * GIB} | gpu
    document = {"schema": "gpuplan.card/1", "name": "box", "generated_at": "2026-01-02T03:04:05Z"}
    Path("box.json").write_text(
        json.dumps(document | {"host": host or {}, "software": {}, "gpus": [own]})
    )
    return "./box.json"


def test_sdxl_stage_by_stage(comfy):
    report = comfy(text_to_image())
    encode, sample, decode = report.stages
    assert (report.verdict, report.method, report.confidence) == ("fits", "formula", "medium")
    assert encode.weight_bytes == 2 * (123_060_480 + 694_659_840)
    assert sample.weight_bytes == 2 * comfy.SDXL
    assert sample.working_bytes / MIB == pytest.approx(262.144)
    assert sample.preferred_bytes / MIB == pytest.approx(524.288)
    assert sample.total_bytes == 2 * comfy.SDXL + int(0.8 * GIB) + (400 + 522) * MIB
    assert decode.working_bytes == 4356 * MIB
    assert "not a measurement" in sample.method and "not a measurement" in decode.method
    assert report.total_bytes == sample.total_bytes < report.total_high_bytes
    assert (report.offloaded_bytes, report.suggestions) == (0, ())


def test_a_batch_samples_together_and_decodes_in_pieces(comfy):
    _, sample, decode = comfy(text_to_image(batch_size=8)).stages
    assert sample.working_bytes / MIB == pytest.approx(8 * 262.144)
    assert (decode.working_bytes, decode.preferred_bytes) == (4356 * MIB, 8 * 4356 * MIB)


def test_a_decode_that_does_not_fit_is_retried_in_tiles(comfy):
    report = comfy(text_to_image(width=2048, height=2048), "rtx-3060")
    decode = comfy.stage(report, "decode")
    assert (report.verdict, decode.tiled, decode.working_bytes) == ("fits", "retried", 1089 * MIB)
    assert "retried-tiled" in codes(report)
    (tiles,) = comfy.advice(report, "tiled-decode")
    assert tiles.saves_bytes is None and "17.0 GiB" in tiles.detail
    roomy = comfy(text_to_image(width=2048, height=2048))
    assert comfy.advice(roomy, "tiled-decode")[0].saves_bytes == (17424 - 1089) * MIB


def test_a_tiled_decode_has_no_second_try(comfy):
    tiles = {"tile_size": 2048, "overlap": 64, "temporal_size": 64, "temporal_overlap": 8}
    tiled = {"6": node("VAEDecodeTiled", samples=["5", 0], vae=["1", 2], **tiles)}
    report = comfy(text_to_image(width=2048, height=2048) | tiled, "rtx-3060")
    assert (report.verdict, comfy.advice(report, "tiled-decode")[0].verdict) == ("no", "fits")


def test_offloading_is_priced_over_the_steps_and_passes_that_run(comfy):
    report = comfy(text_to_video(steps=30))
    sample, room = comfy.stage(report, "sample"), (24074 - 522 - 400) * MIB
    over = sample.weight_bytes + sample.working_bytes - room
    assert report.verdict == "offloads"
    assert over < report.offloaded_bytes <= over + 840 * MIB
    step = 2 * report.offloaded_bytes / report.link.bytes_per_second
    assert report.offload_step_seconds == pytest.approx(step)
    assert report.offload_seconds == pytest.approx(30 * step)
    assert (report.link.basis, report.slowdown_basis) == ("link", "rough")
    assert report.slowdown == pytest.approx(1 + 30 * step / sample.compute_seconds)
    unguided = comfy(text_to_video() | {"5": sampler(["4", 0], cfg=1, steps=4)})
    assert unguided.offload_seconds == pytest.approx(4 * step / 2)


def test_it_does_not_run_without_working_memory_or_ram(comfy):
    report = comfy(text_to_video(**HD), "rtx-3060")
    assert report.verdict == "no" and "working memory alone is 13.6 GiB" in report.summary
    assert comfy(text_to_video(), "rtx-3060", ram_bytes=32 * GIB).verdict == "offloads"
    short = comfy(text_to_video(), "rtx-3060", ram_bytes=16 * GIB)
    assert short.verdict == "no" and "the machine has 16.0 GiB" in short.summary


def test_no_gpu_gives_sizes_and_no_verdict(comfy):
    report = comfy(text_to_video(), None)
    assert report.verdict is report.link is report.offloaded_bytes is None
    assert report.weight_bytes == 2 * comfy.WAN
    assert {stage.verdict for stage in report.stages} == {None}


def test_a_card_brings_its_system_ram_and_bandwidth(comfy):
    tested = {"measured_at": "2026-01-02T03:04:05Z", "h2d_pinned_bytes_per_second": 5e9}
    report = comfy(
        text_to_video(), card({"os": "Windows", "ram_bytes": 32 * GIB}, bandwidth=tested)
    )
    assert (report.reserve_bytes, report.link.basis) == (700 * MIB, "measured")
    assert report.offload_step_seconds == pytest.approx(2 * report.offloaded_bytes / 5e9)
    assert "ram-short" in codes(report)
    busy = comfy(text_to_image(), card({"os": "Darwin"}, memory_free_bytes=4 * GIB) + ":free")
    assert (busy.verdict, busy.reserve_bytes) == ("offloads", 400 * MIB)
    assert "gpu-in-use" in codes(busy) and busy.confidence == "low"


def test_unified_memory_cannot_offload(comfy):
    report = comfy(text_to_video(), card(unified_memory=True))
    assert (report.verdict, report.link) == ("no", None)
    assert "unified-memory" in codes(report)


def test_the_links_rate_is_a_share_of_its_paper_rate():
    assert link_of(find_gpu("rtx-4060")).bytes_per_second == pytest.approx(0.75 * 15.75e9, 0.001)
    assert "assumed" in link_of(find_gpu("gh200")).description
    assert link_of(None) is link_of(find_gpu("m2 max")) is None


def test_a_missing_file_is_unknown_unless_the_rest_settles_it(comfy):
    report = comfy(text_to_video(text_encoder="absent.safetensors"), "h100", ci=True)
    assert report.verdict is report.total_bytes is report.stages[0].weight_bytes is None
    assert (report.models[0].found, report.models[0].loaded_bytes) == ("missing", None)
    assert (report.confidence, report.gates[0].passed) == ("low", False)
    assert comfy.stage(report, "sample").verdict == "fits" and "model-missing" in codes(report)
    assert comfy(text_to_video(text_encoder="absent.safetensors", **HD), "rtx-3060").verdict == "no"


def test_a_damaged_file_is_a_notice(comfy):
    (comfy.models / "vae/wan_vae.safetensors").write_text("<!DOCTYPE html><html>Sign in</html>")
    report = comfy(text_to_video(), "h100")
    assert report.verdict is None and "model-unreadable" in codes(report)


@pytest.mark.parametrize(
    ("url", "hub", "found"),
    [
        ("https://huggingface.co/a/b/resolve/main/far.safetensors", True, "hub"),
        ("https://huggingface.co/a/b/resolve/main/far.safetensors", False, "missing"),
        ("https://huggingface.co/a/down/resolve/main/far.safetensors", True, "missing"),
        ("https://example.invalid/far.safetensors", True, "missing"),
        ("portable/ComfyUI/models/checkpoints/sdxl.safetensors", True, "missing"),
    ],
)
def test_only_hub_links_are_followed_and_only_when_allowed(comfy, monkeypatch, url, hub, found):
    def read(source, cancel):
        if "/down/" in source:
            raise MissingError("no-network", "The hub does not answer.", "Try later.")
        return read_weights(str(comfy.models / "checkpoints/sdxl.safetensors"))

    monkeypatch.setattr(shelf, "read_weights", read)
    drawn = as_ui(text_to_image("far.safetensors"))
    hint = {"name": "far.safetensors", "url": url, "directory": "checkpoints"}
    drawn["nodes"][0]["properties"] = {"models": [hint]}
    report = comfy(drawn, hub=hub)
    assert {model.found for model in report.models} == {found}
    assert report.verdict == ("fits" if found == "hub" else None)


def from_a_picture():
    return text_to_image() | {
        "4": node("VAEEncode", pixels=["8", 0], vae=["1", 2]),
        "8": node("LoadImage", image="in.png"),
    }


def test_the_size_of_an_input_is_assumed_until_it_is_given(comfy):
    report = comfy(from_a_picture())
    assert (report.width, report.confidence) == (1024, "low")
    assert any("1024 x 1024" in words for words in report.assumptions)
    given = comfy(from_a_picture(), width=512, height=512)
    assert comfy.stage(given, "encode").working_bytes == 1767 * 512 * 512 * 2
    assert comfy.stage(given, "decode").working_bytes == 1089 * MIB
    assert given.confidence == "medium" and not any("1024" in one for one in given.assumptions)


def test_asked_sizes_are_as_if_the_workflow_had_them(comfy):
    asked, edited = comfy(text_to_video(), steps=7, **HD), comfy(text_to_video(steps=7, **HD))
    assert asked.stages == edited.stages
    assert (asked.width, asked.frames, asked.steps) == (1280, 81, 7)
    assert "frames-rounded" in codes(comfy(text_to_video(), frames=80))
    still = comfy(text_to_image(), frames=9)
    assert "ignored-setting" in codes(still) and still.stages == comfy(text_to_image()).stages


def test_a_second_pass_keeps_its_proportion_and_its_share_of_steps(comfy):
    prompt = text_to_image(steps=30) | {
        "8": node("LatentUpscaleBy", upscale_method="bilinear", scale_by=2, samples=["5", 0]),
        "9": sampler(["8", 0], steps=10),
        "6": node("VAEDecode", samples=["9", 0], vae=["1", 2]),
    }
    report = comfy(prompt, width=512, height=512, steps=8)
    assert [(one.width, one.steps) for one in report.stages[1:]] == [
        (512, 6),
        (1024, 2),
        (1024, None),
    ]


def test_an_unknown_family_is_a_guess_that_rules_nothing_out_narrowly(comfy):
    comfy.put("diffusion_models/new.safetensors", {"novel.weight": (1024, 1024)})
    report = comfy(text_to_video("new.safetensors", **HD))
    assert (report.verdict, report.confidence) == ("fits", "low")
    assert comfy(text_to_video("new.safetensors", **HD), "rtx-3060").verdict is None
    long = text_to_video("new.safetensors", **HD | {"frames": 241})
    assert comfy(long, "rtx-3070").verdict is None  # LTX would sample this in 3 GiB
    assert comfy(long, "rtx-3070", batch_size=4).verdict == "no"


def test_layers_with_other_names_give_no_slowdown(comfy):
    comfy.put("diffusion_models/odd.safetensors", files.model("wan", comfy.WAN))
    report = comfy(text_to_video("odd.safetensors"))
    assert report.offload_seconds > 0
    assert report.slowdown is comfy.stage(report, "sample").compute_seconds is None


def test_a_second_order_sampler_crosses_the_bus_in_each_round(comfy):
    def step(name, cfg):
        prompt = text_to_video() | {"5": sampler(["4", 0], sampler_name=name, cfg=cfg)}
        return comfy(prompt).offload_step_seconds

    once = step("euler", 1)
    assert (step("heun", 1), step("heun", 6)) == pytest.approx((2 * once, 4 * once))
    joint = [  # at this size both passes of a round run together
        comfy(text_to_video(), width=128, height=128),
        comfy(
            text_to_video() | {"5": sampler(["4", 0], sampler_name="heun")}, width=128, height=128
        ),
    ]
    rounds = [r.offload_step_seconds * r.link.bytes_per_second / r.offloaded_bytes for r in joint]
    assert rounds == pytest.approx([1, 2])


def test_a_checkpoint_of_unknown_parts_is_held_once(comfy):
    comfy.put("checkpoints/new.safetensors", {"novel.weight": (16 * 1024, MIB)}, "F8_E4M3")
    report = comfy(text_to_image("new.safetensors"), ram_bytes=20 * GIB)
    assert {(one.weight_bytes, one.reload_seconds) for one in report.stages} == {(16 * GIB, 0)}
    assert (report.verdict, report.confidence, codes(report)) == ("fits", "low", [])
    assert any("all of new.safetensors" in reason for reason in report.confidence_reasons)


def test_a_checkpoints_encoders_have_layers_of_their_own(comfy):
    assert "largest layer" in comfy(text_to_image()).stages[0].method


def test_ram_is_not_short_for_models_that_stay_on_the_gpu(comfy):
    assert "ram-short" not in codes(comfy(text_to_video(), "h100", ram_bytes=16 * GIB))


def test_risks_are_of_the_size_that_is_asked_for(comfy):
    assert comfy(text_to_video(), **HD).risks == comfy(text_to_video(**HD)).risks
    assert comfy(text_to_image(width=4096, height=4096), width=512, height=512).risks == ()


def test_gates(comfy):
    high = comfy(text_to_image()).total_high_bytes
    passed = [
        [gate.passed for gate in comfy(prompt, gpu, ci=True, budget_bytes=budget).gates]
        for prompt, gpu, budget in (
            (text_to_image(), "rtx-4090", high),
            (text_to_image(), None, high - 1),
            (text_to_video(), "rtx-4090", 80 * GIB),
            (text_to_image("absent.safetensors"), None, 80 * GIB),
        )
    ]
    assert passed == [[True, True], [False], [True, False], [False]]


@pytest.mark.parametrize(
    "settings",
    [{"width": 0}, {"frames": -1}, {"steps": 10**9}, {"ram_bytes": 0}, {"gpu": None, "ci": True}],
)
def test_a_bad_request_is_refused(comfy, settings):
    with pytest.raises(InputError) as raised:
        comfy(text_to_image(), **settings)
    assert raised.value.code == "bad-setting"


def test_it_reports_progress_and_can_be_cancelled(comfy):
    token, seen = CancelToken(), []
    request = WorkflowRequest(workflow=comfy.save(text_to_video()), models_dirs=(str(comfy.root),))
    with pytest.raises(Cancelled):
        running.estimate_workflow(
            request, progress=lambda step: (seen.append(step), token.cancel()), cancel=token
        )
    assert len(seen) == 1


def test_ltx_decodes_in_chunks_whatever_its_budget(comfy):
    comfy.put("unet/ltx.safetensors", files.model("ltxv", 2 * 10**9))
    comfy.put("vae/ltx_vae.safetensors", files.model("ltx-vae"))
    tiles = {"tile_size": 768, "overlap": 64, "temporal_size": 4096, "temporal_overlap": 8}
    prompt = text_to_video("ltx.safetensors", vae="ltx_vae.safetensors", **HD | {"frames": 241})
    prompt["6"] = node("VAEDecodeTiled", samples=["5", 0], vae=["9", 0], **tiles)
    assert comfy(prompt).stages[-1].working_bytes == 600 * 768 * 720 * 31 * 2
    small = comfy(prompt, "rtx-4080")
    assert (small.verdict, small.confidence) == ("fits", "low")


@pytest.fixture
def profiled(monkeypatch):
    def store(peak, seconds=100.0):
        seen = {"gpu": "RTX 4090", "gpu_memory_bytes": 24 * GIB, "runs": 2, "basis": "process"}
        seen |= {"config_hash": "c", "measured_at": "2026-01-02", "source": "gpuplan"}
        measured = Measured(peak_bytes=peak, run_seconds=seconds, **seen)
        monkeypatch.setattr(running.profiles, "measured", lambda workflow, gpu: (measured, ()))

    return store


def test_a_stored_profile_is_used_on_its_own_gpu_alone(comfy):
    seen = {"gpu": "NVIDIA GeForce RTX 4090", "catalog_gpu": "RTX 4090", "basis": "process"}
    run = Run(
        id="a",
        measured_at="2026-01-02T03:04:05Z",
        gpu_memory_bytes=24 * GIB,
        peak_bytes=9 * GIB,
        **seen,
    )
    config = comfy(text_to_image()).config_hash
    profile_files.save(Profile(config_hash=config, source="gpuplan", models=(), runs=(run,)))
    report = comfy(text_to_image(seed=2, text="another fox"))
    assert (report.method, report.measured.peak_bytes) == ("measured", 9 * GIB)
    assert [comfy(text_to_image(), gpu).method for gpu in ("t4", None)] == ["formula"] * 2


def test_a_profile_raises_confidence_but_its_peak_is_no_requirement(comfy, profiled):
    plain = comfy(text_to_image())
    profiled(23 * GIB)
    report = comfy(text_to_image(), width=1024)
    assert (report.method, report.confidence, report.verdict) == ("measured", "high", "fits")
    assert report.total_bytes == plain.total_bytes
    other = comfy(text_to_image(), width=512)
    assert (other.method, other.measured) == ("formula", None)
    assert "profile-other-sizes" in codes(other)
    assert comfy(text_to_image(), steps=3).measured.run_seconds is None


def test_a_profile_times_the_slowdown_and_overrules_a_no(comfy, profiled):
    profiled(23 * GIB)
    report = comfy(text_to_video())
    assert report.slowdown_basis == "measured"
    assert report.slowdown == pytest.approx(100 / (100 - report.offload_seconds))
    long = text_to_video(width=1280, height=720, frames=161)
    assert (comfy(long).verdict, comfy(long).confidence) == ("offloads", "medium")
    assert comfy(long, reserve_bytes=8 * GIB).verdict == "no"


def test_a_profile_with_room_to_spare_stands_in_for_missing_files(comfy, profiled):
    profiled(7 * GIB)
    report = comfy(text_to_image("absent.safetensors"))
    assert (report.verdict, report.confidence) == ("fits", "low")
    assert "peak alone" in report.confidence_reasons[0]
    assert comfy(text_to_image("absent.safetensors"), reserve_bytes=18 * GIB).verdict is None
    assert comfy(text_to_video(text_encoder="absent.safetensors")).verdict is None  # Wan offloads
    profiled(23 * GIB)
    assert comfy(text_to_image("absent.safetensors")).verdict is None


def loose(comfy, *names, **settings):
    paths = tuple(str(comfy.models / name) for name in names)
    return running.estimate_parts(
        FilesRequest(files=paths, **settings), [*map(read_weights, paths)]
    )


def test_a_checkpoint_alone_is_as_its_simplest_workflow(comfy):
    report = loose(comfy, "checkpoints/sdxl.safetensors", gpu="rtx-4090")
    assert report.stages == comfy(text_to_image()).stages
    assert any("1024 x 1024 pixels, 20 steps" in words for words in report.assumptions)
    assert msgspec.json.decode(msgspec.json.encode(report))["verdict"] == "fits"


def test_files_fit_are_tight_or_do_not_fit(comfy):
    comfy.put("loras/l.safetensors", files.model("lora"))
    names = ["diffusion_models/wan.safetensors", "vae/wan_vae.safetensors", "loras/l.safetensors"]
    reports = [loose(comfy, *names, gpu=gpu) for gpu in ("h100", "a100-40gb", "rtx-4090")]
    assert [report.verdict for report in reports] == ["fits", "tight", "no"]
    assert [stage.verdict for stage in reports[2].stages] == ["offloads", "fits"]
    assert (reports[2].frames, reports[2].weight_bytes) == (81, 2 * comfy.WAN)
    assert reports[2].offload_step_seconds > 0 and "part-not-given" in codes(reports[2])


def test_a_suggestion_for_files_has_the_verdict_that_trying_it_gives(comfy):
    comfy.put("unet/wan8.safetensors", comfy.wan(), "F8_E4M3")
    (shorter,) = comfy.advice(loose(comfy, "unet/wan8.safetensors", gpu="l4", **HD), "frames")
    tried = loose(comfy, "unet/wan8.safetensors", gpu="l4", **HD | shorter.settings)
    assert shorter.verdict == tried.verdict == "tight"


def test_a_busy_card_says_that_the_job_runs_once_it_is_free(comfy):
    name = card(memory_free_bytes=2 * GIB)
    busy = comfy(text_to_video(), f"{name}:free")
    assert busy.verdict == "no" and comfy(text_to_video(), f"{name}:total").verdict == "offloads"
    assert busy.summary.startswith("It runs, with offloading, once") and ":total" in busy.summary
    assert "once" not in comfy(text_to_video(), f"{name}:free", frames=2001).summary


def test_the_least_memory_is_what_a_card_must_have_to_run_it(comfy):
    for gpu in ("rtx-3060", "rtx-4080", "rtx-4090"):
        report = comfy(text_to_video(frames=81), gpu, width=1280, height=720)
        assert (report.verdict == "no") == (report.least_bytes > report.gpu.usable_bytes)
        assert report.least_bytes == report.total_bytes - report.weight_bytes
    assert comfy(text_to_video(), card(unified_memory=True)).least_bytes is None


def test_sampling_is_timed_where_it_runs_and_arithmetic_is_most_of_it(comfy):
    report = comfy(text_to_video(), "rtx-3060")
    sample = comfy.stage(report, "sample")
    assert report.sampling_seconds == sample.compute_seconds + sample.offload_seconds
    assert comfy(text_to_video(), "h100").sampling_seconds < report.sampling_seconds / 10
    assert comfy(text_to_video(frames=2001), "rtx-3060").sampling_seconds is None
    assert comfy(text_to_image(), "h100").sampling_seconds is None


def test_the_command_takes_advice_and_knows_a_path_that_lost_its_quotes(comfy, capsys):
    flow = str(comfy.save(text_to_video()))
    assert run(["estimate", flow, "--advice", "--json"], "gpuplan") == 0
    folder = comfy.root.rename(comfy.root.with_name("My Comfy UI"))
    for named in ([flow], ["--workflow", flow]):
        words = ["estimate", *named, "--models-dir", *str(folder).split(), "--json"]
        capsys.readouterr()
        assert run(words, "gpuplan") == 2
        message = json.loads(capsys.readouterr().out)["error"]["message"]
        assert f'needs quotes: "{folder}"' in message
