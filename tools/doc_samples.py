"""Made-up files under the names that the manual's commands use. Weight files are sparse."""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

from doc_commands import ROOT
from gpuplan_engine.sources.examples import EXAMPLES

TRAIN = """\
import argparse
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--batch-size", type=int, default=8)
parser.add_argument("--steps", type=int, default=8)
args = parser.parse_args()
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
model = nn.Sequential(nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)).to(device)
optimizer = torch.optim.AdamW(model.parameters())
count = args.batch_size * args.steps
data = TensorDataset(torch.randn(count, 512), torch.randint(10, (count,)))
total, start = 0.0, time.perf_counter()
for x, y in DataLoader(data, batch_size=args.batch_size):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
    loss.backward()
    optimizer.step()
    total += loss.item()
print(f"loss: {total / args.steps:.4f}")
print(f"samples_per_second: {count / (time.perf_counter() - start):.1f}", file=sys.stderr)
"""
NET = """\
from torch import nn


class Net(nn.Sequential):
    def __init__(self, width=64):
        pooled = nn.AdaptiveAvgPool2d(1), nn.Flatten()
        super().__init__(nn.Conv2d(3, width, 3), nn.ReLU(), *pooled, nn.Linear(width, 10))
"""
OOM = (
    "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has a total capacity of 14.56 GiB of "
    "which 1.12 GiB is free. Including non-PyTorch memory, this process has 13.44 GiB memory in "
    "use. Of the allocated memory 12.90 GiB is allocated by PyTorch, and 410.00 MiB is reserved "
    "by PyTorch but unallocated."
)
_VRAMCARD = {
    "schema": "vramcard@0.1.0-alpha",
    "generated_at": "2026-03-01T10:00:00+00:00",
    "gpu": {"index": 0, "name": "NVIDIA GeForce RTX 4080", "total_vram_mb": 16376},
    "environment": {"os_name": "Linux"},
    "stack": {"nvml_available": True},
    "memory": {"driver_total_mb": 16376, "driver_free_at_scan_mb": 16000},
}


def of_tests(name: str) -> Any:
    """One of the test suite's builders or stand-ins."""
    if str(ROOT / "tests") not in sys.path:
        sys.path.append(str(ROOT / "tests"))
    return importlib.import_module(name)


def _write(path: Path, content: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes):
        path.write_bytes(content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def _qwen(width: int, inner: int, layers: int, heads: int) -> dict[str, Any]:
    return {
        "model_type": "qwen3",
        "architectures": ["Qwen3ForCausalLM"],
        "hidden_size": width,
        "intermediate_size": inner,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": 8,
        "head_dim": 128,
        "max_position_embeddings": 40960,
        "vocab_size": 151936,
        "torch_dtype": "bfloat16",
    }


def _gguf(path: Path) -> None:
    tensors = {"token_embd.weight": (32000, 4096), "output.weight": (32000, 4096)}
    tensors |= {f"blk.{i}.ffn_up.weight": (5 * 12288, 4096) for i in range(32)}
    sizes = {"block_count": 32, "context_length": 40960, "embedding_length": 4096}
    sizes |= {"feed_forward_length": 12288, "attention.head_count": 32}
    keys = {f"qwen3.{key}": n for key, n in (sizes | {"attention.head_count_kv": 8}).items()}
    metadata = {"general.architecture": "qwen3", **keys}
    of_tests("weight_files").write_gguf(path, tensors, "Q4_K", metadata)


def write_hub(folder: Path) -> None:
    """A folder for each repository."""
    _write(folder / "openai-community/gpt2/config.json", EXAMPLES["example:gpt2"])
    _write(folder / "Qwen/Qwen3-8B/config.json", _qwen(4096, 12288, 36, 32))
    _write(folder / "Qwen/Qwen3-32B/config.json", _qwen(5120, 25600, 64, 64))
    weights = folder / "openai-community/gpt2/model.safetensors"
    of_tests("weight_files").write_safetensors(weights, {"wte.weight": (50257, 768)}, "F32")
    _gguf(folder / "unsloth/Qwen3-8B-GGUF/Qwen3-8B-Q4_K_M.gguf")


def _models(work: Path, comfy: Path) -> None:
    files, graphs = of_tests("weight_files"), of_tests("workflow_graphs")
    for path, family, parameters in (
        (work / "flux1-dev", "flux", 11_900_000_000),
        (work / "t5xxl_fp16", "t5", 4_760_000_000),
        (work / "ae", "flux-vae", 83_800_000),
        (comfy / "models/diffusion_models/wan", "wan", 14_300_000_000),
        (comfy / "models/text_encoders/umt5_xxl_fp8", "umt5", 5_680_000_000),
        (comfy / "models/vae/wan_vae", "wan-vae", 127_000_000),
    ):
        files.write_safetensors(f"{path}.safetensors", files.model(family, parameters))
    checkpoint = work / "models/checkpoints/sd_xl_base_1.0.safetensors"
    files.write_safetensors(checkpoint, files.checkpoint("sdxl", 2_570_000_000))
    for name in ("model.gguf", "Qwen3-32B-Q4_K_M.gguf"):
        _gguf(work / name)
    _write(work / "wan.json", graphs.text_to_video())
    for picture in (work / "picture.png", comfy / "output/picture.png"):
        _write(picture, graphs.png(prompt=graphs.text_to_video()))


def _result(rate: float) -> dict[str, Any]:
    metrics = [{"name": "samples_per_sec", "value": rate}]
    return {"metadata": {"device": "cpu"}, "results": [{"name": "train", "metrics": metrics}]}


def write_samples(work: Path, user: Path) -> None:
    """`work` is the working folder, and `user` is `~`."""
    outcomes = of_tests("outcomes")
    pair = {"baseline_json_path": "baseline.json", "optimized_json_path": "optimized.json"}
    named = {
        "train.py": TRAIN,
        "test_train.py": "def test_the_model_loads():\n    import net\n",
        "net.py": NET,
        "a.py": "sum(range(4_000_000))\n",
        "b.py": "sum(range(1_000_000))\n",
        "train.log": f"torch.OutOfMemoryError: {OOM}\n",
        "config.json": EXAMPLES["example:llama-3.1-8b"],
        "system.vramcard.json": _VRAMCARD,
        "profiles/0123456789ab.json": of_tests("comfy_server").vramsuite_profile(),
        "pairs.json": [pair | {"workload_name": "train"}],
        "baseline.json": _result(100),
        "optimized.json": _result(150),
        "before.json": _result(100),
        "after.json": _result(150),
        **{f"before/{n}.json": _result(100 + n) for n in range(5)},
        **{f"after/{n}.json": _result(150 + n) for n in range(5)},
    }
    for name, content in named.items():
        _write(work / name, content)
    outcomes.write_rows(outcomes.made_up(outcomes.planted), work / "rows.json")
    _models(work, user / "ComfyUI")
    _write(user / "ComfyUI/main.py", "")
    (user / "ComfyUI/.venv").symlink_to(sys.prefix)
