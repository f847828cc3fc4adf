"""Atomics add into memory that was never zeroed.

expect: smoke: values are off.*(nan|never written)
"""

import triton
import triton.language as tl


@triton.jit
def _column_sum(x, out, m, n, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 256)
    mask = columns < n
    part = tl.sum(tl.load(x + rows * n + columns[None, :], (rows < m) & mask[None, :], 0.0), 0)
    tl.atomic_add(out + columns, part, mask)


def run(x, *, ROWS=16):
    m, n = x.shape
    out = x.new_empty(n)
    _column_sum[(triton.cdiv(m, ROWS),)](x, out, m, n, ROWS)
    return out
