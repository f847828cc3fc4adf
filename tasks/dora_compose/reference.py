from torch import Tensor


def dora_compose(base: Tensor, lora: Tensor, magnitude: Tensor, weight_norm: Tensor, scaling: float) -> Tensor:
    """magnitude / weight_norm * (base + scaling * lora), in fp32 (DoRA: Liu et al., 2024)."""
    return (magnitude / weight_norm * (base.float() + scaling * lora.float())).to(base.dtype)
