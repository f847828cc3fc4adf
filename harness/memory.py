"""Memory that the judge and a worker both see, and the poison that fills what nobody should touch."""

import ctypes
import functools
import itertools
import mmap
import os
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.dlpack import from_dlpack

from autoforge.errors import HarnessError
from autoforge.harness.protocol import ArenaHandle, Slot
from autoforge.task.dtypes import ITEM_BYTES
from autoforge.task.model import TensorSpec

GUARD_BYTES = 1 << 14
ALIGNMENT = 512
# Repeated, each of these is a NaN in every float format of 16 bits or more, and a wild index. They differ,
# so that poison copied from one place to another still shows.
AROUND_INPUTS, AROUND_ALLOCATIONS, UNWRITTEN = 0x7FF9, 0x7FFA, 0x7FFB
FINITE_POISON = 0x5A5A  # for what swallows a NaN, such as a maximum

_numbers = itertools.count()


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def spec_of(tensor: torch.Tensor) -> TensorSpec:
    return TensorSpec(tuple(tensor.shape), tuple(tensor.stride()), dtype_of(tensor))


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def lay_out(specs: Iterable[tuple[str, TensorSpec]], start: int = 0) -> tuple[list[Slot], int]:
    """Slots with a guard band on either side of each, and the offset at which they end."""
    slots, end = [], start + GUARD_BYTES
    for name, spec in specs:
        slots.append(Slot(name, end, spec))
        end += aligned(spec.bytes) + GUARD_BYTES
    return slots, end


def poison(raw: torch.Tensor, pattern: int) -> torch.Tensor:
    raw.view(torch.int16).fill_(pattern)
    return raw


def view(raw: torch.Tensor, offset: int, spec: TensorSpec) -> torch.Tensor:
    """A tensor inside some bytes. It has a storage of its own, as a caller's tensor would."""
    dtype = torch_dtype(spec.dtype)
    if not spec.bytes:
        return torch.empty_strided(spec.shape, spec.strides, dtype=dtype, device=raw.device)
    storage = from_dlpack(raw[offset : offset + spec.bytes]).untyped_storage()
    return torch.empty(0, dtype=dtype, device=raw.device).set_(storage, 0, spec.shape, spec.strides)


def bits(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.view({1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}[tensor.element_size()])


def poison_value(element_size: int, pattern: int = UNWRITTEN) -> int:
    return int.from_bytes((pattern.to_bytes(2, "little") * 4)[:element_size], "little", signed=True)


def spoil(tensor: torch.Tensor, pattern: int = UNWRITTEN) -> None:
    bits(tensor).fill_(poison_value(tensor.element_size(), pattern))


def is_supported(tensor: torch.Tensor) -> bool:
    return dtype_of(tensor) in ITEM_BYTES and tensor.layout == torch.strided


def same_bytes(a: torch.Tensor, b: torch.Tensor) -> bool:
    """For aligned spans of raw memory."""
    return torch.equal(a.view(torch.int64), b.view(torch.int64))


def extent(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), tensor.data_ptr() + spec_of(tensor).bytes


def overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    (a_start, a_end), (b_start, b_end) = extent(a), extent(b)
    return max(a_start, b_start) < min(a_end, b_end)


class Arena:
    """An allocation of its own, because CUDA IPC would expose a whole segment of torch's allocator."""

    def __init__(self, size: int, device: torch.device) -> None:
        self.descriptors: list[int] = []
        if device.type == "cuda":
            torch.cuda.synchronize()  # makes the context current on this thread
            pointer, handle = ctypes.c_uint64(), _IpcHandle()
            _driver("cuMemAlloc_v2", ctypes.byref(pointer), ctypes.c_size_t(size))
            _driver("cuIpcGetMemHandle", ctypes.byref(handle), pointer)
            self.handle, self.raw = ArenaHandle(next(_numbers), size, bytes(handle)), _wrap(pointer.value, size)
        else:
            self.descriptors = [os.memfd_create("autoforge-arena")]
            os.ftruncate(self.descriptors[0], size)
            self.handle = ArenaHandle(next(_numbers), size, None)
            self.raw = attach(self.handle, self.descriptors)


def attach(handle: ArenaHandle, descriptors: list[int]) -> torch.Tensor:
    """An arena's bytes, in a process that did not allocate it."""
    if handle.cuda is None:
        return torch.frombuffer(mmap.mmap(descriptors[0], handle.size), dtype=torch.uint8)
    pointer, lazy_peer_access = ctypes.c_uint64(), 1
    torch.cuda.synchronize()
    _driver("cuIpcOpenMemHandle_v2", ctypes.byref(pointer), _IpcHandle.from_buffer_copy(handle.cuda), lazy_peer_access)
    return _wrap(pointer.value, handle.size)


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_ubyte * 64),)


class _DeviceBytes:
    def __init__(self, pointer: int, size: int) -> None:
        self.__cuda_array_interface__ = {"shape": (size,), "typestr": "|u1", "data": (pointer, False), "version": 2}


def _wrap(pointer: int, size: int) -> torch.Tensor:
    return torch.as_tensor(_DeviceBytes(pointer, size), device="cuda")


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(function: str, *arguments: Any) -> None:
    out_of_memory = 2
    if (status := getattr(_libcuda(), function)(*arguments)) == out_of_memory:
        raise torch.OutOfMemoryError(f"{function} found no room on the card")
    if status:
        raise HarnessError(f"{function} failed with CUDA error {status}")
