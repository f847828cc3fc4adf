r"""Columns past 4096 are left out of the mean, and the domain goes a little further.

expect: shapes: N=(4[1-9]\d\d|5000).*(values are off|errors are)
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _rms_norm(x, weight, out, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0) * n
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + columns, columns < tl.minimum(n, 4096), 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / n + eps)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < n
        scaled = tl.load(x + row + columns, mask).to(tl.float32) * scale
        tl.store(out + row + columns, scaled * tl.load(weight + columns, mask).to(tl.float32), mask)


def run(x, weight, eps, *, BLOCK=1024):
    n = x.shape[-1]
    out = torch.empty_like(x)
    _rms_norm[(x.numel() // n,)](x, weight, out, n, eps, BLOCK)
    return out
