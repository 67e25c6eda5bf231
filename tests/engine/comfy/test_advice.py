import pytest

import weight_files as files
from gpuplan_engine.comfy.variants import same_name
from gpuplan_engine.core.units import GIB
from workflow_graphs import node, sampler, text_to_video

HIGH = "wan2.2_t2v_high_noise_14B_fp16.safetensors"


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("flux1-dev.safetensors", "gguf/flux1-dev-Q4_K_S.gguf", True),
        ("flux1-dev.safetensors", "flux1-dev-fp8-e4m3fn.safetensors", True),
        ("flux1-dev.safetensors", "flux1-schnell-Q8_0.gguf", False),
        ("flux1-dev.safetensors", "flux1-krea-dev_fp8_scaled.safetensors", False),
        (HIGH, "Wan2.2-T2V-A14B-HighNoise-Q5_K_M.gguf", True),
        (HIGH, "Wan2_2-T2V-A14B_HIGH_fp8_e4m3fn_scaled_KJ.safetensors", True),
        (HIGH, "wan2.2_t2v_low_noise_14B_fp8_scaled.safetensors", False),
        (HIGH, "wan2.2_i2v_high_noise_14B_fp8_scaled.safetensors", False),
        ("wan2.1_i2v_480p_14B_fp16.safetensors", "wan2.1-i2v-14b-480p-Q3_K_M.gguf", True),
        ("wan2.1_i2v_480p_14B_fp16.safetensors", "wan2.1-i2v-14b-720p-Q3_K_M.gguf", False),
        ("t5xxl_fp16.safetensors", "t5-v1_1-xxl-encoder-Q8_0.gguf", True),
        ("t5xxl_fp16.safetensors", "umt5_xxl_fp8_e4m3fn_scaled.safetensors", False),
        ("qwen_3_4b.safetensors", "Qwen3-4B-UD-IQ4_XS.gguf", True),
        ("qwen_image_bf16.safetensors", "qwen_image_2512_fp8_e4m3fn.safetensors", False),
        ("high/wan.safetensors", "low/wan_fp8.safetensors", False),
        ("a/model.safetensors", "b/model.fp8.safetensors", False),
    ],
)
def test_names_of_one_model(one, other, same):
    assert same_name(one, other) == same_name(other, one) == same


def test_variants_on_disk_are_confirmed_and_estimated_again(comfy):
    comfy.put(f"unet/{HIGH}", comfy.wan())
    comfy.put("unet/wan2.2_t2v_high_noise_14B_fp8.safetensors", comfy.wan(), "F8_E4M3")
    comfy.put("unet/wan2.2_t2v_low_noise_14B_fp8.safetensors", comfy.wan(), "F8_E4M3")
    comfy.put("unet/wan2.2_t2v_high_noise_14B_Q2_K.safetensors", comfy.wan(1536), "F8_E4M3")
    for kind in ("Q4_0", "Q8_0"):
        comfy.put(f"unet/Wan2.2-T2V-A14B-HighNoise-{kind}.gguf", comfy.wan(), kind)
    (comfy.models / "unet/Wan2.2-T2V-A14B-HighNoise-Q5_0.gguf").write_bytes(b"GGUF\3")
    report = comfy(text_to_video(HIGH))
    fp8, gguf = comfy.advice(report, "variant")
    assert fp8.title == "Use wan2.2_t2v_high_noise_14B_fp8.safetensors"
    assert (fp8.saves_bytes, fp8.verdict) == (comfy.WAN, "fits")
    assert gguf.title.endswith("Q8_0.gguf") and gguf.verdict == "fits"
    assert "variant-unreadable" in [notice.code for notice in report.notices]
    small = comfy.advice(comfy(text_to_video(HIGH), "rtx-3060"), "variant")
    assert [(one.title[-9:], one.verdict) for one in small if "gguf" in one.title] == [
        ("Q4_0.gguf", "fits")
    ]
    widened = comfy.advice(comfy(text_to_video(HIGH), "a100"), "variant")
    assert [one.title[-5:] for one in widened] == [".gguf"]


def test_a_file_of_the_same_name_and_another_size_is_no_variant(comfy):
    comfy.put("unet/wan_fp8.safetensors", files.model("wan", 10**9), "F8_E4M3")
    assert not comfy.advice(comfy(text_to_video()), "variant")


def test_a_variant_stands_in_for_a_missing_file_on_its_name_alone(comfy):
    comfy.put("unet/gone-Q8_0.gguf", comfy.wan(), "Q8_0")
    comfy.put("unet/gone_fp8.safetensors", files.model("lora"))
    report = comfy(text_to_video("gone_fp16.safetensors"))
    (suggestion,) = comfy.advice(report, "variant")
    assert (report.verdict, suggestion.verdict, suggestion.saves_bytes) == (None, "fits", None)
    assert "Only its name" in suggestion.detail
    assert comfy(text_to_video("gone-Q8_0.gguf")).verdict == "fits"


def test_the_fp8_setting_gives_what_it_promises(comfy):
    (suggestion,) = comfy.advice(comfy(text_to_video()), "fp8")
    loader = {"1": node("UNETLoader", unet_name="wan.safetensors", weight_dtype="fp8_e4m3fn")}
    after = comfy(text_to_video() | loader)
    assert (suggestion.saves_bytes, suggestion.verdict) == (comfy.WAN, after.verdict)
    assert after.verdict == "fits" and not comfy.advice(after, "fp8")


@pytest.mark.parametrize(("gpu", "verdict"), [("a100-40gb", "fits"), ("rtx-3060", "offloads")])
def test_the_sizes_suggested_are_valid_and_the_largest(comfy, gpu, verdict):
    prompt = text_to_video(width=1280, height=720, frames=81)
    report = comfy(prompt, gpu)
    (clip,), (size,) = comfy.advice(report, "frames"), comfy.advice(report, "resolution")
    frames, width, height = clip.settings["frames"], *size.settings.values()
    assert (frames % 4, width % 16, height % 16) == (1, 0, 0)
    assert width / height == pytest.approx(16 / 9, 0.02)
    for suggestion in (clip, size):
        assert suggestion.verdict == comfy(prompt, gpu, **suggestion.settings).verdict == verdict
    assert comfy(prompt, gpu, frames=frames + 4).verdict == report.verdict != verdict
    assert comfy(prompt, gpu, width=width + 16, height=height + 16).verdict == report.verdict


def test_reloading_is_priced_and_checked_against_ram(comfy):
    assert not comfy.advice(comfy(text_to_video(), "h100"), "reload")
    report = comfy(text_to_video())
    (reload,) = comfy.advice(report, "reload")
    encode = comfy.stage(report, "text_encode")
    assert encode.reload_seconds == pytest.approx(comfy.UMT5 / report.link.bytes_per_second)
    assert reload.seconds == pytest.approx(sum(stage.reload_seconds for stage in report.stages))
    assert "35.1 GiB of RAM" in reload.detail and "--ram" in reload.detail
    (short,) = comfy.advice(comfy(text_to_video(), ram_bytes=32 * GIB), "reload")
    assert "3.14 GiB or more is read from disk" in short.detail


def wrapped(blocks):
    loader = {"base_precision": "bf16", "quantization": "disabled", "load_device": "offload_device"}
    links = {"model": ["1", 0], "image_embeds": ["3", 0]}
    return {
        "1": node(
            "WanVideoModelLoader", model="wan.safetensors", **loader, block_swap_args=["2", 0]
        ),
        "2": node("WanVideoBlockSwap", blocks_to_swap=blocks),
        "3": node("WanVideoEmptyEmbeds", width=832, height=480, num_frames=33),
        "4": node("WanVideoSampler", **links, steps=10, cfg=6, start_step=0, end_step=-1),
        "5": node("WanVideoVAELoader", model_name="wan_vae.safetensors", precision="bf16"),
        "6": node("WanVideoDecode", vae=["5", 0], samples=["4", 0], enable_vae_tiling=False),
        "7": node("SaveImage", filename_prefix="out", images=["6", 0]),
    }


def test_the_wan_wrapper_offloads_only_the_blocks_it_is_told_to(comfy):
    report = comfy(wrapped(0))
    (suggestion,) = comfy.advice(report, "block-swap")
    assert (report.verdict, suggestion.title) == ("no", "Swap 10 blocks")
    assert comfy(wrapped(9)).verdict != "offloads"
    swapped = comfy(wrapped(10))
    assert (swapped.verdict, swapped.offloaded_bytes) == ("offloads", 10 * 5 * 13824 * 5120 * 2)


def test_smaller_copies_of_two_models_that_take_turns_are_suggested_together(comfy):
    low = HIGH.replace("high", "low")
    for name in (HIGH, low):
        comfy.put(f"diffusion_models/{name}", comfy.wan())
        comfy.put(f"diffusion_models/{name.replace('fp16', 'fp8')}", comfy.wan(), "F8_E4M3")
    prompt = text_to_video(HIGH) | {
        "10": node("UNETLoader", unet_name=low, weight_dtype="default"),
        "11": sampler(["5", 0], model="10"),
        "6": node("VAEDecode", samples=["11", 0], vae=["9", 0]),
    }
    (both,) = comfy.advice(comfy(prompt, "rtx-4070"), "variants")
    assert both.verdict == "offloads" and "low_noise" in both.detail and "high_noise" in both.detail
