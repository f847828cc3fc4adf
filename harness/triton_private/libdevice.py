"""The common functions of libdevice, for the interpreter, in which Triton's own give None."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.runtime import interpreter as stock

_AS_IN_TORCH = (
    "abs acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot "
    "isinf isnan lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc"
)
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {name: getattr(torch, name) for name in _AS_IN_TORCH.split()} | {
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda x: (x.abs() + 0.5).floor().copysign(x),
    "fast_dividef": torch.div,
    "div_rn": torch.div,
    "sqrt_rn": torch.sqrt,
    "fast_expf": torch.exp,
    "fast_logf": torch.log,
    "fast_tanhf": torch.tanh,
}


def provide_libdevice() -> None:
    """Each keeps the name of the one that it replaces, by which the compiler and a pickle know it."""
    for name, function in _FUNCTIONS.items():
        for module in (libdevice, cuda_libdevice):
            if hasattr(module, name):
                setattr(module, name, functools.wraps(getattr(module, name))(_interpreted(name, function)))


def _interpreted(name: str, function: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        semantic = stock.TritonSemantic(stock.interpreter_builder)
        tensors = [semantic.to_tensor(argument) for argument in arguments]
        first = semantic.broadcast_impl_value(tensors[0], tensors[-1])[0]
        if first.dtype not in (tl.float32, tl.float64):
            raise TypeError(f"libdevice.{name} is interpreted for float32 and float64, and was given {first.dtype}")
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():  # they are not the kernel's torch ops
            exact = function(*(torch.from_numpy(each.handle.data.astype(np.float64)) for each in tensors)).numpy()
        kind = tl.int1 if exact.dtype == bool else first.dtype
        handle = stock.TensorHandle(exact.astype(stock._get_np_dtype(kind)), kind)
        return tl.tensor(handle, tl.block_type(kind, first.shape) if first.shape else kind)

    return call
