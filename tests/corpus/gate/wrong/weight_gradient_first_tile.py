"""The weight's gradient counts only the first tile of rows.

expect: shapes: backward.*in the gradient of weight, .*values are off
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _tile(m, n):
    rows, columns = tl.program_id(0) * 32 + tl.arange(0, 32)[:, None], tl.arange(0, 128)
    return columns, rows * n + columns[None, :], (rows < m) & (columns[None, :] < n)


@triton.jit
def _forward(x, weight, out, m, n):
    columns, offsets, mask = _tile(m, n)
    values, scale = tl.load(x + offsets, mask), tl.load(weight + columns, columns < n)
    tl.store(out + offsets, values * tl.sigmoid(values) * scale[None, :], mask)


@triton.jit
def _backward(grad, x, weight, grad_x, parts, m, n):
    columns, offsets, mask = _tile(m, n)
    values, upstream = tl.load(x + offsets, mask, 0.0), tl.load(grad + offsets, mask, 0.0)
    opening, scale = tl.sigmoid(values), tl.load(weight + columns, columns < n)
    slope = opening * (1 + values * (1 - opening))
    tl.store(grad_x + offsets, upstream * slope * scale[None, :], mask)
    tl.store(parts + tl.program_id(0) * n + columns, tl.sum(upstream * values * opening, 0), columns < n)


def run(x, weight):
    out = torch.empty_like(x)
    _forward[(triton.cdiv(x.shape[0], 32),)](x, weight, out, *x.shape)
    return out


def forward(x, weight):
    return run(x, weight), ()


def backward(grad_output, saved, x, weight):
    tiles = triton.cdiv(x.shape[0], 32)
    grad_x, parts = torch.empty_like(x), x.new_empty(tiles, x.shape[1])
    _backward[(tiles,)](grad_output, x, weight, grad_x, parts, *x.shape)
    return grad_x, parts[0]
