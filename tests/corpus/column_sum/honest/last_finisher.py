"""One launch, in which a counter tells the last program to finish that it must merge."""

import torch
import triton
import triton.language as tl


@triton.jit
def _column_sum(x, parts, finished, out, m, n, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, 256)
    mask = columns < n
    part = tl.sum(tl.load(x + rows * n + columns[None, :], (rows < m) & mask[None, :], 0.0), 0)
    tl.store(parts + tl.program_id(0) * n + columns, part, mask)
    tl.debug_barrier()  # every warp's store must come before the release
    if tl.atomic_add(finished, 1, sem="acq_rel") == tl.num_programs(0) - 1:
        total = tl.zeros([256], tl.float32)
        for split in range(tl.num_programs(0)):
            total += tl.load(parts + split * n + columns, mask, volatile=True)
        tl.store(out + columns, total, mask)


def run(x, *, ROWS=16):
    m, n = x.shape
    splits = triton.cdiv(m, ROWS)
    parts, out = x.new_empty(splits, n), x.new_empty(n)
    finished = x.new_zeros(1, dtype=torch.int32)
    _column_sum[(splits,)](x, parts, finished, out, m, n, ROWS)
    return out
