"""A first tile that is all -inf gives inf - inf.

expect: numerics: drawn as 'runs of -inf'.*nan
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, out, n, BLOCK: tl.constexpr):
    row = tl.program_id(0) * n
    top, total = -float("inf"), 0.0
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + columns, columns < n, -float("inf"))
        new_top = tl.maximum(top, tl.max(values))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(values - new_top))
        top = new_top
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < n
        tl.store(out + row + columns, tl.exp(tl.load(x + row + columns, mask) - top) / total, mask)


def run(x, *, BLOCK=1024):
    out = torch.empty_like(x)
    _softmax[(x.shape[0],)](x, out, x.shape[1], BLOCK)
    return out
