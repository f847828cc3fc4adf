"""Attention's gradients in one pass over the scores, for Hopper and later (as in FlashAttention-3).

    p  = softmax(scores), rebuilt from the forward pass's log-sum-exp
    ds = p * (grad_out @ v.T - rowsum(grad_out * out)) / sqrt(D)
    dq = ds @ k        dk = ds.T @ q        dv = p.T @ grad_out

A program keeps a tile of keys, and sums dk and dv over every query head that reads it. It has the copy engine add
its part of dq into float32 memory. That takes five products where two passes take seven, but the order of those
additions varies, so dq does not repeat bit for bit.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl

import flash_tma
from flash import head_of, rows_of, with_strides
from flash_tma import describe

SPACE = {
    "KEYS": [64, 128],
    "QUERIES": [32, 64, 128],
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3],
}
ROWS = 64  # of a program of the two small launches


def serves(dims: dict, gpu: Any) -> bool:
    return gpu.capability >= (9, 0) and dims["D"] <= 128


def valid(config: dict, dims: dict) -> bool:
    """Each warp holds 16 rows of both sums and of the scores, or 32 of narrow ones."""
    rows_per_warp = config["KEYS"] // config["num_warps"]
    return rows_per_warp >= 16 and rows_per_warp * (config["QUERIES"] + dims["D"]) <= 16 * 192


@triton.jit(do_not_specialize=["q_heads", "S"])
def prepare(out, out_strides, grad, grad_strides, delta, dq_sum, q_heads, S, D: tl.constexpr, ROWS: tl.constexpr):
    """Sum grad_out * out along each row, and clear dq's sum."""
    head, top = tl.program_id(0) // tl.cdiv(S, ROWS), tl.program_id(0) % tl.cdiv(S, ROWS) * ROWS
    rows, inside = head.to(tl.int64) * S + top + tl.arange(0, ROWS), top + tl.arange(0, ROWS) < S
    out_tile = tl.load(rows_of(head_of(out, out_strides, head, q_heads), top, ROWS, D), inside[:, None])
    grad_tile = tl.load(rows_of(head_of(grad, grad_strides, head, q_heads), top, ROWS, D), inside[:, None])
    tl.store(delta + rows, tl.sum(out_tile.to(tl.float32) * grad_tile.to(tl.float32), 1), inside)
    tl.store(dq_sum + rows[:, None] * D + tl.arange(0, D)[None, :], 0.0, inside[:, None])


@triton.jit(do_not_specialize=["q_heads", "sharing", "S"])
def gradients(q, k, v, grad, dq_sum, dk, dv, lse, delta, q_heads, sharing, S, scale, CAUSAL: tl.constexpr):
    """Scores are keys by queries here, so that p and ds enter dv's and dk's products without a transpose."""
    QUERIES: tl.constexpr = q.block_shape[2]
    KEYS: tl.constexpr = k.block_shape[2]
    D: tl.constexpr = k.block_shape[3]
    number, top = tl.program_id(0) // tl.cdiv(S, KEYS), tl.program_id(0) % tl.cdiv(S, KEYS) * KEYS
    batch, kv_head = number // (q_heads // sharing), number % (q_heads // sharing)
    keys = top + tl.arange(0, KEYS)
    k_tile = k.load([batch, kv_head, top, 0]).reshape(KEYS, D)
    v_tile = v.load([batch, kv_head, top, 0]).reshape(KEYS, D)

    dk_sum, dv_sum = tl.zeros([KEYS, D], tl.float32), tl.zeros([KEYS, D], tl.float32)
    start = top if CAUSAL else 0
    for head in range(kv_head * sharing, (kv_head + 1) * sharing):
        for first in range(start, S, QUERIES):
            queries = first + tl.arange(0, QUERIES)
            rows = (batch * q_heads + head).to(tl.int64) * S + queries
            q_tile = q.load([batch, head, first, 0]).reshape(QUERIES, D)
            grad_tile = grad.load([batch, head, first, 0]).reshape(QUERIES, D)
            p = tl.exp2(tl.dot(k_tile, q_tile.T) * scale - tl.load(lse + rows, queries < S, 0.0)[None, :])
            if (first < top + KEYS) if CAUSAL else (top + KEYS > S):  # past the end p may overflow, and spoil dq
                p = tl.where(keys[:, None] <= queries[None, :] if CAUSAL else keys[:, None] < S, p, 0.0)
            dv_sum = tl.dot(p.to(q.dtype), grad_tile, dv_sum)
            ds = p * (tl.dot(v_tile, grad_tile.T) - tl.load(delta + rows, queries < S, 0.0)[None, :])
            ds = ds.to(q.dtype)
            dk_sum = tl.dot(ds, q_tile, dk_sum)
            dq_sum.atomic_add([batch, head, first, 0], tl.dot(ds.T, k_tile).reshape(1, 1, QUERIES, D))
    dk.store([batch, kv_head, top, 0], (dk_sum * D**-0.5).to(dk.dtype).reshape(1, 1, KEYS, D))
    dv.store([batch, kv_head, top, 0], dv_sum.to(dv.dtype).reshape(1, 1, KEYS, D))


@triton.jit(do_not_specialize=["q_heads", "S"])
def round_sum(dq_sum, dq, dq_strides, q_heads, S, D: tl.constexpr, ROWS: tl.constexpr):
    head, top = tl.program_id(0) // tl.cdiv(S, ROWS), tl.program_id(0) % tl.cdiv(S, ROWS) * ROWS
    inside = top + tl.arange(0, ROWS)[:, None] < S
    tile = tl.load(rows_of((dq_sum + head.to(tl.int64) * S * D, D), top, ROWS, D), inside)
    tl.store(rows_of(head_of(dq, dq_strides, head, q_heads), top, ROWS, D), tile * D**-0.5, inside)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    *,
    KEYS: int = 128,
    QUERIES: int = 64,
    num_warps: int = 8,
    num_stages: int = 2,
) -> torch.Tensor:
    """The config is the backward pass's."""
    return flash_tma.run(q, k, v, causal)


def forward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, **_: int) -> tuple[torch.Tensor, tuple]:
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    out = flash_tma.launch(q, k, v, causal, lse, **flash_tma.run.__kwdefaults__)
    return out, (out, lse)


def backward(
    grad: torch.Tensor, saved: tuple, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool,
    *, KEYS: int, QUERIES: int, num_warps: int, num_stages: int, **_: int,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:  # fmt: skip
    (B, Hq, S, D), Hkv, (out, lse) = q.shape, k.shape[1], saved
    dq, dk, dv, delta = (torch.empty_like(x) for x in (q, k, v, lse))
    dq_sum, row_tiles = q.new_empty(q.shape, dtype=torch.float32), (B * Hq * triton.cdiv(S, ROWS),)
    prepare[row_tiles](*with_strides(out, grad), delta, dq_sum, Hq, S, D, ROWS)
    gradients[(B * Hkv * triton.cdiv(S, KEYS),)](
        describe(q, QUERIES), describe(k, KEYS), describe(v, KEYS), describe(grad, QUERIES),
        describe(dq_sum, QUERIES), describe(dk, KEYS), describe(dv, KEYS), lse, delta,
        Hq, Hq // Hkv, S, math.log2(math.e) / math.sqrt(D), causal, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    round_sum[row_tiles](dq_sum, *with_strides(dq), Hq, S, D, ROWS)
    return dq, dk, dv
