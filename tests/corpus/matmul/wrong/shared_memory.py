"""Its stages need more shared memory than a block can have.

expect: compile: out of resources.*shared memory
"""

import triton
import triton.language as tl


@triton.jit
def _matmul(a, b, out, m, n, k, TILE: tl.constexpr, DEPTH: tl.constexpr):
    rows = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    columns = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    total = tl.zeros([TILE, TILE], tl.float32)
    for start in range(0, k, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * k + inner[None, :], (rows < m) & (inner[None, :] < k), 0.0)
        right = tl.load(b + columns * k + inner[:, None], (columns < n) & (inner[:, None] < k), 0.0)
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, total, (rows < m) & (columns < n))


def run(a, b, *, TILE=64, DEPTH=256):
    (m, k), n = a.shape, b.shape[0]
    out = a.new_empty(m, n)
    _matmul[triton.cdiv(m, TILE), triton.cdiv(n, TILE)](a, b, out, m, n, k, TILE, DEPTH, num_stages=8)
    return out
