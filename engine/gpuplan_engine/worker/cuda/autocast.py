"""CUDA's autocast for meta tensors.

torch's own kernels skip any tensor that is not on a GPU, so ours take their place on the same
dispatch key. `torch.autocast("cuda")`, and checkpointing's restoring of it, then work unchanged.
The installed torch says which operators are cast; the groups are those of ATen's autocast_mode.h.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from ..patching import replace

_KEY = torch._C.DispatchKey.AutocastCUDA
_KEYS = torch._C.DispatchKeySet(_KEY)

# Every autocast operator that is in none of these groups runs in fp32.
_LOWER = frozenset(
    "_convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d "
    "convolution cudnn_convolution cudnn_convolution_transpose prelu addmm addmv addr matmul "
    "einsum mm mv linalg_vecdot linear addbmm baddbmm bmm chain_matmul linalg_multi_dot "
    "_thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell "
    "_scaled_dot_product_flash_attention scaled_dot_product_attention".split()
)
_FP32_RESULT = frozenset(
    "prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum".split()
)
_WIDEST = frozenset(
    "addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot "
    "scatter_add".split()
)
_LEFT_ALONE = frozenset(("binary_cross_entropy", "_cudnn_rnn"))  # the first raises, as on CUDA


def _eligible(value: Any) -> bool:
    return (
        isinstance(value, torch.Tensor)
        and value.is_meta
        and value.dtype in (torch.float32, torch.float16, torch.bfloat16)
    )


def switched_off() -> Any:
    return torch._C._ExcludeDispatchKeyGuard(_KEYS)


class _Caster:
    def __init__(self) -> None:
        self.weights: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}

    def cast(self, value: Any, dtype: torch.dtype) -> Any:
        if isinstance(value, (list, tuple)):
            return [self.cast(item, dtype) for item in value]
        if not _eligible(value) or value.dtype == dtype:
            return value
        is_weight = value.dtype == torch.float32 and value.requires_grad and value.is_leaf
        if not is_weight or value._is_view() or not torch.is_autocast_cache_enabled():
            return value.to(dtype)
        if id(value) not in self.weights:
            self.weights[id(value)] = (value, value.to(dtype))
        return self.weights[id(value)][1]

    def kernel(self, name: str, overload: Any) -> Callable[..., Any]:
        names = [argument.name for argument in overload._schema.arguments]

        def run(*args: Any, **kwargs: Any) -> Any:
            lower = torch.get_autocast_dtype("cuda")
            with switched_off(), torch._C.DisableTorchFunction():
                if name in _FP32_RESULT:
                    given = {**dict(zip(names, args, strict=False)), **kwargs}
                    if _eligible(args[0]) and given.get("dtype") is None:
                        given["dtype"] = torch.float32
                    return overload(args[0], **{k: v for k, v in given.items() if k != names[0]})
                wide = any(_eligible(arg) and arg.dtype == torch.float32 for arg in args)
                dtype = lower if name in _LOWER or (name in _WIDEST and not wide) else torch.float32
                # The compiled kernels cast their last argument first.
                return overload(*self.cast(args[::-1], dtype)[::-1], **kwargs)

        return run


def _autocast_operators() -> Iterator[tuple[str, Any]]:
    for qualified in torch._C._dispatch_get_registrations_for_dispatch_key("AutocastCUDA"):
        namespace, _, rest = qualified.partition("::")
        name, _, overload = rest.partition(".")
        if namespace == "aten" and name not in _LEFT_ALONE:
            yield name, getattr(getattr(torch.ops.aten, name), overload or "default")


def install(library: torch.library.Library, undo: ExitStack) -> None:
    caster = _Caster()
    for name, overload in _autocast_operators():
        library.impl(overload, caster.kernel(name, overload), "AutocastCUDA")
    replace(undo, torch, "clear_autocast_cache", caster.weights.clear)
    # A CUDA tensor carries this key itself. Outside an autocast region it stays excluded.
    undo.enter_context(torch._C._IncludeDispatchKeyGuard(_KEY))
