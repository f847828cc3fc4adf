import torch
import torch.nn.functional as F
from torch import Tensor


def splade_head(hidden: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    """log(1 + relu(max over kept tokens of (hidden weightᵀ + bias))), as [B, V] (SPLADE v2: Formal et al., 2021)."""
    logits = F.linear(hidden, weight, bias).masked_fill(~mask[:, :, None], -torch.inf)
    return logits.amax(1).relu().log1p()


def rows(index: tuple[slice], hidden: Tensor, weight: Tensor, bias: Tensor, mask: Tensor) -> Tensor:
    """splade_head(...)[index], a sequence at a time."""
    sequences = zip(hidden[index].split(1), mask[index].split(1), strict=True)
    return torch.cat([splade_head(tokens, weight, bias, kept) for tokens, kept in sequences])


def padded(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """Each sequence has from three quarters of S tokens to all of them, and then padding."""
    lengths = torch.randint(-(-3 * dims["S"] // 4), dims["S"] + 1, [dims["B"], 1], generator=rng, device=device)
    return {"mask": torch.arange(dims["S"], device=device) < lengths}


def scattered(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """Any tokens may be masked, and all those of the last sequence are."""
    mask = torch.rand(dims["B"], dims["S"], generator=rng, device=device) < 0.3
    mask[-1] = False
    return {"mask": mask}
