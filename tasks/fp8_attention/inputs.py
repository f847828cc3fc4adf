import torch
from torch import Tensor

OUTLIERS = 4  # channels of each head


def channel_outliers(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """As in diffusion transformers, a few channels carry a large offset that all of a head's tokens share."""
    return {"q": _offset(dims, "Hq", 4, dtype, rng), "k": _offset(dims, "Hkv", 40, dtype, rng)}


def outliers_in_all(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    return channel_outliers(dims, dtype, device, rng) | {"v": _offset(dims, "Hkv", 40, dtype, rng)}


def even_weights(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """Every key counts a little, and every value pulls the same way, so a narrow sum stops growing."""
    made = channel_outliers(dims, dtype, device, rng)
    return {"q": made["q"] / 16, "k": made["k"], "v": _offset(dims, "Hkv", 0, dtype, rng) + 2}


def _offset(dims: dict, heads: str, size: float, dtype: torch.dtype, rng: torch.Generator) -> Tensor:
    batch, count, length, width = (dims[name] for name in ("B", heads, "S", "D"))
    order = torch.rand(batch, count, 1, width, generator=rng, device=rng.device).argsort(-1)
    offsets = (order < OUTLIERS) * (1 - 2 * (order % 2)) * size
    return torch.randn(batch, count, length, width, generator=rng, dtype=dtype, device=rng.device).add_(offsets)
