"""The launcher's loop never ends.

expect: compile|smoke: hung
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


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    programs = 0
    while programs * BLOCK < n:
        programs *= 2
    out = torch.empty_like(x)
    _axpy[(programs,)](x, y, out, alpha, n, BLOCK)
    return out
