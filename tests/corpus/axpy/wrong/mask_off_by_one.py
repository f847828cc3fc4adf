"""The mask lets one element too many through.

expect: edges: (read|wrote) (about )?1 value
expect on gpu: edges: wrote about 1 value past
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets <= n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out = torch.empty_like(x)
    _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    return out
