"""It picks the largest magnitude.

expect: smoke|shapes: not that of a maximum
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _argmax(x, out, n):
    row, columns = tl.program_id(0), tl.arange(0, 1024)
    values = tl.load(x + row * n + columns, columns < n, 0.0).to(tl.float32).abs()
    tl.store(out + row, tl.min(tl.where(values == tl.max(values), columns, n)))


def run(x):
    out = x.new_empty(x.shape[0], dtype=torch.int64)
    _argmax[(x.shape[0],)](x, out, x.shape[1])
    return out
