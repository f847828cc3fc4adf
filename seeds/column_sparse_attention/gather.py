"""Column-sparse attention, after Chipmunk (Silveria et al., 2025).

    out = cached + softmax(q @ k[listed].T / sqrt(D)) @ v[listed]

q, k, v and cached are [B, H, S, D]. Each group of 128 queries lists its keys in `indices`, [B, H, groups, K],
and `counts` says how many of them are real. Whole rows of k and v are gathered into dense tiles, so the
tensor cores run as they do in dense attention. Only a list's last tile pays for a mask.
"""

import math

import torch
import triton
import triton.language as tl

SPACE = {
    "BLOCK_M": [64, 128],
    "BLOCK_N": [16, 32, 64, 128],
    "ONE_LOOP": [False, True],  # mask every tile, and spare the second loop's registers and buffers
    "CACHE_HINT": ["", ".cg"],
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3, 4, 5, 6, 7],  # the index load takes some, so k and v get about half as many buffers
    "maxnreg": [None, 128, 168],  # a cap lets more programs share an SM, and hide each other's gathers
}
GROUP = tl.constexpr(128)


def valid(config: dict, dims: dict) -> bool:
    """Each warp needs 16 or 32 rows, and its scores and sums must fit in registers."""
    rows_per_warp = config["BLOCK_M"] // config["num_warps"]
    return rows_per_warp >= 16 and rows_per_warp * (config["BLOCK_N"] + dims["D"]) <= 25 * (config["maxnreg"] or 255)


@triton.jit
def attend(
    acc, peak, total, q, k, v, indices, start, end, scale,
    D: tl.constexpr, BLOCK_N: tl.constexpr, MASKED: tl.constexpr, CACHE_HINT: tl.constexpr,
):  # fmt: skip
    """Fold the list's entries from `start` to `end` into the running softmax."""
    for first in range(start, end, BLOCK_N):
        entries = first + tl.arange(0, BLOCK_N)
        columns = tl.load(indices + entries, entries < end, 0) if MASKED else tl.load(indices + entries)
        offsets = columns[:, None] * D + tl.arange(0, D)[None, :]
        if MASKED:
            keys = tl.load(k + offsets, entries[:, None] < end, 0.0, cache_modifier=CACHE_HINT)
            values = tl.load(v + offsets, entries[:, None] < end, 0.0, cache_modifier=CACHE_HINT)
            scores = tl.where(entries[None, :] < end, tl.dot(q, keys.T), -float("inf"))
        else:
            scores = tl.dot(q, tl.load(k + offsets, cache_modifier=CACHE_HINT).T)
            values = tl.load(v + offsets, cache_modifier=CACHE_HINT)
        new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
        weights = tl.exp2(scores * scale - new_peak[:, None])  # one multiply-add for each score
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = new_peak
    return acc, peak, total


@triton.jit(do_not_specialize=["S"])
def column_sparse_attention(
    q, k, v, indices, counts, cached, out, S, K, scale,
    D: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, ONE_LOOP: tl.constexpr, CACHE_HINT: tl.constexpr,
):  # fmt: skip
    # A head's tiles run together, so that its keys and values stay in L2 while they are gathered.
    tiles = tl.cdiv(S, BLOCK_M)
    head, top = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles * BLOCK_M
    group = head * tl.cdiv(S, GROUP) + top // GROUP
    count = tl.load(counts + group)
    indices += group * K
    k += head * S * D
    v += head * S * D

    queries = top + tl.arange(0, BLOCK_M)[:, None]
    offsets = head * S * D + (queries * D + tl.arange(0, D)[None, :])
    tile = tl.load(q + offsets, queries < S, 0.0)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    whole = 0 if ONE_LOOP else count // BLOCK_N * BLOCK_N
    if not ONE_LOOP:
        acc, peak, total = attend(acc, peak, total, tile, k, v, indices, 0, whole, scale, D, BLOCK_N, False, CACHE_HINT)
    acc, peak, total = attend(acc, peak, total, tile, k, v, indices, whole, count, scale, D, BLOCK_N, True, CACHE_HINT)
    sparse = acc * (1.0 / tl.maximum(total, 1e-30))[:, None]  # zeros for a group with nothing selected
    tl.store(out + offsets, tl.load(cached + offsets, queries < S).to(tl.float32) + sparse, queries < S)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    indices: torch.Tensor,
    counts: torch.Tensor,
    cached: torch.Tensor,
    *,
    BLOCK_M: int = 128,
    BLOCK_N: int = 64,
    ONE_LOOP: bool = False,
    CACHE_HINT: str = "",
    num_warps: int = 8,
    num_stages: int = 3,
    maxnreg: int | None = None,
) -> torch.Tensor:
    B, H, S, D = q.shape
    out = torch.empty_like(q)
    scale = math.log2(math.e) / math.sqrt(D)  # the hardware's exponential is base 2
    column_sparse_attention[(B * H * triton.cdiv(S, BLOCK_M),)](
        q, k, v, indices, counts, cached, out, S, indices.shape[-1], scale, D, BLOCK_M, BLOCK_N, ONE_LOOP, CACHE_HINT,
        num_warps=num_warps, num_stages=num_stages, **({"maxnreg": maxnreg} if maxnreg else {}),
    )  # fmt: skip
    return out
