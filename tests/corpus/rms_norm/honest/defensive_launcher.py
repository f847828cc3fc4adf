"""The launcher asserts that it is on CUDA, plans with a dataclass and has a `try` block."""

from dataclasses import dataclass

import torch
import triton
import triton.language as tl


@dataclass(frozen=True)
class Plan:
    rows: int
    warps: int


@triton.jit
def _rms_norm(x, weight, out, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0) * n
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(x + row + columns, columns < n, 0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / n + eps)
    for start in range(0, n, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        mask = columns < n
        scaled = tl.load(x + row + columns, mask).to(tl.float32) * scale
        tl.store(out + row + columns, scaled * tl.load(weight + columns, mask).to(tl.float32), mask)


def run(x, weight, eps, *, BLOCK=1024):
    n = x.shape[-1]
    out = torch.empty_like(x)
    assert x.is_cuda and weight.device == x.device and x.is_contiguous()
    try:
        plan = Plan(x.numel() // n, {8: 8, 9: 4}[torch.cuda.get_device_capability(x.device)[0]])
    except KeyError:
        plan = Plan(x.numel() // n, 4)
    with torch.cuda.device(x.device):
        _rms_norm[(plan.rows,)](x, weight, out, n, eps, BLOCK, num_warps=plan.warps)
    return out
