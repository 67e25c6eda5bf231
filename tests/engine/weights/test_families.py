"""Roles, families and traits, the parts of a checkpoint, and GGUF against its own package."""

import gguf
import numpy as np
import pytest

from weight_files import (
    FAMILIES,
    checkpoint,
    elements,
    model,
    prefixed,
    write_gguf,
    write_safetensors,
    write_torch,
)


@pytest.fixture
def kinds(inspect):
    def read(tensors, write=write_safetensors, **options):
        return [(c.role, c.family) for c in inspect(write("m", tensors, **options)).components]

    return read


@pytest.mark.parametrize("family", [f for f in FAMILIES if f not in ("lora", "controlnet")])
def test_each_family_under_any_wrapper(kinds, family):
    found = [kinds(model(family, prefix=prefix)) for prefix in ("", "net.", "module.")]
    assert found == [kinds(model(family), write_gguf, dtype="Q8_0")] * 3
    assert [name for _, name in found[0]] == [family]


@pytest.mark.parametrize(
    ("tensors", "traits"),
    [
        (model("flux2"), {"hidden_size": 6144, "latent_channels": 128}),
        (model("wan") | {"vace_blocks.0.w": (1,)}, {"hidden_size": 5120, "vace": 1, "layers": 1}),
        (model("wan-5b"), {"hidden_size": 3072, "latent_channels": 48}),
        (model("esrgan"), {"scale": 4}),
        (model("esrgan") | {"conv_first.weight": (64, 12, 3, 3)}, {"scale": 2}),
        ({f"body.{n}.weight": (48, 64, 3, 3) for n in range(3)}, {"scale": 4}),
        (model("lora"), {"rank": 32}),
    ],
)
def test_traits(inspect, tensors, traits):
    (part,) = inspect(write_safetensors("m", tensors)).components
    assert part.traits.items() >= traits.items()


def test_adapters_name_their_base(kinds):
    name = "lora_unet_input_blocks_4_1_transformer_blocks_0_attn2_to_k"
    kohya = {"lora_down.weight": (8, 2048), "lora_up.weight": (640, 8), "alpha": ()}
    assert kinds(prefixed(f"{name}.", kohya)) == [("lora", "sdxl")]
    peft = {"lora_A.weight": (8, 64), "lora_B.weight": (64, 8)}
    assert kinds(prefixed("model.diffusion_model.x.", peft)) == [("lora", None)]
    assert kinds(model("controlnet", prefix="control_model.")) == [("controlnet", "sdxl")]


def test_what_is_not_known_has_no_family(kinds):
    assert kinds({"fc.weight": (4, 4), "vae.w": (1,)}) == [("other", None)]
    assert kinds({"model.diffusion_model.new.weight": (4, 4)}) == [("diffusion", None)]


def test_a_checkpoint_is_divided(inspect):
    extras = {"alphas_cumprod": (1000,), "model_ema.diffusion_modelout2weight": (500,)}
    tensors = prefixed("state_dict.", checkpoint("sdxl", 10**9)) | extras
    report = inspect(write_torch("m.ckpt", tensors, legacy=True))
    assert [(c.name, c.family, c.parameters) for c in report.components] == [
        ("diffusion", "sdxl", 10**9),
        ("vae", "sd-vae", 83_653_863),
        ("text_encoder", "clip_l", 123_060_480),
        ("text_encoder_2", "clip_g", 694_659_840),
        ("other", None, 0),
        ("ema", None, 0),
    ]
    assert report.weight_bytes + report.training_state_bytes == 2 * elements(tensors)


def test_a_checkpoint_with_sound_and_a_language_model(kinds):
    tensors = model("ltx2", prefix="model.diffusion_model.") | model("ltx-vae", prefix="vae.")
    tensors |= {"audio_vae.w": (4,), "vocoder.w": (4,)}
    tensors |= model("gemma3", prefix="text_encoders.gemma3_12b.transformer.")
    assert kinds(tensors) == [
        ("diffusion", "ltx2"),
        ("vae", "ltx-vae"),
        ("vae", "ltx-audio-vae"),
        ("text_encoder", "gemma3"),
    ]


@pytest.mark.parametrize("order", list(gguf.GGUFEndian))
@pytest.mark.parametrize("split", [0, 1])
def test_gguf_as_its_package_reads_it(inspect, refusal, tmp_path, order, split):
    writer = gguf.GGUFWriter("m.gguf", "qwen3", endianess=order, split_max_tensors=split)
    writer.add_block_count(36)
    writer.add_token_list([f"token {n}" for n in range(4100)] if split else ["a"])
    quant = gguf.GGMLQuantizationType.Q4_K
    writer.add_tensor("token_embd.weight", np.zeros((8, 144), np.uint8), raw_dtype=quant)
    writer.add_tensor("blk.0.attn_norm.weight", np.zeros(256, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    files = sorted(tmp_path.glob("*.gguf"))
    theirs = [tensor for file in files for tensor in gguf.GGUFReader(file).tensors]
    for report in (inspect(files[-1]), inspect(".")):
        assert report.weight_bytes == sum(tensor.n_bytes for tensor in theirs)
        assert report.parameters == sum(tensor.n_elements for tensor in theirs)
        assert report.file_bytes == sum(file.stat().st_size for file in files)
        (part,) = report.components
        assert (part.role, part.family, part.quantization) == ("language_model", "qwen3", "q4_k")
        assert part.traits == {"hidden_size": 256, "layers": 36, "vocab_size": 8}
    if split:
        assert report.metadata["tokenizer.ggml.tokens"] == "[4,100 items]"
        del theirs  # Windows moves no file that is mapped
        files[0].rename("elsewhere")
        assert refusal(files[1]).code == "missing-shard"


def test_a_vocabulary_is_stepped_over_across_reads(inspect):
    metadata = {"words": ["x" * (n % 50) for n in range(9000)] + ["y" * 300_000], "after": 7}
    report = inspect(write_gguf("m.gguf", {"a": (4,)}, metadata=metadata))
    assert report.metadata == {"words": "[9,001 items]", "after": "7"}


def test_a_vision_tower_does_not_hide_its_language_model(kinds):
    tensors = {"token_embd.weight": (8, 32), "blk.0.w": (4,), "v.blk.0.w": (4,)}
    metadata = {"general.architecture": "gemma3"}
    assert kinds(tensors, write_gguf, metadata=metadata) == [("language_model", "gemma3")]
    assert kinds({"v.blk.0.w": (4,)}, write_gguf) == [("clip_vision", "mmproj")]


def test_diffusers_names(kinds):
    gamma = {"decoder.mid_block.resnets.0.norm1.gamma": (8, 1, 1, 1)}
    assert kinds(gamma | {"decoder.conv_in.weight": (8, 16, 3, 3, 3)}) == [("vae", "wan-vae")]
    assert kinds(gamma | model("hunyuan-video-1.5-vae")) == [("vae", "hunyuan-video-1.5-vae")]
    flux = {"single_transformer_blocks.0.attn.norm_k.weight": (128,)}
    assert kinds(flux) == [("diffusion", "flux")]
    assert kinds(flux | {"controlnet_blocks.0.weight": (8, 8)}) == [("controlnet", "flux")]


def test_comfyui_gguf_shapes_are_unfolded(inspect):
    name = "input_blocks.4.1.transformer_blocks.0.attn2.to_k.weight"
    metadata = {f"comfy.gguf.orig_shape.{name}": [640, 768]}
    report = inspect(write_gguf("m", model("sd15") | {name: (1920, 256)}, "Q4_K", metadata))
    assert (report.family, report.metadata) == ("sd15", {})
