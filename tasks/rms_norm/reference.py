import torch.nn.functional as F
from torch import Tensor


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """x / sqrt(mean(x²) + eps) * weight. Torch's fused op, since a speed-up over five eager ops would mean nothing."""
    return F.rms_norm(x, weight.shape, weight, eps)
