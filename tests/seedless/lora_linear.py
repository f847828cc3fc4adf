import triton
import triton.language as tl


@triton.jit
def tile(matrix, rows, columns, height, width):
    inside = (rows[:, None] < height) & (columns[None, :] < width)
    return tl.load(matrix + rows[:, None].to(tl.int64) * width + columns[None, :], inside, 0.0)


@triton.jit
def lora(x, weight, down, up, out, scaling, M, N, K, R, RANKS: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    ranks = tl.arange(0, RANKS)
    acc, low = tl.zeros([BLOCK, BLOCK], tl.float32), tl.zeros([BLOCK, RANKS], tl.float32)
    for first in range(0, K, BLOCK):
        inner = first + tl.arange(0, BLOCK)
        inputs = tile(x, rows, inner, M, K)
        acc = tl.dot(inputs, tile(weight, columns, inner, N, K).T, acc)
        low = tl.dot(inputs, tile(down, ranks, inner, R, K).T, low)
    acc += scaling * tl.dot(low.to(x.dtype.element_ty), tile(up, columns, ranks, N, R).T)
    tl.store(out + rows[:, None].to(tl.int64) * N + columns[None, :], acc, (rows[:, None] < M) & (columns[None, :] < N))


def run(x, weight, down, up, scaling, *, BLOCK=64):
    (N, K), R = weight.shape, len(down)
    out, M = x.new_empty((*x.shape[:-1], N)), x.numel() // K
    lora[(triton.cdiv(M, BLOCK), triton.cdiv(N, BLOCK))](
        x, weight, down, up, out, scaling, M, N, K, R, max(R, 16), BLOCK
    )
    return out
