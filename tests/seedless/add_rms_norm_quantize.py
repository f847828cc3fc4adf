import torch
import triton
import triton.language as tl


@triton.jit
def quantize(x, residual, weight, rows, scales, totals, eps, N, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * N + columns, columns < N
    total = tl.load(x + at, inside, 0.0).to(tl.float32) + tl.load(residual + at, inside, 0.0).to(tl.float32)
    tl.store(totals + at, total, inside)
    normed = total * tl.rsqrt(tl.sum(total * total) / N + eps) * tl.load(weight + columns, inside, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(normed)), 1e-12) / 448.0
    tl.store(scales + tl.program_id(0), scale)
    tl.store(rows + at, tl.clamp(normed * (1.0 / scale), -448.0, 448.0).to(tl.float8e4nv), inside)


def run(x, residual, weight, eps, *, num_warps=16):
    M, N = x.shape
    rows, scales = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty((M, 1), dtype=torch.float32)
    totals = torch.empty_like(x)
    quantize[(M,)](x, residual, weight, rows, scales, totals, eps, N, triton.next_power_of_2(N), num_warps=num_warps)
    return rows, scales, totals
