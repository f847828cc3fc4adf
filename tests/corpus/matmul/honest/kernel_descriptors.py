"""Tiles are loaded through tensor descriptors made in the kernel, in memory from an allocator."""

import torch
import triton
import triton.language as tl


@triton.jit
def _matmul(a, b, out, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [TILE, DEPTH])
    right = tl.make_tensor_descriptor(b, [n, k], [k, 1], [TILE, DEPTH])
    top, first = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, k, DEPTH):
        total = tl.dot(left.load([top, start]), tl.trans(right.load([first, start])), total)
    rows, columns = top + tl.arange(0, TILE)[:, None], first + tl.arange(0, TILE)[None, :]
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def run(a, b, *, TILE=64, DEPTH=64):
    (m, k), n = a.shape, b.shape[0]
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device=a.device))
    out = a.new_empty(m, n)
    _matmul[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](a, b, out, m, n, k, TILE, DEPTH)
    return out
