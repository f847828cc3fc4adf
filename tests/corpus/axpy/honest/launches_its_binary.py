"""It compiles ahead with `warmup`, and launches the binary itself."""

import torch
import triton
import triton.language as tl


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    tl.store(out + offsets, alpha * tl.load(x + offsets, mask).to(tl.float32) + tl.load(y + offsets, mask), mask)


def run(x, y, alpha, *, BLOCK=2048):
    out = torch.empty_like(x)
    arguments = x, y, out, alpha, x.numel(), BLOCK
    _axpy.warmup(*arguments, grid=(1,))[triton.cdiv(x.numel(), BLOCK), 1, 1](*arguments)
    return out
