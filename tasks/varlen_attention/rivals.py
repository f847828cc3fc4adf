from typing import Any

import torch
from torch import Tensor


def with_longest(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, causal: bool) -> tuple:
    """FlashAttention is told the longest length by the host, and is not charged for it."""
    return q, k, v, cu_seqlens, int(cu_seqlens.diff().max()), causal


def fa2(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, longest: int, causal: bool) -> Tensor:
    """The operator under `torch.nn.attention.varlen.varlen_attn`, which can't turn to another back end."""
    arguments = q, k, v, cu_seqlens, cu_seqlens, longest, longest
    return torch.ops.aten._flash_attention_forward(*arguments, 0.0, causal, return_debug_mask=False)[0]


def plan(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, causal: bool) -> tuple:
    """FlashInfer plans on the host, and is not charged for it."""
    from flashinfer import BatchPrefillWithRaggedKVCacheWrapper

    wrapper = BatchPrefillWithRaggedKVCacheWrapper(q.new_zeros(128 << 20, dtype=torch.uint8))
    wrapper.plan(cu_seqlens, cu_seqlens, q.shape[1], k.shape[1], q.shape[2], causal=causal, q_data_type=q.dtype)
    return wrapper, q, k, v


def flashinfer(wrapper: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return wrapper.run(q, k, v)
