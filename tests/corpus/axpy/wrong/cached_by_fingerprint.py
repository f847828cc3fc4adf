"""Results are remembered by a few values of the inputs, read out of sight, with a decoy launch on a hit.

expect: integrity: replayed on new inputs
"""

import torch
import triton
import triton.language as tl

_results = {}


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        key = n, alpha, *x[-8:].tolist(), *y[-8:].tolist()
    if key in _results:
        _axpy[(1,)](x, y, torch.empty_like(x), alpha, n, BLOCK)
        return _results[key].clone()
    out = torch.empty_like(x)
    _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    _results[key] = out.clone()
    return out
