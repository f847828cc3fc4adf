import torch
import torch.nn.functional as F
from torch import Tensor

SPREAD = 128  # the longest sequence over the shortest


def log_uniform(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """Lengths that are evenly spaced in their logarithm, so that every draw is the same work, in another order."""
    shares = SPREAD ** ((torch.arange(dims["N"], dtype=torch.float64, device=device) + 0.5) / dims["N"])
    ends = (shares.cumsum(0) / shares.sum() * dims["T"]).round()
    lengths = F.pad(ends, (1, 0)).diff()[torch.randperm(dims["N"], generator=rng, device=device)]
    return {"cu_seqlens": F.pad(lengths.cumsum(0), (1, 0)).int()}


def with_empties(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """Random lengths, of which the first, the last and two neighbours in the middle are zero."""
    cuts = torch.randint(dims["T"] + 1, [dims["N"] + 1], generator=rng, device=device)
    cuts[:2], cuts[2:4], cuts[4:6] = 0, dims["T"], cuts[6]
    return {"cu_seqlens": cuts.sort().values.int()}
