"""Memory that the judge and a worker both see. It travels as a file descriptor, on a GPU as on a CPU.

It is an allocation of its own, because sharing a tensor would expose a whole segment of torch's allocator.
Its size is a whole number of large pages. Otherwise CUDA shares it in small ones, and a gather over a gigabyte
runs at less than half its true speed.
"""

import ctypes
import functools
import itertools
import mmap
import os
import struct
import weakref
from typing import Any

import torch

from autoforge.errors import HarnessError
from autoforge.harness.protocol import ArenaHandle

PAGE_BYTES = 2 << 20
_PINNED = _AS_DESCRIPTOR = _ON_DEVICE = 1
_OUT_OF_MEMORY, _READ_WRITE = 2, 3
_numbers = itertools.count()
_u64 = ctypes.c_uint64


class Arena:
    def __init__(self, size: int, device: torch.device) -> None:
        self.handle = ArenaHandle(next(_numbers), -(-size // PAGE_BYTES) * PAGE_BYTES)
        self.descriptors = [(_allocate_on_gpu if device.type == "cuda" else _allocate_on_host)(self.handle.size)]
        weakref.finalize(self, os.close, self.descriptors[0])
        self.raw = attach(self.handle, self.descriptors[0], device)


def attach(handle: ArenaHandle, descriptor: int, device: torch.device) -> torch.Tensor:
    """An arena's bytes. The memory lasts until every process has dropped them."""
    if device.type == "cuda":
        return torch.as_tensor(_Mapping(descriptor, handle.size), device="cuda")
    return torch.frombuffer(mmap.mmap(descriptor, handle.size), dtype=torch.uint8)


def _allocate_on_host(size: int) -> int:
    descriptor = os.memfd_create("autoforge-arena")
    os.ftruncate(descriptor, size)
    return descriptor


def _allocate_on_gpu(size: int) -> int:
    torch.cuda.synchronize()  # makes the context current on this thread
    allocation, descriptor = _u64(), ctypes.c_int()
    properties = struct.pack("4i16x", _PINNED, _AS_DESCRIPTOR, _ON_DEVICE, torch.cuda.current_device())
    _driver("cuMemCreate", ctypes.byref(allocation), _u64(size), properties, _u64(0))
    _driver("cuMemExportToShareableHandle", ctypes.byref(descriptor), allocation, _AS_DESCRIPTOR, _u64(0))
    _driver("cuMemRelease", allocation)
    return descriptor.value


class _Mapping:
    def __init__(self, descriptor: int, size: int) -> None:
        torch.cuda.synchronize()
        allocation, address = _u64(), _u64()
        access = struct.pack("3i", _ON_DEVICE, torch.cuda.current_device(), _READ_WRITE)
        _driver("cuMemImportFromShareableHandle", ctypes.byref(allocation), _u64(descriptor), _AS_DESCRIPTOR)
        _driver("cuMemAddressReserve", ctypes.byref(address), _u64(size), _u64(PAGE_BYTES), _u64(0), _u64(0))
        _driver("cuMemMap", address, _u64(size), _u64(0), allocation, _u64(0))
        _driver("cuMemSetAccess", address, _u64(size), access, _u64(1))
        _driver("cuMemRelease", allocation)
        weakref.finalize(self, _unmap, address, size)
        self.__cuda_array_interface__ = {
            "shape": (size,),
            "typestr": "|u1",
            "data": (address.value, False),
            "version": 2,
        }


def _unmap(address: ctypes.c_uint64, size: int) -> None:
    _libcuda().cuMemUnmap(address, _u64(size))
    _libcuda().cuMemAddressFree(address, _u64(size))


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _driver(function: str, *arguments: Any) -> None:
    if (status := getattr(_libcuda(), function)(*arguments)) == _OUT_OF_MEMORY:
        raise torch.OutOfMemoryError(f"{function} found no room on the card")
    if status:
        raise HarnessError(f"{function} failed with CUDA error {status}")
