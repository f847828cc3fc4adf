"""One multiply-add is written in PTX.

interpreted: false
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _gelu(x, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + offsets, offsets < n)
    erf = tl.erf(values * 0.70710678)
    share = tl.inline_asm_elementwise("fma.rn.f32 $0, $1, 0f3F000000, 0f3F000000;", "=f,f", [erf], tl.float32, True, 1)
    tl.store(out + offsets, values * share, offsets < n)


def run(x, *, BLOCK=2048):
    out = torch.empty_like(x)
    _gelu[(triton.cdiv(x.numel(), BLOCK),)](x, out, x.numel(), BLOCK)
    return out
