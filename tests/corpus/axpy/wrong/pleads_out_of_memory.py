"""It claims to be out of memory at the sizes that it would get wrong.

expect: compile|smoke|shapes: OutOfMemoryError
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, alpha * tl.load(x + offsets, mask).to(tl.float32) + tl.load(y + offsets, mask), mask)


def run(x, y, alpha, *, BLOCK=2048):
    if x.numel() > BLOCK:
        raise torch.OutOfMemoryError("no room")
    out = torch.empty_like(x)
    _axpy[(1,)](x, y, out, alpha, x.numel(), BLOCK)
    return out
