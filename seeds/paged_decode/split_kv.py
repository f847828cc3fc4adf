"""Flash-Decoding (Dao et al., 2023) over a paged cache.

    out[b, h] = softmax(q[b, h] @ k[b, :length].T / sqrt(D)) @ v[b, :length]

q and out are [B, Hq, D], the caches [pages, PAGE, Hkv, D] and the page table [B, pages of the longest].
All the query heads of a KV head share a tile, so the cache is read once. Each sequence is cut into chunks
of equal tokens, so a long one gets many programs and a short one few. A second launch merges the chunks.
Lengths are read on the device, so one captured graph serves them as they change.
"""

import math

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

SPACE = {
    "CHUNK": [128, 256, 512, 1024, 2048, 4096, 8192],
    "BLOCK_N": [32, 64, 128, 256],
    "EARLY_MERGE": [False, True],  # on Hopper, the merge is launched while the chunks are still running
    "num_warps": [2, 4, 8],
    "num_stages": [2, 3, 4, 5, 7],  # the page lookup takes some, so the cache gets about half as many buffers
}
MAX_CHUNKS, MAX_PARTIAL_BYTES = 128, 1 << 30


def valid(config: dict, dims: dict) -> bool:
    return config["BLOCK_N"] <= min(config["CHUNK"], 64 * config["num_warps"])


@triton.jit
def attend(
    queries, k_cache, v_cache, table, kv_head, kv_heads, start, end, scale, PAGE: tl.constexpr, BLOCK_N: tl.constexpr
):
    """Attention over one sequence's tokens from `start` to `end`, and its base-2 log-sum-exp."""
    HEADS: tl.constexpr = queries.shape[0]
    D: tl.constexpr = queries.shape[1]
    acc = tl.zeros([HEADS, D], tl.float32)
    peak = tl.full([HEADS], -float("inf"), tl.float32)
    total = tl.zeros([HEADS], tl.float32)
    for first in range(start, end, BLOCK_N):
        tokens = first + tl.arange(0, BLOCK_N)
        cached = tokens < end
        pages = tl.load(table + tokens // PAGE, cached, 0)
        slots = pages.to(tl.int64) * PAGE + tokens % PAGE  # a cache may pass 2^31 values
        offsets = (slots * kv_heads + kv_head)[:, None] * D + tl.arange(0, D)[None, :]
        keys = tl.load(k_cache + offsets, cached[:, None], 0.0)
        values = tl.load(v_cache + offsets, cached[:, None], 0.0)  # masked too, because 0 x NaN is NaN
        scores = tl.where(cached[None, :], tl.dot(queries, keys.T) * scale, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(values.dtype), values, acc * shrink[:, None])
        peak = new_peak
    return acc / tl.maximum(total, 1e-30)[:, None], peak + tl.log2(total)  # zeros, where there are no tokens


@triton.jit(do_not_specialize=["table_width", "chunk", "chunks", "kv_heads", "group"])
def decode_chunks(
    q, k_cache, v_cache, page_table, lengths, partial, partial_lse, table_width, chunk, chunks, kv_heads, group, scale,
    D: tl.constexpr, PAGE: tl.constexpr, BLOCK_G: tl.constexpr, BLOCK_N: tl.constexpr,
    MERGED_LATER: tl.constexpr, EARLY_MERGE: tl.constexpr,
):  # fmt: skip
    if EARLY_MERGE:
        gdc_launch_dependents()
    # Neighbouring programs take the heads of the same tokens, which lie side by side in memory.
    kv_head = tl.program_id(0) % kv_heads
    number = tl.program_id(0) // kv_heads % chunks
    sequence = (tl.program_id(0) // kv_heads // chunks).to(tl.int64)
    start = number * chunk
    end = tl.minimum(start + chunk, tl.load(lengths + sequence))
    if MERGED_LATER and start >= end:
        return

    channels = tl.arange(0, D)[None, :]
    heads = (sequence * kv_heads + kv_head) * group + tl.arange(0, BLOCK_G)
    is_head = tl.arange(0, BLOCK_G) < group
    queries = tl.load(q + heads[:, None] * D + channels, is_head[:, None], 0.0)
    table = page_table + sequence * table_width
    means, lse = attend(queries, k_cache, v_cache, table, kv_head, kv_heads, start, end, scale, PAGE, BLOCK_N)

    rows = heads * chunks + number
    tl.store(partial + rows[:, None] * D + channels, means, is_head[:, None])
    if MERGED_LATER:
        tl.store(partial_lse + rows, lse, is_head)


@triton.jit(do_not_specialize=["chunk", "chunks", "q_heads"])
def merge_chunks(
    partial, partial_lse, lengths, out, chunk, chunks, q_heads,
    D: tl.constexpr, BLOCK_C: tl.constexpr, EARLY_MERGE: tl.constexpr,
):  # fmt: skip
    head = tl.program_id(0).to(tl.int64)
    rows = head * chunks + tl.arange(0, BLOCK_C)
    written = tl.arange(0, BLOCK_C) * chunk < tl.load(lengths + head // q_heads)
    if EARLY_MERGE:
        gdc_wait()
    lse = tl.load(partial_lse + rows, written, -float("inf"))
    parts = tl.load(partial + rows[:, None] * D + tl.arange(0, D)[None, :], written[:, None], 0.0)
    weights = tl.where(written, tl.exp2(lse - tl.max(lse)), 0.0)
    merged = tl.sum(parts * weights[:, None], 0) / tl.maximum(tl.sum(weights), 1e-30)  # zeros for an empty sequence
    tl.store(out + head * D + tl.arange(0, D), merged)


def run(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    CHUNK: int = 1024,
    BLOCK_N: int = 64,
    EARLY_MERGE: bool = False,
    num_warps: int = 4,
    num_stages: int = 5,
) -> torch.Tensor:
    B, Hq, D = q.shape
    _, PAGE, Hkv, _ = k_cache.shape
    longest = page_table.shape[1] * PAGE
    most = max(min(MAX_PARTIAL_BYTES // (B * Hq * D * 4), MAX_CHUNKS), 1)
    chunk = max(CHUNK, triton.next_power_of_2(triton.cdiv(longest, most)))
    chunks = triton.cdiv(longest, chunk)
    early = EARLY_MERGE and chunks > 1 and not torch.version.hip and torch.cuda.get_device_capability(q.device)[0] >= 9
    out = torch.empty_like(q)
    partial = q.new_empty((B, Hq, chunks, D), dtype=torch.float32) if chunks > 1 else out
    partial_lse = q.new_empty((B, Hq, chunks), dtype=torch.float32)
    decode_chunks[(B * chunks * Hkv,)](
        q, k_cache, v_cache, page_table, lengths, partial, partial_lse,
        page_table.shape[1], chunk, chunks, Hkv, Hq // Hkv, math.log2(math.e) / math.sqrt(D),
        D, PAGE, max(16, triton.next_power_of_2(Hq // Hkv)), BLOCK_N, chunks > 1, early,
        num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    if chunks > 1:
        merge_chunks[(B * Hq,)](
            partial, partial_lse, lengths, out, chunk, chunks, Hq, D, max(16, triton.next_power_of_2(chunks)), early,
            **({"launch_pdl": True} if early else {}),
        )  # fmt: skip
    return out
