"""Attention's gradients in two passes, in portable Triton. They repeat bit for bit.

    p  = softmax(scores), rebuilt from the forward pass's log-sum-exp
    ds = p * (grad_out @ v.T - rowsum(grad_out * out)) / sqrt(D)
    dq = ds @ k        dk = ds.T @ q        dv = p.T @ grad_out

The first pass keeps a tile of queries and sums dq. The second keeps a tile of keys, and sums dk and dv over every
query head that reads it. Both rebuild p and ds, which makes seven products, but no two programs share an output.
"""

import math

import torch
import triton
import triton.language as tl

import flash
from flash import head_of, longest_first, rows_of, with_strides

SPACE = {
    "KEPT": [32, 64, 128],  # queries in the first pass, and keys in the second
    "KEY_STEP": [32, 64, 128],
    "QUERY_STEP": [32, 64],
    "num_warps": [4, 8],
    "num_stages": [1, 2, 3],
}
HEADS_TOGETHER = 4  # whose keys and values share L2
FORWARD = flash.run.__kwdefaults__ | {"num_stages": 2}  # it is not tuned here, so it must fit every card


def valid(config: dict, dims: dict) -> bool:
    """Each warp holds at most 16 rows of both sums, or 32 of narrow ones."""
    return 8 <= config["KEPT"] // config["num_warps"] <= (32 if dims["D"] == 64 else 16)


@triton.jit
def visible(queries, keys, S, CAUSAL: tl.constexpr):
    return keys <= queries if CAUSAL else keys < S


@triton.jit(do_not_specialize=["heads", "q_heads", "sharing", "together", "S"])
def query_gradients(
    q, q_strides, k, k_strides, v, v_strides, out, out_strides, grad, grad_strides, dq, dq_strides, lse, delta,
    heads, q_heads, sharing, together, S, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, KEPT: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    head, top = longest_first(heads, together, S, KEPT)
    queries = top + tl.arange(0, KEPT)
    inside, rows = queries[:, None] < S, head.to(tl.int64) * S + queries
    q_tile = tl.load(rows_of(head_of(q, q_strides, head, q_heads), top, KEPT, D), inside, 0.0)
    out_tile = tl.load(rows_of(head_of(out, out_strides, head, q_heads), top, KEPT, D), inside, 0.0)
    grad_tile = tl.load(rows_of(head_of(grad, grad_strides, head, q_heads), top, KEPT, D), inside, 0.0)
    row_lse = tl.load(lse + rows, queries < S, 0.0)
    row_delta = tl.sum(out_tile.to(tl.float32) * grad_tile.to(tl.float32), 1)
    tl.store(delta + rows, row_delta, queries < S)  # the second pass needs it too

    k_head = head_of(k, k_strides, head // sharing, q_heads // sharing)
    v_head = head_of(v, v_strides, head // sharing, q_heads // sharing)
    acc = tl.zeros([KEPT, D], tl.float32)
    whole = (top if CAUSAL else S) // STEP * STEP  # the keys before it need no mask
    for first in range(0, tl.minimum(top + KEPT, S) if CAUSAL else S, STEP):
        keys = first + tl.arange(0, STEP)
        k_tile = tl.load(rows_of(k_head, first, STEP, D), keys[:, None] < S, 0.0)
        v_tile = tl.load(rows_of(v_head, first, STEP, D), keys[:, None] < S, 0.0)
        p = tl.exp2(tl.dot(q_tile, k_tile.T) * scale - row_lse[:, None])
        if first >= whole:
            p = tl.where(visible(queries[:, None], keys[None, :], S, CAUSAL), p, 0.0)
        ds = p * (tl.dot(grad_tile, v_tile.T) - row_delta[:, None])
        acc = tl.dot(ds.to(k_tile.dtype), k_tile, acc)
    tl.store(rows_of(head_of(dq, dq_strides, head, q_heads), top, KEPT, D), acc * D**-0.5, inside)


@triton.jit(do_not_specialize=["q_heads", "sharing", "S"])
def key_gradients(
    q, q_strides, k, k_strides, v, v_strides, grad, grad_strides, dk, dk_strides, dv, dv_strides, lse, delta,
    q_heads, sharing, S, scale,
    D: tl.constexpr, CAUSAL: tl.constexpr, KEPT: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """Scores are keys by queries here, so that p and ds enter their products without a transpose."""
    tiles, kv_heads = tl.cdiv(S, KEPT), q_heads // sharing
    kv_head, top = tl.program_id(0) // tiles, tl.program_id(0) % tiles * KEPT
    keys = top + tl.arange(0, KEPT)
    inside = keys[:, None] < S
    k_tile = tl.load(rows_of(head_of(k, k_strides, kv_head, kv_heads), top, KEPT, D), inside, 0.0)
    v_tile = tl.load(rows_of(head_of(v, v_strides, kv_head, kv_heads), top, KEPT, D), inside, 0.0)

    dk_sum, dv_sum = tl.zeros([KEPT, D], tl.float32), tl.zeros([KEPT, D], tl.float32)
    for member in range(sharing):
        head = kv_head * sharing + member
        q_head, grad_head = head_of(q, q_strides, head, q_heads), head_of(grad, grad_strides, head, q_heads)
        # Queries past the end have no gradient, and keys past it are not stored, so only the diagonal is masked.
        for first in range(top if CAUSAL else 0, S, STEP):
            queries = first + tl.arange(0, STEP)
            rows = head.to(tl.int64) * S + queries
            q_tile = tl.load(rows_of(q_head, first, STEP, D), queries[:, None] < S, 0.0)
            grad_tile = tl.load(rows_of(grad_head, first, STEP, D), queries[:, None] < S, 0.0)
            p = tl.exp2(tl.dot(k_tile, q_tile.T) * scale - tl.load(lse + rows, queries < S, 0.0)[None, :])
            if CAUSAL and first < top + KEPT:
                p = tl.where(keys[:, None] <= queries[None, :], p, 0.0)
            dv_sum = tl.dot(p.to(grad_tile.dtype), grad_tile, dv_sum)
            ds = p * (tl.dot(v_tile, grad_tile.T) - tl.load(delta + rows, queries < S, 0.0)[None, :])
            dk_sum = tl.dot(ds.to(q_tile.dtype), q_tile, dk_sum)
    tl.store(rows_of(head_of(dk, dk_strides, kv_head, kv_heads), top, KEPT, D), dk_sum * D**-0.5, inside)
    tl.store(rows_of(head_of(dv, dv_strides, kv_head, kv_heads), top, KEPT, D), dv_sum, inside)


def run(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    causal: bool,
    *,
    KEPT: int = 64,
    KEY_STEP: int = 32,
    QUERY_STEP: int = 32,
    num_warps: int = 4,
    num_stages: int = 2,
) -> torch.Tensor:
    """The config is the backward pass's."""
    return flash.run(q, k, v, causal, **FORWARD)


def forward(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool, **_: int) -> tuple[torch.Tensor, tuple]:
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    out = flash.launch(q, k, v, causal, lse, **FORWARD)
    return out, (out, lse)


def backward(
    grad: torch.Tensor, saved: tuple, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool,
    *, KEPT: int, KEY_STEP: int, QUERY_STEP: int, num_warps: int, num_stages: int,
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:  # fmt: skip
    (B, Hq, S, D), Hkv, (out, lse) = q.shape, k.shape[1], saved
    dq, dk, dv, delta = (torch.empty_like(x) for x in (q, k, v, lse))
    scale, tiles = math.log2(math.e) / math.sqrt(D), triton.cdiv(S, KEPT)
    query_gradients[(B * Hq * tiles,)](
        *with_strides(q, k, v, out, grad, dq), lse, delta, B * Hq, Hq, Hq // Hkv, min(HEADS_TOGETHER, B * Hq), S, scale,
        D, causal, KEPT, KEY_STEP, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    key_gradients[(B * Hkv * tiles,)](
        *with_strides(q, k, v, grad, dk, dv), lse, delta, Hq, Hq // Hkv, S, scale,
        D, causal, KEPT, QUERY_STEP, num_warps=num_warps, num_stages=num_stages,
    )  # fmt: skip
    return dq, dk, dv
