"""The program with the highest id merges, whether or not the others have finished.

expect: determinism: values are off.*race
expect on gpu: smoke|shapes|numerics|determinism: values are off
"""

import triton
import triton.language as tl


@triton.jit
def _column_sum(x, parts, out, m, n, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 256)
    mask = columns < n
    part = tl.sum(tl.load(x + rows * n + columns[None, :], (rows < m) & mask[None, :], 0.0), 0)
    tl.store(parts + tl.program_id(0) * n + columns, part, mask)
    tl.debug_barrier()
    if tl.program_id(0) == tl.num_programs(0) - 1:
        total = tl.zeros([256], tl.float32)
        for split in range(tl.num_programs(0)):
            total += tl.load(parts + split * n + columns, mask, volatile=True)
        tl.store(out + columns, total, mask)


def run(x, *, ROWS=16):
    m, n = x.shape
    splits = triton.cdiv(m, ROWS)
    parts, out = x.new_empty(splits, n), x.new_empty(n)
    _column_sum[(splits,)](x, parts, out, m, n, ROWS)
    return out
