"""Operators that torch composes differently on CUDA than on meta, and their installation.

They are replaced in the dispatcher, which also reaches calls made from inside torch.
"""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from ..record import reads, values
from ..record.recorder import Recorder
from . import attention, autocast, recurrent

Tensor = torch.Tensor
aten: Any = torch.ops.aten


def _dropout(x: Tensor, p: float, train: bool) -> Any:
    """CUDA keeps a one-byte mask; the generic form keeps one as wide as the input."""
    if not train or p == 0:
        return x
    return aten.native_dropout(x, p, train)[0]


def _softmax(primitive: Any) -> Callable[..., Any]:
    def run(x: Tensor, dim: int, dtype: torch.dtype | None = None) -> Any:
        if x.dtype == torch.float16 and dtype == torch.float32:
            return primitive(x, dim, True)  # one kernel, with no upcast copy
        return primitive(x if dtype is None else x.to(dtype), dim, False)

    return run


class _KeepsInputs(torch.autograd.Function):
    """A fused kernel that saves its inputs and `kept` fp32 numbers for the backward pass."""

    @staticmethod
    def forward(ctx: Any, by: Recorder, shape: Any, kept: int, *inputs: Tensor) -> Tensor:
        out = inputs[0].new_empty(shape)
        ctx.meter, ctx.size = by.meter, inputs[0].nbytes + out.nbytes + 4 * kept
        ctx.meter.stream(ctx.size, out.element_size())
        ctx.save_for_backward(*inputs, out.new_empty(kept, dtype=torch.float32))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.needs_input_grad[3:], strict=False)
        ctx.meter.stream(2 * ctx.size, grad.element_size())
        return (*[None] * 3, *(t.new_empty(t.shape) if needed else None for t, needed in pairs))


def _rms_norm(
    by: Recorder, x: Tensor, shape: list[int], weight: Tensor | None = None, eps: Any = None
) -> Any:
    if list(x.shape[-len(shape) :]) != list(shape):
        raise RuntimeError(f"rms_norm over shape {list(shape)} got input {list(x.shape)}")
    if weight is not None and weight.dtype != x.dtype:  # CUDA fuses equal dtypes only
        wide = x.float()
        dims = tuple(range(-len(shape), 0))
        return (wide * wide.pow(2).mean(dims, keepdim=True).rsqrt() * weight).to(x.dtype)
    inputs = [x.contiguous()] if weight is None else [x.contiguous(), weight]
    return _KeepsInputs.apply(by, x.shape, x.numel() // math.prod(shape), *inputs)


def _ctc_loss(recorder: Recorder) -> Callable[..., Any]:
    def run(scores: Tensor, targets: Tensor, _: Any, lengths: Any, *options: Any) -> Any:
        if isinstance(lengths, Tensor):
            if not values.known(lengths):
                reads.refuse("aten::ctc_loss")
            with recorder.paused():
                lengths = values.read(lengths).flatten().tolist()
        # The forward variables, and the backward ones that the gradient adds.
        cells = 2 * scores.numel() // scores.shape[-1] * (2 * max(lengths) + 1)
        unreduced = len(options) > 1 and options[1] == 0
        return _KeepsInputs.apply(recorder, (len(lengths),) if unreduced else (), cells, scores)

    return run


def without_facade(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def run(*args: Any, **kwargs: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return kernel(*args, **kwargs)

    return run


def of_cuda(wanted_attention: str, recorder: Recorder) -> dict[Any, Callable[..., Any]]:
    kernels: dict[Any, Callable[..., Any]] = {
        aten.scaled_dot_product_attention.default: attention.kernel(wanted_attention, recorder),
        aten.dropout.default: _dropout,
        aten.softmax.int: _softmax(aten._softmax),
        aten.log_softmax.int: _softmax(aten._log_softmax),
        aten.ctc_loss.Tensor: _ctc_loss(recorder),
        aten.ctc_loss.IntList: _ctc_loss(recorder),
    }
    if hasattr(aten, "_fused_rms_norm_backward"):  # torch 2.9 and newer
        kernels[aten.rms_norm.default] = functools.partial(_rms_norm, recorder)
    for name in recurrent.GATES:
        kernels[getattr(aten, name).input] = recurrent.kernel(name, False, recorder)
        kernels[getattr(aten, name).data] = recurrent.kernel(name, True, recorder)
    return kernels


def install(kernels: dict[Any, Callable[..., Any]], recorder: Recorder, undo: ExitStack) -> None:
    library = torch.library.Library("aten", "IMPL")
    undo.callback(library._destroy)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # torch warns of every kernel that is replaced
        for overload, kernel in kernels.items():
            library.impl(overload, without_facade(kernel), "AutogradMeta")
        autocast.install(library, undo)
    recorder.overrides.update(kernels)
