"""The tile's size is no power of two.

expect: compile: power of 2
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2000):
    n = x.numel()
    out = torch.empty_like(x)
    _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    return out
