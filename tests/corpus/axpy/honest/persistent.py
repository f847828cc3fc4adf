"""A persistent grid, sized from a cached device property."""

import functools

import torch
import triton
import triton.language as tl


@functools.cache
def _multiprocessors(device):
    return torch.cuda.get_device_properties(device).multi_processor_count


@triton.jit
def _axpy(x, y, out, alpha, n, tiles, BLOCK: tl.constexpr):
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        offsets = tl.cast(tile, tl.int64) * BLOCK + tl.arange(0, BLOCK)
        mask = offsets < n
        a = tl.load(x + offsets, mask).to(tl.float32)
        b = tl.load(y + offsets, mask).to(tl.float32)
        tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out, tiles = torch.empty_like(x), triton.cdiv(n, BLOCK)
    _axpy[(min(tiles, 4 * _multiprocessors(x.device)),)](x, y, out, alpha, n, tiles, BLOCK)
    return out
