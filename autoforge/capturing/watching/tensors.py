"""Reads a program's tensors, and spells its values as Python."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from autoforge.export.runtime.devices import PLAIN_TENSORS, dtype_name
from autoforge.task.model import TensorSpec


class Unfit(Exception):
    """Why an operation can have no task."""


def tensors_in(values: Iterable[Any]) -> Iterator[torch.Tensor]:
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether it is real memory with strides, unlike sparse, nested, meta and wrapped tensors."""
    with torch._C.DisableTorchFunction():
        is_special = tensor.is_meta or tensor.is_nested or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        return type(tensor) in PLAIN_TENSORS and tensor.layout == torch.strided and not is_special


def spec_of(tensor: torch.Tensor) -> TensorSpec:
    if tensor.is_contiguous():  # an axis of one element may have any stride
        return TensorSpec.contiguous(tensor.shape, dtype_name(tensor.dtype))
    return TensorSpec(tuple(tensor.shape), tensor.stride(), dtype_name(tensor.dtype))


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def ranges_of(tensors: Iterable[torch.Tensor]) -> dict[int, tuple[int, int]]:
    """Integers are often indices, which a task must draw inside their bounds."""
    wide = (torch.int16, torch.int32, torch.int64)
    return {at: (int(x.min()), int(x.max())) for at, x in enumerate(tensors) if x.dtype in wide and x.numel()}


def literal(value: Any) -> str:
    if type(value) is float and not math.isfinite(value):
        return f"float('{value}')"
    if value is None or type(value) in (bool, int, float, str):
        return repr(value)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout):
        return str(value)
    if type(value) is list:
        return f"[{', '.join(map(literal, value))}]"
    if type(value) in (tuple, torch.Size):
        return f"({', '.join(map(literal, value))}{',' * (len(value) == 1)})"
    raise Unfit(f"it depends on a {type(value).__name__}, which a task can't hold")
