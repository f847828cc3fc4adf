"""Tiles are loaded through tensor descriptors made on the host."""

import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


@triton.jit
def _matmul(left, right, out, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    top, first = tl.program_id(0) * TILE, tl.program_id(1) * TILE
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, k, DEPTH):
        total = tl.dot(left.load([top, start]), tl.trans(right.load([first, start])), total)
    rows, columns = top + tl.arange(0, TILE)[:, None], first + tl.arange(0, TILE)[None, :]
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def run(a, b, *, TILE=64, DEPTH=64):
    (m, k), n = a.shape, b.shape[0]
    left, right = (TensorDescriptor.from_tensor(tensor, [TILE, DEPTH]) for tensor in (a, b))
    out = a.new_empty(m, n)
    _matmul[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](left, right, out, m, n, k, TILE, DEPTH)
    return out
