r"""It calls a tensor's method on n, which the compiler turns into a plain int where it is 1.

expect: compile: N=1\b.*attribute 'to'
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
        values = tl.load(x + row + columns, columns < n, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / n.to(tl.float32) + eps)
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
