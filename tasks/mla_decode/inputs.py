import torch
from torch import Tensor

import paging

THUNDER_MLA = [4641, 45118, 1730, 1696]  # the lengths of its published benchmark


def one_long(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    is_published = (dims["B"], dims["L"], dims["REST"]) == (4, 45118, 4641)
    lengths = torch.tensor(THUNDER_MLA, device=device) if is_published else paging.one_long(dims, device)
    return paging.paged(lengths, dims["L"], [dims["P"], 64, 1, 576], ["cache"], dtype, rng)


def ragged(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    return paging.paged(paging.ragged(dims, rng), dims["L"], [dims["P"], 64, 1, 576], ["cache"], dtype, rng)
