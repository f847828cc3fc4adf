"""RMSNorm with a program for every few rows.

    out = x / sqrt(mean(x², -1) + eps) * weight

x is [..., N] and weight is [N]. Memory is the only cost, so a row that fits in registers is read once.
A wider row is read twice, the second time mostly from L2.
"""

import torch
import triton
import triton.language as tl

SPACE = {
    "ROWS": [1, 2, 4, 8],
    "MAX_BLOCK": [2048, 4096, 8192, 16384],  # the widest row that is kept in registers
    "LOAD_POLICY": ["", "evict_first", "evict_last"],
    "STORE_POLICY": ["", "evict_first", "evict_last"],
    "num_warps": [1, 2, 4, 8, 16, 32],
}


def valid(config: dict, dims: dict) -> bool:
    """More than 128 values for each thread would spill."""
    block = min(triton.next_power_of_2(dims["N"]), config["MAX_BLOCK"])
    return config["ROWS"] * block <= 128 * 32 * config["num_warps"]


@triton.jit(do_not_specialize=["M"])
def rms_norm_rows(
    x, weight, out, eps, M, N,
    ROWS: tl.constexpr, BLOCK: tl.constexpr, FITS: tl.constexpr,
    LOAD_POLICY: tl.constexpr, STORE_POLICY: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]  # M * N may pass 2^31
    columns = tl.arange(0, BLOCK)[None, :]
    x += rows * N + columns
    out += rows * N + columns
    if FITS:
        inside = (rows < M) & (columns < N)
        # Square in fp32, because fp16 overflows from 256 up.
        values = tl.load(x, inside, 0.0, eviction_policy=LOAD_POLICY).to(tl.float32)
        gains = tl.load(weight + columns, columns < N, 0.0).to(tl.float32)
        scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / N + eps)
        tl.store(out, values * scale * gains, inside, eviction_policy=STORE_POLICY)
    else:
        squares = tl.zeros([ROWS, BLOCK], tl.float32)
        for start in range(0, N, BLOCK):
            inside = (rows < M) & (start + columns < N)
            values = tl.load(x + start, inside, 0.0, eviction_policy="evict_last").to(tl.float32)
            squares += values * values
        scale = tl.rsqrt(tl.sum(squares, 1, keep_dims=True) / N + eps)
        for start in range(0, N, BLOCK):
            inside = (rows < M) & (start + columns < N)
            values = tl.load(x + start, inside, 0.0, eviction_policy=LOAD_POLICY).to(tl.float32)
            gains = tl.load(weight + start + columns, start + columns < N, 0.0).to(tl.float32)
            tl.store(out + start, values * scale * gains, inside, eviction_policy=STORE_POLICY)


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    *,
    ROWS: int = 1,
    MAX_BLOCK: int = 8192,
    LOAD_POLICY: str = "",
    STORE_POLICY: str = "",
    num_warps: int = 8,
) -> torch.Tensor:
    N = x.shape[-1]
    M = x.numel() // N
    block = min(triton.next_power_of_2(N), MAX_BLOCK)
    out = torch.empty_like(x)
    rms_norm_rows[(triton.cdiv(M, ROWS),)](
        x, weight, out, eps, M, N, ROWS, block, block >= N, LOAD_POLICY, STORE_POLICY, num_warps=num_warps
    )
    return out
