"""FlashAttention-2 forward (Dao, 2023), in portable Triton.

    out = softmax(q @ k.T / sqrt(D) + causal mask) @ v

q and out are [B, Hq, S, D]; k and v are [B, Hkv, S, D], and query head h reads head h // (Hq / Hkv).
Each has strides of its own. A program keeps a tile of queries and streams the keys past it, with a running
maximum and sum, so the scores never reach memory. Only the diagonal and the tail pay for a mask.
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
def head_of(base, strides, head, heads):
    """A head's start and its row stride. `head` counts through the whole batch, with `heads` in each sequence."""
    return base + (head // heads).to(tl.int64) * strides[0] + (head % heads).to(tl.int64) * strides[1], strides[2]


@triton.jit
def rows_of(head, first, ROWS: tl.constexpr, D: tl.constexpr):
    """Pointers to a tile. Its start may lie past 2^31, but the offsets within it are small."""
    base, stride = head
    return base + tl.cast(first, tl.int64) * stride + (tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, D)[None, :])


@triton.jit
def longest_first(heads, together, S, BLOCK_M: tl.constexpr):
    """This program's head and first query. In each group of heads the long tiles lead, so the last wave is short."""
    tiles = tl.cdiv(S, BLOCK_M)
    first_head = tl.program_id(0) // (together * tiles) * together
    group = tl.minimum(together, heads - first_head)
    place = tl.program_id(0) - first_head * tiles
    return first_head + place % group, (tiles - 1 - place // group) * BLOCK_M


@triton.jit
def attend(
    acc, peak, total, q, k, v, queries, start, end, S, scale,
    D: tl.constexpr, BLOCK_N: tl.constexpr, MASKED: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `start` to `end` into the running softmax."""
    for first in range(start, end, BLOCK_N):
        keys = first + tl.arange(0, BLOCK_N)
        k_rows, v_rows = rows_of(k, first, BLOCK_N, D), rows_of(v, first, BLOCK_N, D)
        if MASKED:
            scores = tl.dot(q, tl.load(k_rows, keys[:, None] < S, 0.0).T)
            visible = keys[None, :] <= queries[:, None] if CAUSAL else keys[None, :] < S
            scores = tl.where(visible, scores, -float("inf"))
        else:
            scores = tl.dot(q, tl.load(k_rows).T)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])  # one multiply-add for each score
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        values = tl.load(v_rows, keys[:, None] < S, 0.0) if MASKED else tl.load(v_rows)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = new_peak
    return acc, peak, total


@triton.jit(do_not_specialize=["heads", "q_heads", "sharing", "together", "S"])
def flash_attention(
    q, q_strides, k, k_strides, v, v_strides, out, out_strides, lse, heads, q_heads, sharing, together, S, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    head, top = longest_first(heads, together, S, BLOCK_M)
    queries = top + tl.arange(0, BLOCK_M)
    tile = tl.load(rows_of(head_of(q, q_strides, head, q_heads), top, BLOCK_M, D), queries[:, None] < S, 0.0)
    keys = head_of(k, k_strides, head // sharing, q_heads // sharing)
    values = head_of(v, v_strides, head // sharing, q_heads // sharing)

    acc = tl.zeros([BLOCK_M, D], tl.float32)
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    whole = (top if CAUSAL else S) // BLOCK_N * BLOCK_N
    end = tl.minimum(top + BLOCK_M, S) if CAUSAL else S
    acc, peak, total = attend(
        acc, peak, total, tile, keys, values, queries, 0, whole, S, scale, D, BLOCK_N, False, CAUSAL
    )
    acc, peak, total = attend(
        acc, peak, total, tile, keys, values, queries, whole, end, S, scale, D, BLOCK_N, True, CAUSAL
    )
    results = rows_of(head_of(out, out_strides, head, q_heads), top, BLOCK_M, D)
    tl.store(results, acc * (1.0 / total)[:, None], queries[:, None] < S)
    if lse is not None:
        tl.store(lse + head.to(tl.int64) * S + queries, peak + tl.log2(total), queries < S)


def with_strides(*tensors: torch.Tensor) -> list:
    return [each for x in tensors for each in (x, x.stride()[:3])]


def launch(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, lse: torch.Tensor | None,
    BLOCK_M: int, BLOCK_N: int, HEADS_TOGETHER: int, num_warps: int, num_stages: int,
) -> torch.Tensor:  # fmt: skip
    """`lse`, a float32 [B, Hq, S], gets each row's base-2 log-sum-exp, for a backward pass."""
    B, Hq, S, D = q.shape
    out = torch.empty_like(q)
    scale = math.log2(math.e) / math.sqrt(D)  # the hardware's exponential is base 2
    flash_attention[(B * Hq * triton.cdiv(S, BLOCK_M),)](
        *with_strides(q, k, v, out), lse, B * Hq, Hq, Hq // k.shape[1], min(HEADS_TOGETHER, B * Hq), S, scale,
        D, causal, BLOCK_M, BLOCK_N, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out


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
    return launch(q, k, v, causal, None, BLOCK_M, BLOCK_N, HEADS_TOGETHER, num_warps, num_stages)
