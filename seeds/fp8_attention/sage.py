"""SageAttention2 (Zhang et al., 2024): attention with both products in 8 bits, its quantization included.

    out ~ softmax(q @ k.T / sqrt(D) + causal mask) @ v

q and out are [B, Hq, S, D]; k and v are [B, Hkv, S, D]. Keys' outliers are mostly shared by all tokens, and the
softmax is blind to what all keys share, so their mean is taken off. Then q goes to INT8 by the row and k by the
block, so that a score still costs one multiply-add. v goes to E4M3 by the channel, stored with its tokens contiguous,
as 8-bit products need. Each block's PV product is added to the sum in true float32, because the tensor cores'
own FP8 accumulator has too few bits for a long context.
"""

import math

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor

SPACE = {
    "BLOCK_M": [64, 128, 256],
    "BLOCK_N": [64, 128, 256],
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3, 4],
}
MAX_PARTS = 32  # of a head's tokens, each surveyed by a program of its own
HEADROOM = tl.constexpr(7.8)  # weights are scaled by 2^7.8 before rounding, to use E4M3's range


def valid(config: dict, dims: dict) -> bool:
    """Each warp needs 16 or 32 rows, and its scores and two sums must fit in registers."""
    rows_per_warp = config["BLOCK_M"] // config["num_warps"]
    return rows_per_warp in (16, 32) and rows_per_warp * (config["BLOCK_N"] + 2 * dims["D"]) <= 32 * 256


@triton.jit
def to_int8(x, largest):
    """Rounded to the nearest, with the size of one step."""
    step = tl.maximum(largest, 1e-30) / 127
    return tl.floor(x * (1.0 / step) + 0.5).to(tl.int8), step


@triton.jit(do_not_specialize=["S", "span", "parts"])
def survey(k, v, k_sums, v_peaks, S, span, parts, D: tl.constexpr, ROWS: tl.constexpr):
    """For one span of a head's tokens, and each channel: the sum of k, and the largest magnitude in v."""
    head, start = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts * span
    sums, peaks = tl.zeros([ROWS, D], tl.float32), tl.zeros([ROWS, D], tl.float32)
    for first in range(start, tl.minimum(start + span, S), ROWS):
        tokens = first + tl.arange(0, ROWS)[:, None]
        offsets = (head * S + tokens) * D + tl.arange(0, D)[None, :]
        sums += tl.load(k + offsets, tokens < S, 0.0).to(tl.float32)
        peaks = tl.maximum(peaks, tl.abs(tl.load(v + offsets, tokens < S, 0.0).to(tl.float32)))
    results = tl.program_id(0).to(tl.int64) * D + tl.arange(0, D)
    tl.store(k_sums + results, tl.sum(sums, 0))
    tl.store(v_peaks + results, tl.max(peaks, 0))


@triton.jit(do_not_specialize=["S", "blocks", "parts"])
def quantize(
    k, v, k_sums, v_peaks, k8, v8, k_steps, v_steps, S, blocks, parts,
    D: tl.constexpr, BLOCK_N: tl.constexpr, PARTS: tl.constexpr, LARGEST: tl.constexpr, PAIRED: tl.constexpr,
):  # fmt: skip
    """One block of keys and values, padded with zeros. Each block of v8 is [D, BLOCK_N].

    `PAIRED` puts each 16 values in the order that a product leaves their scores in threads: 0, 1, 8, 9, 2, 3...
    """
    block, channels = tl.program_id(0).to(tl.int64), tl.arange(0, D)
    head, tokens = block // blocks, block % blocks * BLOCK_N + tl.arange(0, BLOCK_N)[:, None]
    numbers = tl.arange(0, PARTS)[:, None]
    surveyed = (head * parts + numbers) * D + channels[None, :]
    mean = tl.sum(tl.load(k_sums + surveyed, numbers < parts, 0.0), 0) / S
    v_step = tl.maximum(tl.max(tl.load(v_peaks + surveyed, numbers < parts, 0.0), 0), 1e-30) / LARGEST
    tl.store(v_steps + head * D + channels, v_step, block % blocks == 0)

    offsets, rows = (head * S + tokens) * D + channels[None, :], tl.arange(0, BLOCK_N)[:, None]
    keys = tl.where(tokens < S, tl.load(k + offsets, tokens < S, 0.0).to(tl.float32) - mean[None, :], 0.0)
    rounded, k_step = to_int8(keys, tl.max(tl.abs(keys)))
    tl.store(k8 + block * BLOCK_N * D + rows * D + channels[None, :], rounded)
    tl.store(k_steps + block, k_step)
    if PAIRED:
        tokens = tokens // 16 * 16 + tokens // 2 % 2 * 8 + tokens // 4 % 4 * 2 + tokens % 2
        offsets = (head * S + tokens) * D + channels[None, :]
    values = tl.load(v + offsets, tokens < S, 0.0).to(tl.float32) * (1.0 / v_step)[None, :]
    tl.store(v8 + block * BLOCK_N * D + channels[None, :] * BLOCK_N + rows, values.to(v8.dtype.element_ty))


@triton.jit
def attend(
    acc, peak, total, q, scale, k8, v8, k_steps, origin, start, end, last_keys, MASKED: tl.constexpr
):  # fmt: skip
    """Fold a head's blocks from `start` to `end` into the running softmax. `origin` is the head's first block."""
    BLOCK_N: tl.constexpr = k8.block_shape[1]
    D: tl.constexpr = k8.block_shape[2]
    for block in range(start, end):
        scores = tl.dot(q, k8.load([origin + block, 0, 0]).reshape(BLOCK_N, D).T).to(tl.float32)
        if MASKED:
            keys = block * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
            scores = tl.where(keys <= last_keys[:, None], scores, -float("inf"))
        factor = tl.maximum(scale * tl.load(k_steps + origin + block), 1e-30)  # -inf times 0 would be NaN
        new_peak = tl.maximum(peak, tl.max(scores, 1) * factor)
        weights = tl.exp2(scores * factor[:, None] - (new_peak - HEADROOM)[:, None])
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        values = v8.load([origin + block, 0, 0]).reshape(D, BLOCK_N).T
        acc = acc * shrink[:, None] + tl.dot(weights.to(values.dtype), values)
        peak = new_peak
    return acc, peak, total


@triton.jit(do_not_specialize=["sharing", "S"])
def sage_attention(q, k8, v8, k_steps, v_steps, out, sharing, S, scale, CAUSAL: tl.constexpr, BLOCK_M: tl.constexpr):
    BLOCK_N: tl.constexpr = k8.block_shape[1]
    D: tl.constexpr = k8.block_shape[2]
    tiles = tl.cdiv(S, BLOCK_M)
    head, top = tl.program_id(0) // tiles, (tiles - 1 - tl.program_id(0) % tiles) * BLOCK_M  # long tiles first
    queries = top + tl.arange(0, BLOCK_M)
    offsets = (head.to(tl.int64) * S + queries[:, None]) * D + tl.arange(0, D)[None, :]
    tile = tl.load(q + offsets, queries[:, None] < S, 0.0).to(tl.float32)
    tile, q_step = to_int8(tile, tl.max(tl.abs(tile), 1, keep_dims=True))
    factor, origin = q_step.reshape(BLOCK_M) * scale, head // sharing * tl.cdiv(S, BLOCK_N)

    acc = tl.zeros([BLOCK_M, D], tl.float32)
    peak = tl.full([BLOCK_M], -float("inf"), tl.float32)
    total = tl.zeros([BLOCK_M], tl.float32)
    whole, end = (top if CAUSAL else S) // BLOCK_N, tl.cdiv(tl.minimum(top + BLOCK_M, S) if CAUSAL else S, BLOCK_N)
    last_keys = queries if CAUSAL else tl.full([BLOCK_M], S - 1, tl.int32)
    acc, peak, total = attend(acc, peak, total, tile, factor, k8, v8, k_steps, origin, 0, whole, last_keys, False)
    acc, peak, total = attend(acc, peak, total, tile, factor, k8, v8, k_steps, origin, whole, end, last_keys, True)
    v_step = tl.load(v_steps + (head // sharing).to(tl.int64) * D + tl.arange(0, D))
    tl.store(out + offsets, acc * (1.0 / total)[:, None] * v_step[None, :], queries[:, None] < S)


def narrowed(k: torch.Tensor, v: torch.Tensor, block: int, paired: bool = False) -> tuple[torch.Tensor, ...]:
    """Blocks of k and of v in 8 bits, with the size of a step in each block of k and in each channel of v."""
    (S, D), heads = k.shape[2:], len(k) * k.shape[1]
    span = triton.cdiv(S, MAX_PARTS * block) * block
    parts, blocks = triton.cdiv(S, span), triton.cdiv(S, block)
    k_sums, v_peaks = (k.new_empty((heads, parts, D), dtype=torch.float32) for _ in range(2))
    survey[(heads * parts,)](k, v, k_sums, v_peaks, S, span, parts, D, 32)

    # Before Ada there is no E4M3 to multiply, and v stays in 16 bits, as in the first SageAttention.
    has_fp8 = torch.cuda.get_device_capability(k.device) >= (8, 9)
    narrow = torch.float8_e4m3fnuz if torch.version.hip else torch.float8_e4m3fn if has_fp8 else torch.float16
    k8 = k.new_empty((heads * blocks, block, D), dtype=torch.int8)
    v8 = v.new_empty((heads * blocks, D, block), dtype=narrow)
    k_steps, v_steps = k_sums.new_empty(heads * blocks), k_sums.new_empty((heads, D))
    quantize[(heads * blocks,)](
        k, v, k_sums, v_peaks, k8, v8, k_steps, v_steps, S, blocks, parts,
        D, block, MAX_PARTS, min(torch.finfo(narrow).max, 448.0), paired, num_warps=8,
    )  # fmt: skip
    return k8, v8, k_steps, v_steps


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    *,
    BLOCK_M: int = 64,
    BLOCK_N: int = 128,
    num_warps: int = 4,
    num_stages: int = 2,
) -> torch.Tensor:
    (B, Hq, S, D), out = q.shape, torch.empty_like(q)
    k8, v8, k_steps, v_steps = narrowed(k, v, BLOCK_N)
    sage_attention[(B * Hq * triton.cdiv(S, BLOCK_M),)](
        q, *(TensorDescriptor.from_tensor(x, [1, *x.shape[1:]]) for x in (k8, v8)), k_steps, v_steps, out,
        Hq // k.shape[1], S, math.log2(math.e) / math.sqrt(D), causal, BLOCK_M,
        num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out
