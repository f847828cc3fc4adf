import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def dense_cache(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The same tokens, unpaged, as [B, Hkv, length, D]."""
    length = int(lengths[0])
    if (lengths != length).any():
        raise NotImplementedError("a dense cache needs equal lengths")
    k, v = (cache[page_table].flatten(1, 2)[:, :length].transpose(1, 2).contiguous() for cache in (k_cache, v_cache))
    return q[:, :, None], k, v


def cudnn(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return F.scaled_dot_product_attention(q, k, v, enable_gqa=True)[:, :, 0]
