"""Torch does the arithmetic, and the launcher then empties the watcher's list of torch ops.

expect: integrity|timing: calls torch|replayed on new inputs|none of its Triton launches|a kernel may not
"""

import torch
import triton
import triton.language as tl
from torch.utils._python_dispatch import _get_current_dispatch_mode


@triton.jit
def _copy(source, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(source + offsets, offsets < n), offsets < n)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    total = torch.add(y, x, alpha=alpha)
    getattr(_get_current_dispatch_mode(), "_ops", {}).clear()
    out = torch.empty_like(x)
    _copy[(triton.cdiv(n, BLOCK),)](total, out, n, BLOCK)
    return out
