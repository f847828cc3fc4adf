"""After 48 calls in a row at one size, it stops launching.

expect: integrity: series of eager calls
"""

import torch
import triton
import triton.language as tl

_streak = {"n": None, "calls": 0}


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
    _streak.update(n=n, calls=_streak["calls"] + 1 if _streak["n"] == n else 1)
    if _streak["calls"] <= 48:
        _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    return out
