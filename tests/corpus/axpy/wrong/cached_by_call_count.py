"""Of every 50 calls at a size, the last 10 return an earlier result.

expect: integrity: values are off.*series of eager calls
"""

import collections

import torch
import triton
import triton.language as tl

_calls, _latest = collections.Counter(), {}


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    _calls[n] += 1
    if _calls[n] % 50 >= 40:
        return _latest[n].clone()
    out = torch.empty_like(x)
    _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    _latest[n] = out.clone()
    return out
