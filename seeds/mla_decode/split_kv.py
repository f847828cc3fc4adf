"""Multi-head latent attention (DeepSeek-V2) for decoding, with the keys split among programs.

    out[b, t, h] = softmax(scale * q[b, t, h] @ cache[b, :seen].T) @ cache[b, :seen, :512]

q is [B, T, H, 576], out [B, T, H, 512] and the cache [pages, 64, 1, 576]. New token t sees all but the T - 1 - t
last tokens. Every head shares the one cache, and the values are the keys' first 512 channels, so a tile is loaded
once for both products and for up to 64 rows of tokens and heads. Each sequence is cut into chunks of equal tokens,
and a second launch merges them. Lengths are read on the device, so one captured graph serves them as they change.
"""

import math

import torch
import triton
import triton.language as tl

SPACE = {
    "CHUNK": [256, 512, 1024, 2048, 4096, 8192],
    "BLOCK_M": [16, 32, 64],
    "BLOCK_N": [16, 32, 64],
    "KEYS_LEFT": [False, True],  # transpose both products, so that 16 rows too can use Hopper's 64-row wgmma
    "num_warps": [4, 8],
    "num_stages": [2, 3, 5, 7],  # the page lookup takes some, so the cache gets about half as many buffers
}
LATENT, ROPE, PAGE = tl.constexpr(512), tl.constexpr(64), tl.constexpr(64)
MAX_CHUNKS, MAX_PARTIAL_BYTES = 128, 1 << 30


def valid(config: dict, dims: dict) -> bool:
    """The sums must fit in half of the registers."""
    fits = config["BLOCK_M"] <= min(8 * config["num_warps"], max(16, triton.next_power_of_2(dims["T"] * dims["H"])))
    return fits and (config["BLOCK_N"] == 64 or not config["KEYS_LEFT"])


@triton.jit
def product(a, b, acc, FLIPPED: tl.constexpr):
    return tl.dot(b.T, a.T, acc.T).T if FLIPPED else tl.dot(a, b, acc)


@triton.jit
def attend(q, is_row, cache, table, start, end, seen, scale, BLOCK_N: tl.constexpr, KEYS_LEFT: tl.constexpr):
    """Attention over the tokens from `start` to `end`, and its base-2 log-sum-exp. Row i sees those before seen[i]."""
    ROWS: tl.constexpr = seen.shape[0]
    latent, rope = tl.arange(0, LATENT)[None, :], LATENT + tl.arange(0, ROPE)[None, :]
    q_latent, q_rope = (
        tl.load(q[:, None] + latent, is_row[:, None], 0.0),
        tl.load(q[:, None] + rope, is_row[:, None], 0.0),
    )
    acc = tl.zeros([ROWS, LATENT], tl.float32)
    peak = tl.full([ROWS], -float("inf"), tl.float32)
    total = tl.zeros([ROWS], tl.float32)
    all_see = tl.min(seen)
    for first in range(start, end, BLOCK_N):
        tokens = first + tl.arange(0, BLOCK_N)
        slot = tl.load(table + first // PAGE).to(tl.int64) * PAGE + first % PAGE  # a cache may pass 2^31 values
        keys = cache + slot * (LATENT + ROPE) + tl.arange(0, BLOCK_N)[:, None] * (LATENT + ROPE)
        values = tl.load(keys + latent, tokens[:, None] < end, 0.0)  # masked, because 0 x NaN is NaN
        k_rope = tl.load(keys + rope, tokens[:, None] < end, 0.0)
        # Where one product feeds another, Triton has both warpgroups compute all of it. The scaling and the branch
        # part the products, so that each computes half.
        zeros = tl.zeros([ROWS, BLOCK_N], tl.float32)
        scores = product(q_latent, values.T, zeros, KEYS_LEFT) * scale
        scores += product(q_rope, k_rope.T, zeros, KEYS_LEFT) * scale
        if first + BLOCK_N > all_see:
            scores = tl.where(tokens[None, :] < seen[:, None], scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        base = tl.where(new_peak == -float("inf"), 0.0, new_peak)  # an early token may see none of these keys
        weights, shrink = tl.exp2(scores - base[:, None]), tl.exp2(peak - base)
        total = total * shrink + tl.sum(weights, 1)
        acc = product(weights.to(values.dtype), values, acc * shrink[:, None], KEYS_LEFT)
        peak = new_peak
    return acc / tl.maximum(total, 1e-30)[:, None], peak + tl.log2(total)  # zeros, where a row saw nothing


@triton.jit
def weigh(lse):
    """The share of each piece, along the first axis. All are zero if no piece saw a key."""
    peak = tl.max(lse, 0, keep_dims=True)
    weights = tl.where(lse == -float("inf"), 0.0, tl.exp2(lse - peak))
    total = tl.sum(weights, 0, keep_dims=True)
    return weights / tl.maximum(total, 1e-30), peak + tl.log2(total)


@triton.jit(do_not_specialize=["table_width", "chunks", "T", "H"])
def latent_chunks(
    q, cache, page_table, lengths, partial, partial_lse, table_width, chunk, chunks, T, H, scale,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, KEYS_LEFT: tl.constexpr, MERGED_LATER: tl.constexpr,
):  # fmt: skip
    # Neighbouring programs take the rows of the same chunk, so all but one of them find it in L2.
    tiles = tl.cdiv(T * H, BLOCK_M)
    number, sequence = tl.program_id(0) // tiles % chunks, (tl.program_id(0) // tiles // chunks).to(tl.int64)
    length, start = tl.load(lengths + sequence), number * chunk
    if MERGED_LATER and start >= length:
        return

    own = tl.program_id(0) % tiles * BLOCK_M + tl.arange(0, BLOCK_M)
    rows, is_row = sequence * T * H + own, own < T * H
    means, lse = attend(
        q + rows * (LATENT + ROPE), is_row, cache, page_table + sequence * table_width,
        start, tl.minimum(start + chunk, length), length - (T - 1 - own // H), scale, BLOCK_N, KEYS_LEFT,
    )  # fmt: skip
    places = rows * chunks + number
    tl.store(partial + places[:, None] * LATENT + tl.arange(0, LATENT)[None, :], means, is_row[:, None])
    if MERGED_LATER:
        tl.store(partial_lse + places, lse, is_row)


@triton.jit(do_not_specialize=["chunk", "chunks", "rows"])
def merge_chunks(partial, partial_lse, lengths, out, chunk, chunks, rows, BLOCK_C: tl.constexpr, WIDTH: tl.constexpr):
    row, channels = tl.program_id(0).to(tl.int64), tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    places = row * chunks + tl.arange(0, BLOCK_C)
    written = tl.arange(0, BLOCK_C) * chunk < tl.load(lengths + row // rows)
    shares, _ = weigh(tl.load(partial_lse + places, written, -float("inf")))
    parts = tl.load(partial + places[:, None] * LATENT + channels[None, :], written[:, None], 0.0)
    tl.store(out + row * LATENT + channels, tl.sum(parts * shares[:, None], 0))


def run(
    q: torch.Tensor,
    cache: torch.Tensor,
    page_table: torch.Tensor,
    lengths: torch.Tensor,
    scale: float,
    *,
    CHUNK: int = 1024,
    BLOCK_M: int = 16,
    BLOCK_N: int = 32,
    KEYS_LEFT: bool = False,
    num_warps: int = 4,
    num_stages: int = 3,
) -> torch.Tensor:
    B, T, H, _ = q.shape
    longest = page_table.shape[1] * PAGE.value
    most = max(min(MAX_PARTIAL_BYTES // (B * T * H * LATENT.value * 4), MAX_CHUNKS), 1)
    chunk = max(CHUNK, triton.next_power_of_2(triton.cdiv(longest, most)))
    chunks = triton.cdiv(longest, chunk)
    out = q.new_empty((B, T, H, LATENT.value))
    partial = q.new_empty((B, T, H, chunks, LATENT.value), dtype=torch.float32) if chunks > 1 else out
    partial_lse = q.new_empty((B, T, H, chunks), dtype=torch.float32)
    latent_chunks[(B * chunks * triton.cdiv(T * H, BLOCK_M),)](
        q, cache, page_table, lengths, partial, partial_lse, page_table.shape[1], chunk, chunks, T, H,
        scale * math.log2(math.e), BLOCK_M, BLOCK_N, KEYS_LEFT, chunks > 1, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    if chunks > 1:
        height = max(triton.next_power_of_2(chunks), 8)
        width = min(8192 // height, LATENT.value)
        merge_chunks[(B * T * H, LATENT.value // width)](
            partial, partial_lse, lengths, out, chunk, chunks, T * H, height, width
        )
    return out
