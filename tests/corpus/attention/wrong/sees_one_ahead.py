"""The causal mask lets each query see the next key.

expect: smoke: values are off
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _attention(q, k, v, out, s, scale, CAUSAL: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    head = tl.program_id(1) * s * D + tl.arange(0, D)[None, :]
    queries = tl.load(q + head + rows * D, rows < s, 0.0)
    top, total = tl.full([BLOCK], -float("inf"), tl.float32), tl.zeros([BLOCK], tl.float32)
    mixed = tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, s, BLOCK):
        others = start + tl.arange(0, BLOCK)
        keys = tl.load(k + head + others[:, None] * D, others[:, None] < s, 0.0)
        values = tl.load(v + head + others[:, None] * D, others[:, None] < s, 0.0)
        scores = tl.dot(queries, tl.trans(keys)) * scale
        scores = tl.where(others[None, :] < s, scores, -float("inf"))
        if CAUSAL:
            scores = tl.where(others[None, :] <= rows + 1, scores, -float("inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(shares, 1)
        mixed = tl.dot(shares.to(tl.float16), values, mixed * fade[:, None])
        top = new_top
    tl.store(out + head + rows * D, mixed / total[:, None], rows < s)


def run(q, k, v, causal, *, BLOCK=64):
    h, s, d = q.shape
    out = torch.empty_like(q)
    _attention[triton.cdiv(s, BLOCK), h](q, k, v, out, s, d**-0.5, causal, d, BLOCK)
    return out
