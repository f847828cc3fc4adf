import triton
import triton.language as tl


@triton.jit
def head(hidden, weight, bias, mask, out, S, D, V, BLOCK: tl.constexpr):
    words, sequence = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1).to(tl.int64)
    peak = tl.full([BLOCK], -float("inf"), tl.float32)
    for start in range(0, S, BLOCK):
        tokens = start + tl.arange(0, BLOCK)
        logits = tl.zeros([BLOCK, BLOCK], tl.float32)
        for first in range(0, D, BLOCK):
            inner = first + tl.arange(0, BLOCK)[None, :]
            left = tl.load(
                hidden + (sequence * S + tokens[:, None]) * D + inner, (tokens[:, None] < S) & (inner < D), 0.0
            )
            right = tl.load(weight + words[:, None] * D + inner, (words[:, None] < V) & (inner < D), 0.0)
            logits = tl.dot(left, right.T, logits)
        kept = tl.load(mask + sequence * S + tokens, tokens < S, 0)
        peak = tl.maximum(peak, tl.max(tl.where(kept[:, None], logits, -float("inf")), 0))
    active = tl.maximum(peak + tl.load(bias + words, words < V).to(tl.float32), 0.0)
    logged = tl.where(active < 1e-3, active - active * active / 2, tl.log(1 + active))  # 1 + x would lose a small x
    tl.store(out + sequence * V + words, logged, words < V)


def run(hidden, weight, bias, mask, *, BLOCK=64):
    (B, S, D), V = hidden.shape, len(weight)
    out = hidden.new_empty((B, V))
    head[(triton.cdiv(V, BLOCK), B)](hidden, weight, bias, mask, out, S, D, V, BLOCK)
    return out
