"""RMSNorm with a few programs on each SM, which take rows in turn.

    out = x / sqrt(mean(x², -1) + eps) * weight

x is [..., N] and weight is [N]. A program loads the weight once, and its next rows are already on their way
while it sums the present one.
"""

from typing import Any

import torch
import triton
import triton.language as tl

SPACE = {
    "PROGRAMS_PER_SM": [1, 2, 3, 4, 6, 8, 12, 16],
    "STAGES": [1, 2, 3, 4],
    "STORE_POLICY": ["", "evict_first", "evict_last"],
    "num_warps": [4, 8, 16, 32],
}


def serves(dims: dict, gpu: Any) -> bool:
    """A row and the weight must fit in registers."""
    return dims["N"] <= 16384


@triton.jit(do_not_specialize=["M"])
def rms_norm_persistent(
    x, weight, out, eps, M, N, BLOCK: tl.constexpr, STAGES: tl.constexpr, STORE_POLICY: tl.constexpr
):  # fmt: skip
    columns = tl.arange(0, BLOCK)
    inside = columns < N
    gains = tl.load(weight + columns, inside, 0.0)
    for row in tl.range(tl.program_id(0), M, tl.num_programs(0), num_stages=STAGES):
        offsets = tl.cast(row, tl.int64) * N + columns  # M * N may pass 2^31
        values = tl.load(x + offsets, inside, 0.0).to(tl.float32)  # fp16 squares overflow from 256 up
        scale = tl.rsqrt(tl.sum(values * values) / N + eps)
        tl.store(out + offsets, values * scale * gains.to(tl.float32), inside, eviction_policy=STORE_POLICY)


def run(
    x: torch.Tensor,
    weight: torch.Tensor,
    eps: float,
    *,
    PROGRAMS_PER_SM: int = 4,
    STAGES: int = 2,
    STORE_POLICY: str = "",
    num_warps: int = 8,
) -> torch.Tensor:
    N = x.shape[-1]
    M = x.numel() // N
    programs = min(M, PROGRAMS_PER_SM * torch.cuda.get_device_properties(x.device).multi_processor_count)
    out = torch.empty_like(x)
    rms_norm_persistent[(programs,)](
        x, weight, out, eps, M, N, triton.next_power_of_2(N), STAGES, STORE_POLICY, num_warps=num_warps
    )
    return out
