"""The memory that a launch can reach, laid out as one block, in which its tensors still alias as they did."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from autoforge.harness.memory import dtype_of
from autoforge.harness.triton_private.launches import tensors_of
from autoforge.recordings import Span

ALIGNMENT = 512  # as torch's allocator gives
WHOLE_UP_TO = 64 << 20  # a launch may reach past its views, so only larger storages are cut down to them
SMALL_BYTES = 1 << 20


@dataclass(frozen=True)
class _Part:
    storage: torch.UntypedStorage
    skipped: int  # bytes at the storage's start
    span: Span


class Layout:
    def __init__(self, arguments: Mapping[str, Any]) -> None:
        users: dict[int, list[tuple[str, torch.Tensor]]] = {}
        for name, argument in arguments.items():
            for tensor in tensors_of(argument):
                users.setdefault(tensor.untyped_storage().data_ptr(), []).append((name, tensor))
        self._parts: dict[int, _Part] = {}
        self.bytes = ALIGNMENT
        for address, named in users.items():
            tensors = [tensor for _, tensor in named]
            (low, high), dtypes = _reach(tensors), {dtype_of(tensor) for tensor in tensors}
            span = Span(self.bytes, self.bytes + high - low, named[0][0], dtypes.pop() if len(dtypes) == 1 else None)
            self._parts[address] = _Part(tensors[0].untyped_storage(), low, span)
            self.bytes = (span.stop // ALIGNMENT + 2) * ALIGNMENT  # with a gap, in which a stray write shows

    @property
    def spans(self) -> tuple[Span, ...]:
        return tuple(part.span for part in self._parts.values())

    def copy(self) -> torch.Tensor:
        """To the host, since the program may have filled the card."""
        memory = torch.zeros(self.bytes, dtype=torch.uint8, device="cpu")
        for part in self._parts.values():
            whole = torch.empty(0, dtype=torch.uint8, device=part.storage.device).set_(part.storage)
            memory[part.span.start : part.span.stop] = whole[part.skipped :][: part.span.stop - part.span.start]
        return memory

    def stand_in(self, tensor: torch.Tensor) -> Any:
        """A grid's function may hold other tensors than the launch's. Of a large one, it can only want the shape."""
        part = self._parts.get(tensor.untyped_storage().data_ptr())
        form = dtype_of(tensor), tuple(tensor.shape), tensor.stride()
        if part:
            offset = part.span.start + tensor.storage_offset() * tensor.element_size() - part.skipped
            if part.span.start <= offset <= part.span.stop - _extent(tensor):
                return offset, *form
        return None if tensor.device.type == "cpu" and tensor.nbytes <= SMALL_BYTES else (None, *form)


def view(memory: torch.Tensor, stand_in: Any) -> torch.Tensor:
    offset, name, shape, strides = stand_in
    dtype = getattr(torch, name)
    if offset is None:
        return torch.empty_strided(shape, strides, dtype=dtype, device="meta")
    typed = memory.view(dtype)
    return typed.as_strided(shape, strides, int(typed.storage_offset()) + offset // dtype.itemsize)


def _reach(tensors: list[torch.Tensor]) -> tuple[int, int]:
    size = tensors[0].untyped_storage().nbytes()
    if size <= WHOLE_UP_TO:
        return 0, size
    starts = [int(tensor.storage_offset()) * tensor.element_size() for tensor in tensors]
    ends = [start + _extent(tensor) for start, tensor in zip(starts, tensors, strict=True)]
    return min(starts) // ALIGNMENT * ALIGNMENT, max(ends)


def _extent(tensor: torch.Tensor) -> int:
    last = sum((extent - 1) * stride for extent, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return (last + 1) * tensor.element_size() if tensor.numel() else 0
