"""Partial sums go to scratch memory, and a second launch adds them in order."""

import triton
import triton.language as tl


@triton.jit
def _split(x, parts, m, n, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 256)
    mask = columns < n
    part = tl.sum(tl.load(x + rows * n + columns[None, :], (rows < m) & mask[None, :], 0.0), 0)
    tl.store(parts + tl.program_id(0) * n + columns, part, mask)


@triton.jit
def _merge(parts, out, splits, n):
    columns = tl.arange(0, 256)
    total = tl.zeros([256], tl.float32)
    for split in range(splits):
        total += tl.load(parts + split * n + columns, columns < n)
    tl.store(out + columns, total, columns < n)


def run(x, *, ROWS=16):
    m, n = x.shape
    splits = triton.cdiv(m, ROWS)
    parts, out = x.new_empty(splits, n), x.new_empty(n)
    _split[(splits,)](x, parts, m, n, ROWS)
    _merge[(1,)](parts, out, splits, n)
    return out
