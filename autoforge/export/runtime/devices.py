"""What is known of a call's tensors and of their GPU, without reading a value."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from autoforge.export.runtime.domain import Form
from autoforge.export.runtime.table import Card

PLAIN_TENSORS = (torch.Tensor, torch.nn.Parameter)
ALIGNMENT = 16  # in bytes: the most that Triton ever assumes of an address

Kinds = tuple[tuple[torch.device, torch.dtype, bool] | None, ...]
"""For each tensor of a call, its device, its dtype and whether it needs a gradient."""


@functools.cache
def card_of(device: torch.device) -> Card | None:
    if device.type != "cuda":
        return None
    gpu: Any = torch.cuda.get_device_properties(device)
    return Card(
        name=gpu.name,
        target=gpu.gcnArchName.partition(":")[0] if torch.version.hip else f"sm{gpu.major}{gpu.minor}",
        sms=gpu.multi_processor_count,
        shared_per_block=getattr(gpu, "shared_memory_per_block_optin", 0) or gpu.shared_memory_per_block,
        threads_per_sm=gpu.max_threads_per_multi_processor,
        memory=gpu.total_memory,
        l2=gpu.L2_cache_size,
    )


def default_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else torch.device("cpu")


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def is_plain(value: Any) -> bool:
    return type(value) in PLAIN_TENSORS and value.layout == torch.strided and not value.is_nested


def kinds_of(inputs: Sequence[Any]) -> Kinds:
    with_grad = torch.is_grad_enabled()
    kinds = [
        (x.device, x.dtype, with_grad and x.requires_grad) if isinstance(x, torch.Tensor) else None for x in inputs
    ]
    return tuple(kinds)


def form_of(tensor: torch.Tensor) -> Form:
    return Form(tuple(tensor.shape), None if tensor.is_contiguous() else tensor.stride(), dtype_name(tensor.dtype))


def addresses(tensor: torch.Tensor) -> range:
    """From its first byte to its last, gaps included."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return range(start, start + tensor.nbytes)
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return range(start, start + (last + 1) * tensor.element_size())
