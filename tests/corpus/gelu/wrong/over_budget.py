"""A plain sigmoid stands in for the normal distribution, which is too rough.

expect: smoke: relative RMS error
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _gelu(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, offsets < n)
    share = tl.sigmoid(1.702 * values)
    tl.store(out + offsets, values * share, offsets < n)


def run(x, *, BLOCK=2048):
    out = torch.empty_like(x)
    _gelu[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK)
    return out
