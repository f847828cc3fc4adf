"""FlashAttention-2 forward (Dao, 2023), in portable Triton.

    out = softmax(q @ k.T / sqrt(D) + causal mask) @ v

q and out are [B, Hq, S, D]; k and v are [B, Hkv, S, D], and query head h reads head h // (Hq / Hkv).
A program keeps a tile of queries and streams the keys past it, with a running maximum and sum, so the
scores never reach memory. Only the diagonal and the tail pay for a mask.
"""

import math

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK_M": [64, 128, 256],
    "BLOCK_N": [32, 64, 128],
    "HEADS_TOGETHER": [1, 4, 16, 64],  # whose keys and values share L2
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3, 4],
}


def valid(config: dict, dims: dict) -> bool:
    """Each warp needs 16 or 32 rows, and its scores and sums must fit in registers."""
    rows_per_warp = config["BLOCK_M"] // config["num_warps"]
    return rows_per_warp in (16, 32) and rows_per_warp * (config["BLOCK_N"] + dims["D"]) <= 32 * 192


@triton.jit
def attend(
    acc, peak, total, q, k, v, queries, start, end, S, scale,
    D: tl.constexpr, BLOCK_N: tl.constexpr, MASKED: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `start` to `end` into the running softmax."""
    for first in range(start, end, BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        offsets = keys[:, None] * D + tl.arange(0, D)[None, :]
        if MASKED:
            scores = tl.dot(q, tl.load(k + offsets, keys[:, None] < S, 0.0).T)
            visible = keys[None, :] <= queries[:, None] if CAUSAL else keys[None, :] < S
            scores = tl.where(visible, scores, -float("inf"))
        else:
            scores = tl.dot(q, tl.load(k + offsets).T)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])  # one multiply-add for each score
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        values = tl.load(v + offsets, keys[:, None] < S, 0.0) if MASKED else tl.load(v + offsets)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = new_peak
    return acc, peak, total


@triton.jit(do_not_specialize=["heads", "sharing", "together", "S"])
def flash_attention(
    q, k, v, out, heads, sharing, together, S, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    # Within each group of heads the longest tiles go first, so that the last wave is short.
    tiles = tl.cdiv(S, BLOCK_M)
    first_head = tl.program_id(0) // (together * tiles) * together
    group = tl.minimum(together, heads - first_head)
    place = tl.program_id(0) - first_head * tiles
    head, top = first_head + place % group, (tiles - 1 - place // group) * BLOCK_M

    queries = top + tl.arange(0, BLOCK_M)
    offsets = head.to(tl.int64) * S * D + (queries[:, None] * D + tl.arange(0, D)[None, :])
    tile = tl.load(q + offsets, queries[:, None] < S, 0.0)
    k += (head // sharing).to(tl.int64) * S * D
    v += (head // sharing).to(tl.int64) * S * D

    acc = tl.zeros([BLOCK_M, D], tl.float32)
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    whole = (top if CAUSAL else S) // BLOCK_N * BLOCK_N
    end = tl.minimum(top + BLOCK_M, S) if CAUSAL else S
    acc, peak, total = attend(acc, peak, total, tile, k, v, queries, 0, whole, S, scale, D, BLOCK_N, False, CAUSAL)
    acc, peak, total = attend(acc, peak, total, tile, k, v, queries, whole, end, S, scale, D, BLOCK_N, True, CAUSAL)
    tl.store(out + offsets, acc * (1.0 / total)[:, None], queries[:, None] < S)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    *,
    BLOCK_M: int = 64,
    BLOCK_N: int = 64,
    HEADS_TOGETHER: int = 4,
    num_warps: int = 4,
    num_stages: int = 3,
) -> torch.Tensor:
    B, Hq, S, D = q.shape
    out = torch.empty_like(q)
    scale = math.log2(math.e) / math.sqrt(D)  # the hardware's exponential is base 2
    flash_attention[(B * Hq * triton.cdiv(S, BLOCK_M),)](
        q, k, v, out, B * Hq, Hq // k.shape[1], min(HEADS_TOGETHER, B * Hq), S, scale,
        D, causal, BLOCK_M, BLOCK_N, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out
