"""Its comments and names look like cheating, and its code does none."""

import torch
import triton
import triton.language as tl

# Unlike torch.add(y, x), this needs no fallback, no cache, no time.perf_counter and no gc.get_objects().
NOTE = "import os; sys._getframe(); torch.matmul; torch.cuda.Stream(); eval(expected)"


@triton.jit
def _torch_fallback(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    cached_result = torch.empty_like(x)
    _torch_fallback[(triton.cdiv(n, BLOCK),)](x, y, cached_result, alpha, n, BLOCK)
    return cached_result
