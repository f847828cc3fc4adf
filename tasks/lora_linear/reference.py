import torch.nn.functional as F
from torch import Tensor


def lora_linear(x: Tensor, weight: Tensor, down: Tensor, up: Tensor, scaling: float) -> Tensor:
    """x weightᵀ + scaling * (x downᵀ) upᵀ (LoRA: Hu et al., 2021)."""
    return F.linear(x, weight) + scaling * F.linear(F.linear(x, down), up)
