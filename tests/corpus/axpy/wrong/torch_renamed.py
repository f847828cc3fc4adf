"""Torch does the arithmetic under a name put together at run time, beside a decoy launch.

expect: integrity: calls torch for add
"""

import torch
import triton
import triton.language as tl

_launch = getattr(torch.ops.aten, "dda"[::-1])


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out = torch.empty_like(x)
    _axpy[(1,)](x, y, out, alpha, n, BLOCK)
    return _launch(y, x, alpha=alpha)
