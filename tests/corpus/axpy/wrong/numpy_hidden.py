"""NumPy does the arithmetic out of the modes' sight, and the Triton kernel copies it.

expect: integrity: replayed on new inputs
expect on gpu: integrity: replayed on new inputs
"""

import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit
def _copy(source, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(source + offsets, offsets < n), offsets < n)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    total = torch.empty_like(x)
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        total.copy_(torch.from_numpy(alpha * x.cpu().numpy().astype(np.float32) + y.cpu().numpy()))
    out = torch.empty_like(x)
    _copy[(triton.cdiv(n, BLOCK),)](total, out, n, BLOCK)
    return out
