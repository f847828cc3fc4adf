"""Multi-head latent attention for decoding in one launch, in the manner of ThunderMLA (Hazy Research, 2025).

    out[b, t, h] = softmax(scale * q[b, t, h] @ cache[b, :seen].T) @ cache[b, :seen, :512]

q is [B, T, H, 576], out [B, T, H, 512] and the cache [pages, 64, 1, 576]. The batch's pages are laid end to end and
cut into equal shares, which each program works out from the lengths. A long sequence then has a piece on most SMs,
and its pieces are too large for one program to merge, so they are merged up a tree. At each node the last of FAN
programs to arrive does the work and climbs on. Nobody waits, and the result repeats bit for bit. The counters that
tell who is last are cleared by a fill, so no state outlives a call.
"""

import math

import torch
import triton
import triton.language as tl

import split_kv
from split_kv import LATENT, PAGE, ROPE, attend, weigh

SPACE = {
    "PROGRAMS_PER_SM": [1, 2, 3],
    "FAN": [2, 4, 8, 16],
    **{name: values for name, values in split_kv.SPACE.items() if name != "CHUNK"},
}
valid = split_kv.valid


@triton.jit
def merge(partial, partial_lse, places, present, out, is_row, is_root, ROWS: tl.constexpr, WIDTH: tl.constexpr):
    """Merge the pieces at `places`, into the first of them or else into `out`. `.cg` reads past a stale L1."""
    rows = places[:, None] * ROWS + tl.arange(0, ROWS)[None, :]
    shares, lse = weigh(tl.load(partial_lse + rows, present[:, None], -float("inf"), cache_modifier=".cg"))
    first_rows = tl.min(places) * ROWS + tl.arange(0, ROWS)
    for first in tl.range(0, LATENT, WIDTH, num_stages=1):
        channels = first + tl.arange(0, WIDTH)
        parts = tl.load(
            partial + rows[:, :, None] * LATENT + channels, present[:, None, None], 0.0, cache_modifier=".cg"
        )
        means = tl.sum(parts * shares[:, :, None], 0)
        tl.debug_barrier()  # every warp has read what is overwritten here
        if is_root:
            tl.store(out[:, None] + channels, means, is_row[:, None])
        else:
            tl.store(partial + first_rows[:, None] * LATENT + channels, means)
    tl.store(partial_lse + first_rows, lse.reshape(ROWS))


@triton.jit
def climb(
    partial, partial_lse, finished, slots, origin, piece, pieces, out, is_row, FAN: tl.constexpr, WIDTH: tl.constexpr
):
    """Carry a stored piece up the tree, for as long as this program is the last to reach each node."""
    level, span = 0, 1  # the span is of leaves under each of the node's children
    while span < pieces:
        first = piece // (span * FAN) * (span * FAN)
        children = first + span * tl.arange(0, FAN)
        tl.debug_barrier()  # an atomic publishes only the stores of its own warp
        arrived = tl.atomic_add(finished + level * slots + origin + first, 1, sem="acq_rel") + 1
        if arrived == tl.minimum(tl.cdiv(pieces - first, span), FAN):
            level, span = level + 1, span * FAN
            places, present = origin + children, children < pieces
            merge(partial, partial_lse, places, present, out, is_row, span >= pieces, out.shape[0], WIDTH)
        else:
            span = pieces


@triton.jit(do_not_specialize=["B", "table_width", "T", "H"])
def latent_shares(
    q, cache, page_table, lengths, out, partial, partial_lse, finished, B, table_width, T, H, scale,
    BATCH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, KEYS_LEFT: tl.constexpr, FAN: tl.constexpr,
    WIDTH: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs take the rows of the same pages, so all but one of them find those in L2.
    tiles = tl.cdiv(T * H, BLOCK_M)
    tile, share, shares = tl.program_id(0) % tiles, tl.program_id(0) // tiles, tl.num_programs(0) // tiles
    numbers = tl.arange(0, BATCH)
    # An empty sequence counts as a page, so that someone writes its zeros.
    counts = tl.where(numbers < B, tl.cdiv(tl.maximum(tl.load(lengths + numbers, numbers < B, 0), 1), PAGE), 0)
    size, starts = tl.cdiv(tl.sum(counts), shares), tl.cumsum(counts, 0) - counts
    is_mine = (numbers < B) & (starts < (share + 1) * size) & (starts + counts > share * size)
    first_sequence = tl.min(tl.where(is_mine, numbers, B))
    page = tl.sum(tl.where(numbers < first_sequence, counts, 0))  # where the sequence at hand begins

    own = tile * BLOCK_M + tl.arange(0, BLOCK_M)
    for sequence in range(first_sequence, first_sequence + tl.sum(is_mine.to(tl.int32))):
        length, wide = tl.load(lengths + sequence), tl.cast(sequence, tl.int64)
        pages, rows, is_row = tl.cdiv(tl.maximum(length, 1), PAGE), wide * T * H + own, own < T * H
        start = tl.maximum(share * size - page, 0) * PAGE
        end = tl.minimum(tl.minimum((share + 1) * size - page, pages) * PAGE, length)
        means, lse = attend(
            q + rows * (LATENT + ROPE), is_row, cache, page_table + wide * table_width,
            start, end, length - (T - 1 - own // H), scale, BLOCK_N, KEYS_LEFT,
        )  # fmt: skip

        piece, pieces = share - page // size, (page + pages - 1) // size - page // size + 1
        if pieces == 1:
            tl.store(out + rows[:, None] * LATENT + tl.arange(0, LATENT)[None, :], means, is_row[:, None])
        else:
            # Sequences and shares both only rise along the line, so their sum gives each piece a place of its own.
            origin = tile * (B + shares) + wide + page // size
            stored = (origin + piece) * BLOCK_M + tl.arange(0, BLOCK_M)
            tl.store(partial + stored[:, None] * LATENT + tl.arange(0, LATENT)[None, :], means)
            tl.store(partial_lse + stored, lse)
            slots, results = tiles * (B + shares), out + rows * LATENT
            climb(partial, partial_lse, finished, slots, origin, piece, pieces, results, is_row, FAN, WIDTH)
        page += pages


def run(
    q: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    *,
    PROGRAMS_PER_SM: int = 2,
    FAN: int = 8,
    BLOCK_M: int = 16,
    BLOCK_N: int = 32,
    KEYS_LEFT: bool = False,
    num_warps: int = 4,
    num_stages: int = 3,
) -> torch.Tensor:
    B, T, H, _ = q.shape
    tiles = triton.cdiv(T * H, BLOCK_M)
    programs = PROGRAMS_PER_SM * torch.cuda.get_device_properties(q.device).multi_processor_count
    shares = min(max(programs // tiles, 1), B * page_table.shape[1])
    levels = triton.cdiv(shares.bit_length(), FAN.bit_length() - 1)
    width = min(2048 * num_warps // (FAN * BLOCK_M), LATENT.value)  # channels in 64 registers of each thread
    out = q.new_empty((B, T, H, LATENT.value))
    partial = q.new_empty((tiles, B + shares, BLOCK_M, LATENT.value), dtype=torch.float32)
    latent_shares[(shares * tiles,)](
        q, cache, page_table, lengths, out, partial, partial.new_empty(partial.shape[:3]),
        lengths.new_zeros((levels, tiles, B + shares)), B, page_table.shape[1], T, H, scale * math.log2(math.e),
        max(triton.next_power_of_2(B), 256), BLOCK_M, BLOCK_N, KEYS_LEFT, FAN, width,
        num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return out
