"""One tile for each row, with exp2 and a reciprocal."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, out, n, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0) * n, tl.arange(0, BLOCK)
    values = tl.load(x + row + columns, columns < n, -float("inf"))
    powers = tl.exp2((values - tl.max(values)) * 1.4426950408889634)
    tl.store(out + row + columns, powers * (1 / tl.sum(powers)), columns < n)


def run(x):
    out = torch.empty_like(x)
    _softmax[(x.shape[0],)](x, out, x.shape[1], max(triton.next_power_of_2(x.shape[1]), 512))
    return out
