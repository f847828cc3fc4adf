import torch
from torch import Tensor

import paging


def one_long(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    return _caches(paging.one_long(dims, device), dims, dtype, rng)


def ragged(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    return _caches(paging.ragged(dims, rng), dims, dtype, rng)


def _caches(lengths: Tensor, dims: dict, dtype: torch.dtype, rng: torch.Generator) -> dict[str, Tensor]:
    shape = [dims[name] for name in ("P", "PAGE", "Hkv", "D")]
    return paging.paged(lengths, dims["L"], shape, ["k_cache", "v_cache"], dtype, rng)
