import torch
from torch import Tensor

FP8_MAX = 448.0


def add_rms_norm_quantize(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """rows * scales is about rms_norm(x + residual) * weight. The norm is of the sum before it is rounded."""
    total = x.float() + residual.float()
    normed = total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight.float()
    scales = normed.abs().amax(-1, keepdim=True).clamp(min=1e-12) / FP8_MAX
    rows = (normed / scales).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    return rows, scales, total.to(x.dtype)
