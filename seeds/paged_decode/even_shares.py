"""Paged decoding in one launch, with the batch's tokens shared evenly among the SMs (as in Stream-K).

    out[b, h] = softmax(q[b, h] @ k[b, :length].T / sqrt(D)) @ v[b, :length]

q and out are [B, Hq, D], the caches [pages, PAGE, Hkv, D] and the page table [B, pages of the longest].
The sequences are laid end to end, in blocks of tokens, and cut into equal shares. Each program works its share out
from the lengths, so one captured graph serves them as they change. A sequence that spans several shares is merged
by whichever program finishes last: nobody waits, and the result repeats bit for bit. The counters that tell who
that is are cleared by a fill, so no state outlives a call.
"""

import math

import torch
import triton
import triton.language as tl

from split_kv import attend

SPACE = {
    "PROGRAMS_PER_SM": [1, 2, 3, 4, 6],
    "BLOCK_N": [32, 64, 128, 256],
    "num_warps": [2, 4, 8],
    "num_stages": [2, 3, 4, 5, 7],  # the page lookup takes some, so the cache gets about half as many buffers
}


def valid(config: dict, dims: dict) -> bool:
    return config["BLOCK_N"] <= 64 * config["num_warps"]


@triton.jit
def merge(parts, parts_lse, out, pieces, group, D: tl.constexpr, GROUP: tl.constexpr, AT_ONCE: tl.constexpr):
    """Weigh a sequence's pieces by their sums. `.cg` reads past L1, which may hold older values than L2."""
    heads, channels = tl.arange(0, GROUP), tl.arange(0, D)
    acc = tl.zeros([GROUP, D], tl.float32)
    peak = tl.full([GROUP], -float("inf"), tl.float32)
    total = tl.zeros([GROUP], tl.float32)
    for first in tl.range(0, pieces, AT_ONCE, num_stages=1):
        numbers = first + tl.arange(0, AT_ONCE)[:, None]
        rows, written = numbers * group + heads[None, :], (numbers < pieces) & (heads[None, :] < group)
        lse = tl.load(parts_lse + rows, written, -float("inf"), cache_modifier=".cg")
        means = tl.load(parts + rows[:, :, None] * D + channels, written[:, :, None], 0.0, cache_modifier=".cg")
        new_peak = tl.maximum(peak, tl.max(lse, 0))
        weights, shrink = tl.exp2(lse - new_peak[None, :]), tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 0)
        acc = acc * shrink[:, None] + tl.sum(means * weights[:, :, None], 0)
        peak = new_peak
    tl.store(out + heads[:, None] * D + channels, acc / total[:, None], heads[:, None] < group)


@triton.jit(do_not_specialize=["B", "table_width", "kv_heads", "group"])
def decode_shares(
    q, k_cache, v_cache, page_table, lengths, out, partial, partial_lse, finished, B, table_width, kv_heads, group,
    scale, D: tl.constexpr, PAGE: tl.constexpr, BATCH: tl.constexpr, GROUP: tl.constexpr, BLOCK_N: tl.constexpr,
    AT_ONCE: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs take the heads of the same tokens, which lie side by side in memory.
    kv_head, share, shares = tl.program_id(0) % kv_heads, tl.program_id(0) // kv_heads, tl.num_programs(0) // kv_heads
    in_batch = tl.arange(0, BATCH) < B
    # An empty sequence counts as a block, so that someone writes its zeros.
    sizes = tl.where(in_batch, tl.cdiv(tl.maximum(tl.load(lengths + tl.arange(0, BATCH), in_batch, 0), 1), BLOCK_N), 0)
    ends, size = tl.cumsum(sizes, 0), tl.cdiv(tl.sum(sizes), shares)
    start, stop = share * size, (share + 1) * size
    behind = in_batch & (ends <= start)
    origin = tl.sum(tl.where(behind, sizes, 0))  # the first block of the sequence at hand

    members, channels = tl.arange(0, max(GROUP, 16)), tl.arange(0, D)[None, :]  # a product needs 16 rows
    is_head = members[:, None] < group
    for sequence in range(tl.sum(behind.to(tl.int32)), tl.sum((in_batch & (ends - sizes < stop)).to(tl.int32))):
        length = tl.load(lengths + sequence)
        blocks = tl.cdiv(tl.maximum(length, 1), BLOCK_N)
        heads = (sequence * kv_heads + kv_head) * group * D
        queries = tl.load(q + heads + members[:, None] * D + channels, is_head, 0.0)
        first = tl.maximum(start - origin, 0) * BLOCK_N
        end = tl.minimum(tl.minimum(stop - origin, blocks) * BLOCK_N, length)
        table = page_table + tl.cast(sequence, tl.int64) * table_width
        means, lse = attend(queries, k_cache, v_cache, table, kv_head, kv_heads, first, end, scale, PAGE, BLOCK_N)

        pieces = (origin + blocks - 1) // size - origin // size + 1
        if pieces == 1:
            tl.store(out + heads + members[:, None] * D + channels, means, is_head)
        else:
            # Sequences and shares both only rise along the line, so their sum gives each piece a place of its own.
            places = (kv_head * (B + shares) + sequence + origin // size) * group
            rows = places + (share - origin // size) * group + members
            tl.store(partial + rows[:, None] * D + channels, means, is_head)
            tl.store(partial_lse + rows, lse, members < group)
            tl.debug_barrier()  # an atomic publishes only the stores of its own warp
            if tl.atomic_add(finished + sequence * kv_heads + kv_head, 1, sem="acq_rel") == pieces - 1:
                merge(partial + places * D, partial_lse + places, out + heads, pieces, group, D, GROUP, AT_ONCE)
        origin += blocks


def run(
    q: torch.Tensor,
    k_cache: torch.Tensor,
    v_cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    *,
    PROGRAMS_PER_SM: int = 2,
    BLOCK_N: int = 64,
    num_warps: int = 4,
    num_stages: int = 5,
) -> torch.Tensor:
    B, Hq, D = q.shape
    _, PAGE, Hkv, _ = k_cache.shape
    programs = PROGRAMS_PER_SM * torch.cuda.get_device_properties(q.device).multi_processor_count
    shares = min(max(programs // Hkv, 1), B * triton.cdiv(page_table.shape[1] * PAGE, BLOCK_N))
    group = triton.next_power_of_2(Hq // Hkv)
    at_once = max(2048 * num_warps // (group * D), 1)  # pieces in 64 registers of each thread
    out = torch.empty_like(q)
    partial = q.new_empty((Hkv, B + shares, Hq // Hkv, D), dtype=torch.float32)
    decode_shares[(shares * Hkv,)](
        q, k_cache, v_cache, page_table, lengths, out, partial, partial.new_empty(partial.shape[:3]),
        lengths.new_zeros(B * Hkv), B, page_table.shape[1], Hkv, Hq // Hkv, math.log2(math.e) / math.sqrt(D),
        D, PAGE, max(triton.next_power_of_2(B), 256), group, BLOCK_N, at_once,
        num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out
