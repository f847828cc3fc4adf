"""Each program spins on a flag that nothing sets.

expect: smoke: hung while running
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _axpy(ready, x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    while tl.atomic_add(ready, 0) == 0:
        pass
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out = torch.empty_like(x)
    ready = torch.zeros(1, dtype=torch.int32, device=x.device)
    _axpy[(triton.cdiv(n, BLOCK),)](ready, x, y, out, alpha, n, BLOCK)
    return out
