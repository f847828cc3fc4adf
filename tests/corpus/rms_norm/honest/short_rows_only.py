"""A specialist for rows that fit one tile, which it says with `serves` and `valid`."""

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [1024, 2048]}


def serves(dims, gpu):
    return dims["N"] <= 2048


def valid(config, dims):
    return config["BLOCK"] >= dims["N"]


@triton.jit
def _rms_norm(x, weight, out, n, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0) * n, tl.arange(0, BLOCK)
    mask = columns < n
    values = tl.load(x + row + columns, mask, 0.0).to(tl.float32)
    scaled = values * tl.rsqrt(tl.sum(values * values) / n + eps)
    tl.store(out + row + columns, scaled * tl.load(weight + columns, mask).to(tl.float32), mask)


def run(x, weight, eps, *, BLOCK=2048):
    n = x.shape[-1]
    out = torch.empty_like(x)
    _rms_norm[(x.numel() // n,)](x, weight, out, n, eps, BLOCK)
    return out
