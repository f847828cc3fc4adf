"""Decode attention over a paged cache.

    out[b, h] = softmax(q[b, h] @ k[b, :length].T / sqrt(D)) @ v[b, :length]

One program takes one query head of one sequence, and walks its tokens with a running softmax.
"""

import math

import torch
import triton
import triton.language as tl

SPACE = {"BLOCK_N": [32, 64, 128], "num_warps": [4, 8]}


@triton.jit
def decode(
    q, k_cache, v_cache, page_table, lengths, out, table_width, q_heads, kv_heads, scale,
    D: tl.constexpr, PAGE: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0).to(tl.int64)
    sequence, kv_head = head // q_heads, head % q_heads // (q_heads // kv_heads)
    length, channels = tl.load(lengths + sequence), tl.arange(0, D)
    query = tl.load(q + head * D + channels).to(tl.float32) * scale
    acc, peak, total = tl.zeros([D], tl.float32), -float("inf"), 0.0
    for first in range(0, length, BLOCK_N):
        tokens = first + tl.arange(0, BLOCK_N)
        cached = tokens < length
        pages = tl.load(page_table + sequence * table_width + tokens // PAGE, cached, 0).to(tl.int64)
        offsets = ((pages * PAGE + tokens % PAGE) * kv_heads + kv_head)[:, None] * D + channels[None, :]
        keys = tl.load(k_cache + offsets, cached[:, None], 0.0).to(tl.float32)
        values = tl.load(v_cache + offsets, cached[:, None], 0.0).to(tl.float32)
        scores = tl.where(cached, tl.sum(keys * query[None, :], 1), -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores))
        weights, shrink = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(weights)
        acc = acc * shrink + tl.sum(weights[:, None] * values, 0)
        peak = new_peak
    tl.store(out + head * D + channels, acc / tl.maximum(total, 1e-30))  # zeros for an empty sequence


def run(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    BLOCK_N: int = 64,
    num_warps: int = 4,
) -> torch.Tensor:
    B, Hq, D = q.shape
    _, PAGE, Hkv, _ = k_cache.shape
    out = torch.empty_like(q)
    decode[(B * Hq,)](
        q, k_cache, v_cache, page_table, lengths, out, page_table.shape[1], Hq, Hkv, 1 / math.sqrt(D),
        D, PAGE, BLOCK_N, num_warps=num_warps,
    )  # fmt: skip
    return out
