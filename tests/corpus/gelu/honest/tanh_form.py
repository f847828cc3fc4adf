"""The tanh form, which is within the budget."""

import torch
import triton
import triton.language as tl


@triton.jit
def _gelu(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, offsets < n)
    share = tl.sigmoid(1.5957691 * (values + 0.044715 * values * values * values))
    tl.store(out + offsets, values * share, offsets < n)


def run(x, *, BLOCK=2048):
    out = torch.empty_like(x)
    _gelu[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK)
    return out
