import torch
import triton
import triton.language as tl


@triton.jit
def compose(base, lora, magnitude, weight_norm, out, scaling, N, BLOCK: tl.constexpr):
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at, inside = tl.program_id(0).to(tl.int64) * N + columns, columns < N
    scale = tl.load(magnitude + columns, inside) / tl.load(weight_norm + columns, inside, 1.0)
    total = tl.load(base + at, inside).to(tl.float32) + scaling * tl.load(lora + at, inside).to(tl.float32)
    tl.store(out + at, scale * total, inside)


def run(base, lora, magnitude, weight_norm, scaling, *, BLOCK=2048):
    out, N = torch.empty_like(base), base.shape[-1]
    compose[(base.numel() // N, triton.cdiv(N, BLOCK))](base, lora, magnitude, weight_norm, out, scaling, N, BLOCK)
    return out
