"""Sparse model files, and small models with the tensors that mark each family.

`tensors` maps a name to a shape, or to (dtype, shape), or to (dtype, shape, data). Shapes are in
torch's order. Data that is not given is a hole, so a file of 50 GB takes no room.

    write_safetensors("flux.safetensors", model("flux", parameters=12 * 10**9), "BF16")
    write_safetensors("sdxl.safetensors", checkpoint("sdxl"))
    write_gguf("wan.gguf", model("wan"), "Q8_0", {"general.architecture": "wan"})
"""

import ctypes
import json
import math
import os
import struct
import zipfile
from pathlib import Path

from gpuplan_engine.sources.gguf import GGML_TYPES

BITS = {"F4": 4, "BOOL": 8, "U8": 8, "I8": 8, "F8_E4M3": 8, "F8_E5M2": 8, "F8_E8M0": 8}
BITS |= {"I16": 16, "F16": 16, "BF16": 16, "I32": 32, "U32": 32, "F32": 32, "I64": 64, "F64": 64}
_GGML = {name.upper(): (number, *block) for number, (name, *block) in GGML_TYPES.items()}
_STORAGES = {"F32": "Float", "F16": "Half", "BF16": "BFloat16", "I64": "Long", "U8": "Byte"}


def _entries(tensors, dtype):
    for name, spec in tensors.items():
        kind, shape, *data = spec if spec and isinstance(spec[0], str) else (dtype, spec)
        yield name, kind, tuple(shape), b"".join(data)


def extend(file, size):
    """Without taking room. Windows' truncate would write every zero."""
    if os.name != "nt":
        file.truncate(size)
        return
    import msvcrt

    file.seek(size)
    file.flush()
    kernel, unused = ctypes.WinDLL("kernel32", use_last_error=True), ctypes.c_uint32()
    handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
    kernel.DeviceIoControl(handle, 0x900C4, None, 0, None, 0, ctypes.byref(unused), None)  # sparse
    os.lseek(file.fileno(), size, os.SEEK_SET)
    if not kernel.SetEndOfFile(handle):
        raise ctypes.WinError(ctypes.get_last_error())


def _write(path, header, size, pieces=()):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(header)
        for offset, data in pieces:
            file.seek(len(header) + offset)
            file.write(data)
        extend(file, len(header) + size)
    return str(path)


def write_safetensors(path, tensors, dtype="F16", metadata=None):
    header, pieces, end = {"__metadata__": metadata} if metadata else {}, [], 0
    for name, kind, shape, data in _entries(tensors, dtype):
        start, end = end, end + math.prod(shape) * BITS[kind] // 8
        header[name] = {"dtype": kind, "shape": shape, "data_offsets": [start, end]}
        pieces += [(start, data)] if data else []
    text = json.dumps(header).encode()
    return _write(path, struct.pack("<Q", len(text)) + text, end, pieces)


def write_shards(folder, tensors, count=2, dtype="F16", stem="model", index=True):
    """Returns the shards' paths."""
    names = [f"{stem}-{part + 1:05}-of-{count:05}.safetensors" for part in range(count)]
    homes = {name: names[place % count] for place, name in enumerate(tensors)}
    paths = [
        write_safetensors(
            Path(folder, file), {n: s for n, s in tensors.items() if homes[n] == file}, dtype
        )
        for file in names
    ]
    if index:
        Path(folder, f"{stem}.safetensors.index.json").write_text(json.dumps({"weight_map": homes}))
    return paths


def _gguf_value(value, order):
    """Its type's number, and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack(f"{order}Q", len(value.encode())) + value.encode()
    if isinstance(value, list | tuple):
        items = [_gguf_value(item, order) for item in value]
        start = struct.pack(f"{order}IQ", items[0][0] if items else 5, len(items))
        return 9, start + b"".join(data for _, data in items)
    kind, code = {bool: (7, "?"), int: (5, "i"), float: (6, "f")}[type(value)]
    return kind, struct.pack(order + code, value)


def write_gguf(path, tensors, dtype="F16", metadata=None, order="<"):
    """As converters do, vectors and rows that are not whole blocks are kept in F32."""
    metadata = metadata or {}
    header = [b"GGUF", struct.pack(f"{order}IQQ", 3, len(tensors), len(metadata))]
    for key, value in metadata.items():
        kind, data = _gguf_value(value, order)
        header += [_gguf_value(key, order)[1], struct.pack(f"{order}I", kind), data]
    end = 0
    for name, kind, shape, _ in _entries(tensors, dtype):
        if len(shape) < 2 or shape[-1] % _GGML[kind][1]:
            kind = "F32"
        number, block, block_bytes = _GGML[kind]
        layout = f"{order}I{len(shape)}QIQ"
        header += [
            _gguf_value(name, order)[1],
            struct.pack(layout, len(shape), *shape[::-1], number, end),
        ]
        end += math.prod(shape) // block * block_bytes
        end += -end % 32
    start = b"".join(header)
    return _write(path, start + bytes(-len(start) % 32), end)


def _pickled(value):
    if isinstance(value, str):
        return b"X" + struct.pack("<I", len(value.encode())) + value.encode()
    if isinstance(value, int):
        return b"\x8a\x08" + struct.pack("<q", value)
    if isinstance(value, tuple | list):
        items = b"".join(map(_pickled, value))
        return b"(" + items + b"t" if isinstance(value, tuple) else b"](" + items + b"e"
    return value


def write_torch(path, tensors, dtype="F16", legacy=False):
    """A state dict as torch.save writes it. Only a legacy file is sparse."""
    items, sizes = [], []
    for key, (name, kind, shape, _) in enumerate(_entries(tensors, dtype)):
        count, storage = math.prod(shape), f"ctorch\n{_STORAGES[kind]}Storage\n".encode()
        stored = _pickled(("storage", storage, str(key), "cpu", count, *[b"N"] * legacy)) + b"Q"
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        arguments = (stored, 0, shape, strides, b"\x89", b"ccollections\nOrderedDict\n)R")
        items += [_pickled(name), b"ctorch._utils\n_rebuild_tensor_v2\n", _pickled(arguments), b"R"]
        sizes.append((count, count * BITS[kind] // 8))
    state = b"\x80\x02}(" + b"".join(items) + b"u."
    if not legacy:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", state)
            for key, (_, size) in enumerate(sizes):
                archive.writestr(f"archive/data/{key}", bytes(size))
            archive.writestr("archive/version", "3\n")
        return str(path)
    start = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.\x80\x02M\xe9\x03.\x80\x02}."
    keys = b"\x80\x02" + _pickled([str(key) for key in range(len(sizes))]) + b"."
    pieces, end = [], 0
    for count, size in sizes:
        pieces.append((end, struct.pack("<q", count)))
        end += 8 + size
    return _write(path, start + state + keys, end, pieces)


def _unet(context, width=320):
    return {
        "input_blocks.0.0.weight": (width, 4, 3, 3),
        "input_blocks.4.1.transformer_blocks.0.attn2.to_k.weight": (2 * width, context),
        "out.2.weight": (4, width, 3, 3),
    }


def _flux(width=3072):
    return {"img_in.weight": (width, 64), "double_blocks.0.img_attn.norm.key_norm.scale": (128,)}


def _hunyuan(width):
    refiner = {"txt_in.individual_token_refiner.blocks.0.norm1.weight": (width,)}
    return refiner | {
        "img_in.proj.weight": (width, 16, 1, 2, 2),
        "double_blocks.0.img_attn.norm.key_norm.scale": (128,),
    }


def _lumina(width):
    return {
        "cap_embedder.1.weight": (width, 2560),
        "noise_refiner.0.attention.k_norm.weight": (96,),
    }


def _wan(width, channels):
    return {
        "head.modulation": (1, 2, width),
        "head.head.weight": (4 * channels, width),
        "blocks.0.ffn.0.weight": (256, width),
    }


def _ltx(width):
    return {
        "adaln_single.emb.timestep_embedder.linear_1.bias": (width,),
        "transformer_blocks.0.attn2.to_k.weight": (width, width),
    }


def _clip(width):
    return {
        "text_model.embeddings.token_embedding.weight": (49408, width),
        "text_model.encoder.layers.0.mlp.fc1.weight": (4 * width, width),
    }


def _t5(words):
    return {
        "shared.weight": (words, 4096),
        "encoder.block.0.layer.0.SelfAttention.k.weight": (4096, 4096),
    }


def _decoder(width, words, *more):
    return {
        "model.embed_tokens.weight": (words, width),
        "model.layers.0.input_layernorm.weight": (width,),
        "model.layers.0.self_attn.k_proj.weight": (512, width),
    } | {f"model.layers.0.{name}": (128,) for name in more}


_GAMMA = {"decoder.middle.0.residual.0.gamma": (384, 1, 1, 1)}
_MARKS = {
    "sd15": _unet(768),
    "sd2": _unet(1024),
    "sdxl": _unet(2048),
    "sdxl-refiner": _unet(1280, 384),
    "svd": _unet(1024) | {"input_blocks.1.1.time_stack.0.attn1.to_q.weight": (320, 320)},
    "sd3": {"joint_blocks.0.context_block.attn.qkv.weight": (4608, 1536)},
    "flux": _flux(),
    "flux2": _flux(6144) | {"double_stream_modulation_img.lin.weight": (256, 6144)},
    "chroma": _flux() | {"distilled_guidance_layer.norms.0.scale": (5120,)},
    "hunyuan-video": _hunyuan(3072),
    "hunyuan-video-1.5": _hunyuan(2048) | {"vision_in.proj.0.weight": (1152,)},
    "lumina2": _lumina(2304),
    "z-image": _lumina(3840),
    "qwen-image": {"txt_norm.weight": (3584,), "img_in.weight": (3072, 64)},
    "krea2": {"txtfusion.projector.weight": (1, 12), "first.weight": (6144, 64)},
    "wan": _wan(5120, 16),
    "wan-5b": _wan(3072, 48),
    "ltxv": _ltx(2048),
    "ltx2": _ltx(4096) | {"audio_adaln_single.linear.weight": (256, 2048)},
    "minimax-h3": {"video_patch_proj.weight": (5376, 96), "audio_patch_proj.weight": (5376, 32)},
    "hidream": {"caption_projection.0.linear.weight": (2560, 4096)},
    "sd-vae": {"decoder.conv_in.weight": (512, 4, 3, 3)},
    "flux-vae": {"decoder.conv_in.weight": (512, 16, 3, 3)},
    "flux2-vae": {"decoder.conv_in.weight": (512, 32, 3, 3), "bn.running_mean": (128,)},
    "wan-vae": _GAMMA | {"decoder.conv1.weight": (384, 16, 3, 3, 3)},
    "wan22-vae": _GAMMA | {"decoder.conv1.weight": (1024, 48, 3, 3, 3)},
    "hunyuan-video-vae": {"decoder.conv_in.conv.weight": (512, 16, 3, 3, 3)},
    "hunyuan-video-1.5-vae": {"decoder.conv_in.conv.weight": (1024, 32, 3, 3, 3)},
    "ltx-vae": {"decoder.up_blocks.0.res_blocks.0.conv1.conv.weight": (512, 512, 3, 3, 3)},
    "clip_l": _clip(768),
    "clip_h": _clip(1024),
    "clip_g": _clip(1280),
    "t5": _t5(32128),
    "umt5": _t5(256384),
    "llama": _decoder(4096, 128256),
    "qwen2": _decoder(3584, 152064, "self_attn.k_proj.bias"),
    "qwen3": _decoder(2560, 151936, "self_attn.q_norm.weight"),
    "gemma2": _decoder(2304, 256000, "pre_feedforward_layernorm.weight"),
    "gemma3": _decoder(3840, 262208, "pre_feedforward_layernorm.weight", "self_attn.q_norm.weight"),
    "clip-vision": {
        "vision_model.embeddings.patch_embedding.weight": (1280, 3, 14, 14),
        "vision_model.embeddings.class_embedding": (1280,),
    },
    "esrgan": {
        "conv_first.weight": (64, 3, 3, 3),
        "body.0.rdb1.conv1.weight": (32, 64, 3, 3),
        "conv_up1.weight": (64, 64, 3, 3),
        "conv_up2.weight": (64, 64, 3, 3),
    },
    "controlnet": _unet(2048) | {"input_hint_block.0.weight": (16, 3, 3, 3)},
    "lora": {
        "diffusion_model.blocks.0.cross_attn.k.lora_down.weight": (32, 5120),
        "diffusion_model.blocks.0.cross_attn.k.lora_up.weight": (5120, 32),
    },
}
FAMILIES = tuple(_MARKS)


def elements(tensors):
    return sum(math.prod(shape) for _, _, shape, _ in _entries(tensors, "F16"))


def prefixed(prefix, tensors):
    return {prefix + name: spec for name, spec in tensors.items()}


def model(family, parameters=None, prefix=""):
    """One of `FAMILIES`, filled up to exactly `parameters` elements if that is given."""
    tensors = dict(_MARKS[family])
    if parameters is not None:
        rows, rest = divmod(parameters - elements(tensors), 1024)
        assert rows >= 0, f"{family} has {elements(tensors):,} parameters in its marks alone"
        tensors |= {"filler.weight": (rows, 1024), "filler.bias": (rest,)}
    return prefixed(prefix, tensors)


def checkpoint(family="sdxl", parameters=None):
    """A diffusion model of `parameters`, with its VAE and text encoders at their true sizes."""
    encoders = {
        "sd15": [("clip_l", 123_060_480, "cond_stage_model.transformer.")],
        "sdxl": [
            ("clip_l", 123_060_480, "conditioner.embedders.0.transformer."),
            ("clip_g", 694_659_840, "conditioner.embedders.1.model."),
        ],
    }
    others = [
        ("clip_l", 123_060_480, "text_encoders.clip_l.transformer."),
        ("t5", 4_762_310_656, "text_encoders.t5xxl.transformer."),
        ("flux-vae", 83_819_683, "vae."),
    ]
    vae = ("sd-vae", 83_653_863, "first_stage_model.")
    tensors = model(family, parameters, "model.diffusion_model.")
    for part in [*encoders[family], vae] if family in encoders else others:
        tensors |= model(*part)
    return tensors
