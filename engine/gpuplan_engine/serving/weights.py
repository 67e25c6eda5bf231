"""The weights that each GPU holds, or the reason that they are not known."""

from collections import Counter

import msgspec

from ..architectures.description import Architecture, Parameter
from ..architectures.weights import storage_method, stored_bytes
from ..catalog.gpus import capability
from ..core.errors import InputError
from ..core.units import format_size
from .job import Engine, Job, Span, around, exactly
from .llama_cpp_engine import BLOCKS
from .model import warning
from .sharding import MATRICES, pieces

# After llama.cpp's llama-quant.cpp: the type of most matrices, and of the output.
_RECIPES = {
    "q8_0": ("q8_0", "q8_0"),
    "q6_k": ("q6_k", "q6_k"),
    "q5_k_m": ("q5_k", "q6_k"),
    "q4_k_m": ("q4_k", "q6_k"),
    "q4_0": ("q4_0", "q6_k"),
}
_FOR_ODD_ROWS = {"q4_k": "q5_0", "q5_k": "q5_1", "q6_k": "q8_0"}
_LEAST_CAPABILITY = {"fp8": (8, 9), "mxfp4": (7, 5)}  # transformers' quantizers/


class Weights(msgspec.Struct, frozen=True, kw_only=True):
    """`total` is the whole model's, and `stages` what each of an engine's stages holds."""

    total: int
    stages: tuple[Span, ...]
    assumption: str


def _bytes_as(parameter: Parameter, name: str) -> int:
    row = parameter.shape[-2 if parameter.transposed else -1]
    if row % BLOCKS[name][0]:
        name = _FOR_ODD_ROWS.get(name, "f16")
    block, size = BLOCKS["f16" if row % BLOCKS[name][0] else name]
    return parameter.elements // block * size


def _converted_bytes(job: Job, parameter: Parameter, mxfp4: bool) -> int:
    """A parameter's size in a GGUF file that is yet to be made."""
    quant, layers, index = job.request.quant, job.model.layers, parameter.layer or 0
    if parameter.role not in MATRICES:
        return 4 * parameter.elements
    if mxfp4 and parameter.role == "expert":
        return _bytes_as(parameter, "mxfp4")
    if quant is None:
        return _bytes_as(parameter, "f32" if job.dtype == "fp32" else "f16")
    usual, output = _RECIPES[quant]
    # The _m recipes give values and down projections more bits in about half of the layers.
    favoured = not layers // 8 <= index < 7 * layers // 8 or (index - layers // 8) % 3 == 2
    sensitive = any(part in parameter.name for part in ("v_proj", "down_proj"))
    raised = quant.endswith("_m") and favoured and sensitive
    is_output = parameter.role == "head" or parameter.tied
    return _bytes_as(parameter, output if raised or is_output else usual)


def _by_layers(sizes: dict[int | None, int], engine: Engine) -> list[int]:
    return [sum(sizes.get(place, 0) for place in stage) for stage in engine.stages]


def _converted(engine: Engine, architecture: Architecture) -> Weights:
    job = engine.job
    mxfp4 = (architecture.quantization or {}).get("quant_method") == "mxfp4"
    sizes: Counter[int | None] = Counter()
    for parameter in architecture.parameters:
        if not parameter.vision:
            place = job.model.layers if parameter.layer is None else parameter.layer
            on_host = parameter.role == "embedding" and not parameter.tied
            sizes[None if on_host else place] += _converted_bytes(job, parameter, mxfp4)
    margin = 0.05 if job.request.quant else 0.01
    form = job.request.quant or f"{job.dtype} (--quant)"
    return Weights(
        total=sizes.total(),
        stages=tuple(around(size, 1 - margin, 1 + margin) for size in _by_layers(sizes, engine)),
        assumption=f"The model is converted to GGUF as {form}{', with MXFP4 experts' * mxfp4}, "
        f"within {margin:.0%}, and its input embeddings stay in RAM. Name a GGUF file to be exact.",
    )


def _unpacked(engine: Engine, method: str | None) -> bool:
    """Whether transformers expands a packed checkpoint as it loads it. Adds a notice if it may."""
    job = engine.job
    if job.request.engine != "transformers" or method not in _LEAST_CAPABILITY:
        return False
    if job.gpu and capability(job.gpu) < _LEAST_CAPABILITY[method]:
        message = f"transformers has no {method} kernels for the {job.gpu.name}, and unpacks them."
        engine.notices.append(warning("weights-unpacked", f"The weights are {method}. {message}"))
        return True
    if method == "mxfp4":
        message = (
            "Without the packages triton and kernels, transformers unpacks MXFP4 experts to "
            "almost four times the size counted here."
        )
        engine.notices.append(warning("needs-package", message))
    return False


def _loaded(engine: Engine, architecture: Architecture) -> Weights | str:
    job = engine.job
    try:
        method = storage_method(architecture, job.request.quant)
    except InputError as error:
        if error.code != "unsupported-model":
            raise
        return error.message
    if _unpacked(engine, method):
        architecture, method = msgspec.structs.replace(architecture, quantization=None), None
    sizes = stored_bytes(architecture, job.dtype, job.request.quant)
    share = sum(sizes[p.name] // pieces(job, p) for p in architecture.parameters)
    margin = 0.08 if method else 0.03 if job.request.gpus > 1 else 0.02
    form = f"{method}, and stay packed on the card" if method else job.dtype
    return Weights(
        total=sum(sizes.values()),
        stages=(around(share, 0.99, 1 + margin),),
        assumption=f"Weights are {form}; buffers and padding add up to {margin:.0%}.",
    )


def weights_of(engine: Engine) -> Weights | str:
    """A string says why they are not known."""
    job = engine.job
    model, request = job.model, job.request
    if total := request.weight_bytes:
        even = len(engine.stages) == 1
        places = model.layers + 1
        shares = [total / request.gpus if even else total * len(s) / places for s in engine.stages]
        return Weights(
            total=total,
            stages=tuple(around(size, 1, 1.05 if request.gpus > 1 else 1) for size in shares),
            assumption=f"The weights are the {format_size(total)} given, all of it on the GPUs.",
        )
    if model.source == "gguf" and request.engine != "llama.cpp":
        return f"{request.engine} does not hold a GGUF file's weights as they are stored."
    if model.file_bytes:
        on_host = format_size(model.file_bytes.get(None, 0))
        return Weights(
            total=sum(model.file_bytes.values()),
            stages=tuple(map(exactly, _by_layers(model.file_bytes, engine))),
            assumption=f"Weights are the file's tensors, less {on_host} that stay off the GPU.",
        )
    if model.architecture is None:
        return {
            "gguf": "The file holds no layer's weights.",
            "flags": "Dimensions do not give the size of the weights.",
            "config": f"The parameters of {model.name} are not known.",
        }[model.source]
    if request.engine == "llama.cpp":
        return _converted(engine, model.architecture)
    return _loaded(engine, model.architecture)
