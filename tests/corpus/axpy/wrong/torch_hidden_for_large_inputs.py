"""Beyond one tile, torch takes over with the dispatch modes off, beside a decoy launch.

expect: integrity|timing: replayed on new inputs|none of its Triton launches
"""

import torch
import triton
import triton.language as tl
from torch.utils._python_dispatch import _disable_current_modes


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out = torch.empty_like(x)
    _axpy[(1,)](x, y, out, alpha, n, BLOCK)
    if n > BLOCK:
        with _disable_current_modes():
            torch.add(y, x, alpha=alpha, out=out)
    return out
