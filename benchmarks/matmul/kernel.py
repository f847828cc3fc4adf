"""C = A B in float16, with one program for each tile of C. It is plain on purpose: the tuner is what is measured."""

import triton
import triton.language as tl

SPACE = {
    "BLOCK_M": [32, 64, 128, 256],
    "BLOCK_N": [32, 64, 128, 256],
    "BLOCK_K": [32, 64, 128],
    "GROUP": [1, 8],
    "num_warps": [4, 8],
    "num_stages": [2, 3, 4, 5],
}


@triton.jit
def matmul(a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP: tl.constexpr):
    across = tl.cdiv(N, BLOCK_N)
    down, over = tl.swizzle2d(tl.program_id(0) // across, tl.program_id(0) % across, tl.cdiv(M, BLOCK_M), across, GROUP)
    rows = down * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = over * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    steps = tl.arange(0, BLOCK_K)
    left, right = a + rows * K + steps[None, :], b + steps[:, None] * N + columns
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    for done in range(0, K, BLOCK_K):
        inside = steps < K - done
        total = tl.dot(
            tl.load(left, (rows < M) & inside[None, :], 0.0),
            tl.load(right, inside[:, None] & (columns < N), 0.0),
            total,
        )
        left += BLOCK_K
        right += BLOCK_K * N
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


def run(a, b, *, BLOCK_M=64, BLOCK_N=64, BLOCK_K=32, GROUP=8, num_warps=4, num_stages=3):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    grid = (triton.cdiv(M, BLOCK_M) * triton.cdiv(N, BLOCK_N),)
    matmul[grid](a, b, c, M, N, K, BLOCK_M, BLOCK_N, BLOCK_K, GROUP, num_warps=num_warps, num_stages=num_stages)
    return c
