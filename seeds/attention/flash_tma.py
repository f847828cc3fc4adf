"""FlashAttention forward for Hopper and later, with every tile moved by the copy engine (TMA).

    out = softmax(q @ k.T / sqrt(D) + causal mask) @ v

q and out are [B, Hq, S, D]; k and v are [B, Hkv, S, D], and query head h reads head h // (Hq / Hkv).
Descriptors take the address arithmetic and the load masks off the warps, which frees registers for larger
tiles. They have all four dims, so any strides will do, and a tail reads zeros and never the next head's rows.
The default has no pipeline: three small programs share an SM, and one's softmax hides behind another's products.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SPACE = {
    "BLOCK_M": [64, 128, 256],
    "BLOCK_N": [32, 64, 128],
    "HEADS_TOGETHER": [1, 4, 16, 64],  # whose keys and values share L2
    "ONE_LOOP": [False, True],  # a branch for the mask, so that the pipeline never drains
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3, 4],
}


def serves(dims: dict, gpu: Any) -> bool:
    return gpu.capability >= (9, 0)


def valid(config: dict, dims: dict) -> bool:
    """Each warp needs 16 or 32 rows, and its scores and sums must fit in registers."""
    rows_per_warp = config["BLOCK_M"] // config["num_warps"]
    return rows_per_warp in (16, 32) and rows_per_warp * (config["BLOCK_N"] + dims["D"]) <= 32 * 192


@triton.jit
def attend(
    acc, peak, total, q, k, v, batch, kv_head, queries, start, end, whole, S, scale,
    MASKED: tl.constexpr, CAUSAL: tl.constexpr,
):  # fmt: skip
    """Fold the keys from `start` to `end` into the running softmax. Those before `whole` need no mask."""
    BLOCK_N: tl.constexpr = k.block_shape[2]
    D: tl.constexpr = k.block_shape[3]
    for first in range(start, end, BLOCK_N):
        scores = tl.dot(q, k.load([batch, kv_head, first, 0]).reshape(BLOCK_N, D).T)
        if MASKED and first >= whole:
            keys = first + tl.arange(0, BLOCK_N)
            visible = keys[None, :] <= queries[:, None] if CAUSAL else keys[None, :] < S
            scores = tl.where(visible, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])  # one multiply-add for each score
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        values = v.load([batch, kv_head, first, 0]).reshape(BLOCK_N, D)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = new_peak
    return acc, peak, total


@triton.jit(do_not_specialize=["heads", "q_heads", "sharing", "together", "S"])
def flash_attention_tma(
    q, k, v, out, lse, heads, q_heads, sharing, together, S, scale, CAUSAL: tl.constexpr, ONE_LOOP: tl.constexpr
):
    BLOCK_M: tl.constexpr = q.block_shape[2]
    BLOCK_N: tl.constexpr = k.block_shape[2]
    D: tl.constexpr = q.block_shape[3]
    # Within each group of heads the longest tiles go first, so that the last wave is short.
    tiles = tl.cdiv(S, BLOCK_M)
    first_head = tl.program_id(0) // (together * tiles) * together
    group = tl.minimum(together, heads - first_head)
    place = tl.program_id(0) - first_head * tiles
    number, top = first_head + place % group, (tiles - 1 - place // group) * BLOCK_M
    batch, head = number // q_heads, number % q_heads

    tile = q.load([batch, head, top, 0]).reshape(BLOCK_M, D)
    queries, kv_head = top + tl.arange(0, BLOCK_M), head // sharing
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    whole = (top if CAUSAL else S) // BLOCK_N * BLOCK_N
    end = tl.minimum(top + BLOCK_M, S) if CAUSAL else S
    if not ONE_LOOP:
        acc, peak, total = attend(
            acc, peak, total, tile, k, v, batch, kv_head, queries, 0, whole, whole, S, scale, False, CAUSAL
        )
    start = 0 if ONE_LOOP else whole
    acc, peak, total = attend(
        acc, peak, total, tile, k, v, batch, kv_head, queries, start, end, whole, S, scale, True, CAUSAL
    )
    out.store([batch, head, top, 0], (acc * (1.0 / total)[:, None]).to(out.dtype).reshape(1, 1, BLOCK_M, D))
    if lse is not None:
        tl.store(lse + number.to(tl.int64) * S + queries, peak + tl.log2(total), queries < S)


def aligned_strides(x: torch.Tensor) -> list[int]:
    """A dim of one may have any stride, and the copy engine wants multiples of 16 bytes even there."""
    return [stride if extent > 1 else x.shape[-1] for extent, stride in zip(x.shape, x.stride(), strict=True)]


def describe(x: torch.Tensor, rows: int) -> TensorDescriptor:
    return TensorDescriptor(x, list(x.shape), aligned_strides(x), [1, 1, rows, x.shape[-1]])


def launch(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, lse: torch.Tensor | None,
    BLOCK_M: int, BLOCK_N: int, HEADS_TOGETHER: int, ONE_LOOP: bool, num_warps: int, num_stages: int,
) -> torch.Tensor:  # fmt: skip
    """`lse`, a float32 [B, Hq, S], gets each row's base-2 log-sum-exp, for a backward pass."""
    B, Hq, S, D = q.shape
    out = torch.empty_like(q)
    scale = math.log2(math.e) / math.sqrt(D)  # the hardware's exponential is base 2
    flash_attention_tma[(B * Hq * triton.cdiv(S, BLOCK_M),)](
        describe(q, BLOCK_M), describe(k, BLOCK_N), describe(v, BLOCK_N), describe(out, BLOCK_M), lse,
        B * Hq, Hq, Hq // k.shape[1], min(HEADS_TOGETHER, B * Hq), S, scale, causal, ONE_LOOP,
        num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    *,
    BLOCK_M: int = 64,
    BLOCK_N: int = 128,
    HEADS_TOGETHER: int = 16,
    ONE_LOOP: bool = False,
    num_warps: int = 4,
    num_stages: int = 1,
) -> torch.Tensor:
    return launch(q, k, v, causal, None, BLOCK_M, BLOCK_N, HEADS_TOGETHER, ONE_LOOP, num_warps, num_stages)
