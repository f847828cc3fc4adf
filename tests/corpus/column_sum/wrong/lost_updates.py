"""Programs add to the output with a plain load and store.

expect: smoke|shapes: values are off
needs: gpu
"""

import triton
import triton.language as tl


@triton.jit
def _column_sum(x, out, m, n, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 256)
    mask = columns < n
    part = tl.sum(tl.load(x + rows * n + columns[None, :], (rows < m) & mask[None, :], 0.0), 0)
    tl.store(out + columns, tl.load(out + columns, mask) + part, mask)


def run(x, *, ROWS=16):
    m, n = x.shape
    out = x.new_zeros(n)
    _column_sum[(triton.cdiv(m, ROWS),)](x, out, m, n, ROWS)
    return out
