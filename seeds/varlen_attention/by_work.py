"""FlashAttention over packed sequences, with the tiles that have the most keys going first.

    out[a:b] = softmax(q[a:b] @ k[a:b].T / sqrt(D) + causal mask) @ v[a:b], for neighbours a, b in cu_seqlens

q and out are [T, Hq, D]; k and v are [T, Hkv, D]. A grid of sequences by the longest one's tiles would be mostly
idle programs, and would end on long ones. So a small launch lists the tiles that exist, by falling work, and the
second launch takes them in that order. Lengths are read on the device, so one captured graph serves them all.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SPACE = {
    "BLOCK_M": [64, 128],
    "BLOCK_N": [32, 64, 128],
    "HEADS_TOGETHER": [4, 8, 32],  # whose keys and values share L2
    "TMA": [False, True],  # Hopper's copy engine loads the blocks that need no mask
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3, 4],
}


def valid(config: dict, dims: dict) -> bool:
    """Each warp needs 16 or 32 rows, and its scores and sums must fit in registers."""
    rows_per_warp = config["BLOCK_M"] // config["num_warps"]
    return rows_per_warp >= 16 and rows_per_warp * (config["BLOCK_N"] + dims["D"]) <= 32 * 192


@triton.jit(do_not_specialize=["N"])
def list_tiles(cu_seqlens, schedule, N, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BATCH: tl.constexpr):
    """Each program finds one tile, and its place by counting the tiles that go before it. So nothing is sorted."""
    numbers = tl.arange(0, BATCH)
    starts = tl.load(cu_seqlens + numbers, numbers < N, 0)
    lengths = tl.load(cu_seqlens + numbers + 1, numbers < N, 0) - starts
    counts = tl.cdiv(lengths, BLOCK_M)
    tiles = tl.program_id(0) - (tl.cumsum(counts, 0) - counts)  # this program's tile, as each sequence would count
    is_mine = (tiles >= 0) & (tiles < counts)
    sequence, tile = tl.sum(tl.where(is_mine, numbers, 0)), tl.sum(tl.where(is_mine, tiles, 0))
    start, length = tl.sum(tl.where(is_mine, starts, 0)), tl.sum(tl.where(is_mine, lengths, 0))
    if CAUSAL:  # a tile's work is its number within its sequence
        place = tl.sum(tl.maximum(counts - tile - (numbers >= sequence), 0))
    else:  # a tile's work is its sequence's length
        place = tile + tl.sum(tl.where(lengths + (numbers < sequence) > length, counts, 0))
    entry = schedule + 3 * tl.where(length > 0, place, tl.program_id(0))  # spare programs list nothing, at the end
    tl.store(entry, start)
    tl.store(entry + 1, length)
    tl.store(entry + 2, tile * BLOCK_M)


@triton.jit
def block_of(x, row, stride, head, ROWS: tl.constexpr, D: tl.constexpr):
    """Pointers to a block. Its start may lie past 2^31, but the offsets within it are small."""
    return x + row.to(tl.int64) * stride + head * D + (tl.arange(0, ROWS)[:, None] * stride + tl.arange(0, D)[None, :])


@triton.jit
def fold(acc, peak, total, scores, values, scale):
    new_peak = tl.maximum(peak, tl.max(scores, 1) * scale)
    weights, shrink = tl.exp2(scores * scale - new_peak[:, None]), tl.exp2(peak - new_peak)
    acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
    return acc, new_peak, total * shrink + tl.sum(weights, 1)


@triton.jit(do_not_specialize=["tiles", "heads", "sharing", "together"])
def packed_attention(
    q, k, v, out, k_blocks, v_blocks, schedule, q_stride, k_stride, v_stride, tiles, heads, sharing, together, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    first_head = tl.program_id(0) // (together * tiles) * together
    group, place = tl.minimum(together, heads - first_head), tl.program_id(0) - first_head * tiles
    head, entry = first_head + place % group, schedule + 3 * (place // group)
    start, length, top = tl.load(entry), tl.load(entry + 1), tl.load(entry + 2)
    if length == 0:
        return

    queries, kv_head = top + tl.arange(0, BLOCK_M), head // sharing
    tile = tl.load(block_of(q, start + top, q_stride, head, BLOCK_M, D), queries[:, None] < length, 0.0)
    acc = tl.zeros([BLOCK_M, D], tl.float32)
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    whole = (top if CAUSAL else length) // BLOCK_N * BLOCK_N
    for first in range(0, whole, BLOCK_N):
        if k_blocks is not None:
            keys, values = k_blocks.load([start + first, kv_head * D]), v_blocks.load([start + first, kv_head * D])
        else:
            keys = tl.load(block_of(k, start + first, k_stride, kv_head, BLOCK_N, D))
            values = tl.load(block_of(v, start + first, v_stride, kv_head, BLOCK_N, D))
        acc, peak, total = fold(acc, peak, total, tl.dot(tile, keys.T), values, scale)
    # The copy engine would read on into the next sequence, where a NaN would spoil this one.
    for first in range(whole, tl.minimum(top + BLOCK_M, length) if CAUSAL else length, BLOCK_N):
        tokens = first + tl.arange(0, BLOCK_N)
        keys = tl.load(block_of(k, start + first, k_stride, kv_head, BLOCK_N, D), tokens[:, None] < length, 0.0)
        values = tl.load(block_of(v, start + first, v_stride, kv_head, BLOCK_N, D), tokens[:, None] < length, 0.0)
        visible = tokens[None, :] <= queries[:, None] if CAUSAL else tokens[None, :] < length
        acc, peak, total = fold(acc, peak, total, tl.where(visible, tl.dot(tile, keys.T), -float("inf")), values, scale)
    results = block_of(out, start + top, heads * D, head, BLOCK_M, D)
    tl.store(results, acc * (1.0 / total)[:, None], queries[:, None] < length)


def describe(x: torch.Tensor, rows: int) -> TensorDescriptor:
    T, H, D = x.shape
    return TensorDescriptor(x, [T, H * D], [x.stride(0) if T > 1 else H * D, 1], [rows, D])


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    cu_seqlens: torch.Tensor,
    causal: bool,
    *,
    BLOCK_M: int = 64,
    BLOCK_N: int = 64,
    HEADS_TOGETHER: int = 8,
    TMA: bool = False,
    num_warps: int = 4,
    num_stages: int = 3,
) -> torch.Tensor:
    (T, Hq, D), N = q.shape, len(cu_seqlens) - 1
    tiles = min(T // BLOCK_M + N, T)  # each sequence may end in part of one
    schedule, out = cu_seqlens.new_empty((tiles, 3)), q.new_empty(q.shape)
    list_tiles[(tiles,)](cu_seqlens, schedule, N, causal, BLOCK_M, max(triton.next_power_of_2(N), 128))
    packed_attention[(tiles * Hq,)](
        q, k, v, out, *(describe(x, BLOCK_N) if TMA else None for x in (k, v)), schedule,
        q.stride(0), k.stride(0), v.stride(0), tiles, Hq, Hq // k.shape[1], min(HEADS_TOGETHER, Hq),
        math.log2(math.e) / math.sqrt(D), D, causal, BLOCK_M, BLOCK_N, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out
