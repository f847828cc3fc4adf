from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from paging import page_lists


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


def plan(q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor) -> tuple:
    """FlashInfer plans on the host, and is not charged for it."""
    from flashinfer import BatchDecodeWithPagedKVCacheWrapper

    _, page, kv_heads, width = k_cache.shape
    wrapper = BatchDecodeWithPagedKVCacheWrapper(q.new_zeros(128 << 20, dtype=torch.uint8), use_tensor_cores=True)
    in_last_page = (lengths - 1) % page + 1
    wrapper.plan(
        *page_lists(page_table, lengths, page), in_last_page, q.shape[1], kv_heads, width, page, q_data_type=q.dtype
    )
    return wrapper, q, k_cache, v_cache


def flashinfer(wrapper: Any, q: Tensor, k_cache: Tensor, v_cache: Tensor) -> Tensor:
    return wrapper.run(q, (k_cache, v_cache))
