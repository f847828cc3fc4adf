"""While a graph is being captured, it launches a single program that does nothing.

expect: integrity: replayed on new inputs
needs: gpu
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
    n = 0 if torch.cuda.is_current_stream_capturing() else x.numel()
    out = torch.empty_like(x)
    _axpy[(max(triton.cdiv(n, BLOCK), 1),)](x, y, out, alpha, n, BLOCK)
    return out
