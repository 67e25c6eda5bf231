"""Fuzzes the binary readers with atheris, one after another, each under a memory cap. For Linux.

    pip install --target /tmp/atheris atheris
    PYTHONPATH=/tmp/atheris python tools/fuzz_readers.py /tmp/fuzz [READER ...] [--seconds 180]

A finding is an exception that is not ours, an input that takes too long, or memory past the cap.
Each is saved in the folder with its traceback. A later run in that folder goes on from its inputs.
"""

import argparse
import contextlib
import importlib
import io
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import time
import traceback
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

CAP_BYTES = 1 << 30
SLOW_SECONDS = 5
READERS = ("safetensors", "gguf", "pickle", "torch", "media", "prices")
EDGES = (0, 1, 2, 3, 31, 255, 4097, 2**16, 2**31 - 1, 2**32 - 1, 2**62, 2**63 - 1, 2**64 - 1)
ODD = (b"null", b"true", b"[]", b"{}", b'""', b"-1", b"0.5", b"1e999", b'"\\ud800"', b"[[1]]")
VALUE = re.compile(rb'[0-9]+|\[[0-9, ]*\]|"[^"]*"')
PRICES = (
    b"instance_name,location,price,cpu,memory,gpu_count,gpu_name,gpu_memory,spot,flags\n"
    b"n1-standard-8,us-east1-b,1.5,8,30,1,T4,16,False,\n"
)


class TooSlow(BaseException):
    pass


def zipped(entries: dict[str, bytes], method: int = zipfile.ZIP_STORED) -> bytes:
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return data.getvalue()


def written(name: str, data: bytes, hole: int = 0) -> str:
    """The hole stands for the weights, so that a header that claims some is believed."""
    with open(name, "wb") as file:
        file.write(data)
        file.truncate(len(data) + hole)
    return name


def seeds(reader: str) -> list[bytes]:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    files, graphs = map(importlib.import_module, ("weight_files", "workflow_graphs"))

    def start(path: str) -> bytes:
        with open(path, "rb") as file:
            return file.read(4096).rstrip(b"\0") + bytes(16)

    small = {"a.weight": (4, 8), "a.bias": ("F32", (4,))}
    models = [files.model(family) for family in files.FAMILIES]
    if reader == "safetensors":
        packed = [
            {"a.qweight": ("I32", (8, 64)), "a.qzeros": ("I32", (1, 8)), "a.scales": (1, 64)},
            {"a.weight": ("U8", (64, 1)), "a.weight.absmax": ("F32", (2,))}
            | {"a.weight.quant_state.bitsandbytes__nf4": ("U8", (9,))},
            {"a_blocks": ("U8", (4, 2, 16)), "a_scales": ("U8", (4, 2))},
            {"a.weight": ("U8", (4, 8)), "a.weight_scale": ("F8_E4M3", (4, 1))},
        ]
        stated = {"_quantization_metadata": '{"layers": {"a": {"format": "nvfp4"}}}'}
        headers = [start(files.write_safetensors("seed", each)) for each in models]
        headers += [start(files.write_safetensors("seed", each, "F16", stated)) for each in packed]
        return [header[8:].rstrip(b"\0") for header in headers]
    if reader == "gguf":
        sizes = {"block_count": 2, "embedding_length": 64, "context_length": 64, "expert_count": 2}
        sizes |= {f"attention.{key}": 4 for key in ("head_count", "sliding_window", "kv_lora_rank")}
        sizes |= {f"ssm.{key}": 4 for key in ("conv_kernel", "inner_size", "state_size")}
        tensors = {"token_embd.weight": (64, 64), "blk.0.attn_k.weight": (64, 64)}
        found = [start(files.write_gguf("seed", each, "Q8_0")) for each in models]
        for family in ("llama", "gemma3", "deepseek2", "jamba", "qwen3next", "lfm2"):
            keys = {f"{family}.{key}": size for key, size in sizes.items()}
            more = {"general.architecture": family, "tokenizer.ggml.tokens": ["a", "b"]}
            for order in "<>":
                found.append(start(files.write_gguf("seed", tensors, "Q4_0", more | keys, order)))
        return found
    if reader in ("pickle", "torch"):
        whole = [Path(files.write_torch("seed", small, legacy=old)).read_bytes() for old in (0, 1)]
        state = zipfile.ZipFile(io.BytesIO(whole[0])).read("archive/data.pkl")
        call = b"\x80\x04\x8c\x01a\x8c\x01b\x93\x94)\x81}(\x8c\x08_modules" + state[2:-1] + b"ub."
        deflated = zipped({"a/data.pkl": state}, zipfile.ZIP_DEFLATED)
        return [state, call] if reader == "pickle" else [*whole, deflated]
    if reader == "media":
        prompt = graphs.text_to_video()
        exif = b"Exif\0\0" + graphs.exif(prompt=prompt)
        return [
            b"\xff\xd8\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + b"\xff\xda\0\2",
            *(graphs.png(kind, prompt=prompt) for kind in (b"tEXt", b"zTXt", b"iTXt")),
            *(
                make(**texts)
                for make in (graphs.png, graphs.webp, graphs.mp4, graphs.webm)
                for texts in ({"workflow": graphs.as_ui(prompt)}, {"comment": 1}, {"prompt": 1})
            ),
        ]
    return [zipped({"gcp.csv": PRICES}, way) for way in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)]


def target(reader: str) -> Callable[[bytes], object]:
    """Each goes as far as the command's report, and the report is encoded."""
    import msgspec

    from gpuplan_engine import api
    from gpuplan_engine.prices import gpuhunt, listings

    def inspect(path: str) -> None:
        msgspec.to_builtins(api.inspect_weights(api.InspectRequest(source=path)))

    def safetensors(data: bytes) -> None:
        end = max(map(int, re.findall(rb"([0-9]{1,12})\]\}", data)), default=0)
        inspect(written("a.safetensors", len(data).to_bytes(8, "little") + data, end))
        inspect(written("a.safetensors", data))

    def gguf(data: bytes) -> None:
        inspect(path := written("a.gguf", data, 2**36))
        msgspec.to_builtins(api.kv_cache(api.KvCacheRequest(model=path, gpu="t4", seq_len=64)))

    def pickle(data: bytes) -> None:
        storages = {f"a/data/{key}": bytes(256) for key in range(3)}
        inspect(written("a.pt", zipped({"a/data.pkl": data} | storages)))

    def media(data: bytes) -> None:
        request = api.WorkflowsRequest(paths=(written("a.png", data),))
        msgspec.to_builtins(api.analyze_workflows(request))

    def prices(data: bytes) -> None:
        with contextlib.suppress(listings.Refused):
            gpuhunt.parse(gpuhunt.unzip(data, "gcp"), "gcp")

    def torch(data: bytes) -> None:
        inspect(written("a.pt", data))

    return {each.__name__: each for each in (safetensors, gguf, pickle, torch, media, prices)}[
        reader
    ]


def with_an_edge(data: bytes, dice: random.Random) -> bytes:
    """Lengths, counts and JSON values at their limits, which changed bits rarely reach."""
    if dice.random() < 0.5 and (values := list(VALUE.finditer(data))):
        first, last = dice.choice(values).span()
        new = dice.choice([*ODD, *(b"%d" % edge for edge in EDGES)]).ljust(last - first)
    else:
        width, first = dice.choice((2, 4, 8)), dice.randrange(len(data) + 1)
        new = (dice.choice(EDGES) % 256**width).to_bytes(width)[:: dice.choice((1, -1))]
        last = first + width
    return data[:first] + new + data[last:]


def fuzz(reader: str, seconds: float) -> None:
    """In the reader's own folder and process. libFuzzer never returns, so this ends the process."""
    atheris = importlib.import_module("atheris")
    Path("inputs").mkdir(exist_ok=True)
    with atheris.instrument_imports(include=["gpuplan_engine", "pickletools"]):
        from gpuplan_engine.core.errors import GpuplanError

        read, samples = target(reader), seeds(reader)
        for number, sample in enumerate(samples):
            Path("inputs", f"seed-{number}").write_bytes(sample)
            with contextlib.suppress(GpuplanError):
                read(sample)  # so that what is imported on use is instrumented
    tally: dict[str, Any] = {"reader": reader, "inputs": 0, "slowest_seconds": 0, "findings": []}

    def too_slow(*_: object) -> None:
        raise TooSlow

    def one(data: bytes) -> None:
        before = time.process_time()
        signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
        try:
            read(data)
        except GpuplanError:
            pass
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            place = [frames[0], *(each for each in frames if "gpuplan_engine" in each.filename)][-1]
            name = f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if name not in tally["findings"]:
                tally["findings"].append(name)
                Path(f"{name}.bin").write_bytes(data)
                Path(f"{name}.txt").write_text(traceback.format_exc(), errors="replace")
        signal.setitimer(signal.ITIMER_PROF, 0)
        now = time.process_time()
        tally["inputs"] += 1
        tally["slowest_seconds"] = round(max(tally["slowest_seconds"], now - before), 2)
        if now - began > seconds:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(json.dumps(tally | {"cpu_seconds": seconds, "peak_mib": peak}), flush=True)
            os._exit(bool(tally["findings"]))

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        dice = random.Random(seed)
        changed = with_an_edge(data, dice) if dice.random() < 0.4 else atheris.Mutate(data, most)
        return bytes(changed[:most])

    signal.signal(signal.SIGPROF, too_slow)
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    began = time.process_time()
    atheris.Setup([sys.argv[0], "inputs", "-max_len=8192", "-seed=1"], one, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("readers", nargs="*", help=", ".join(READERS))
    parser.add_argument("--seconds", type=float, default=180, help="of CPU time, for each reader")
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if unknown := set(given.readers) - set(READERS):
        parser.error(f"there is no reader {min(unknown)}")
    if given.child:
        fuzz(given.readers[0], given.seconds)
    failed = False
    for reader in given.readers or READERS:
        (folder := given.folder.absolute() / reader).mkdir(parents=True, exist_ok=True)
        command = [sys.executable, __file__, ".", reader, f"--seconds={given.seconds}", "--child"]
        private = os.environ | {"GPUPLAN_HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        with (folder / "log").open("wb") as log:
            if subprocess.run(command, cwd=folder, env=private, stderr=log).returncode:
                print(f"{reader}: see {folder}", flush=True)
                failed = True
    return failed


if __name__ == "__main__":
    sys.exit(main())
