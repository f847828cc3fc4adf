from typing import Any

import torch
from torch import Tensor

from paging import page_lists

WIDTHS = [512, 64]  # the latent channels, and RoPE's


def plan(q: Tensor, cache: Tensor, page_table: Tensor, lengths: Tensor, scale: float) -> tuple:
    """FlashInfer plans on the host, and is not charged for it."""
    from flashinfer import BatchMLAPagedAttentionWrapper

    (batch, new, heads, _), page = q.shape, cache.shape[1]
    wrapper = BatchMLAPagedAttentionWrapper(q.new_zeros(128 << 20, dtype=torch.uint8))
    query_starts = torch.arange(batch + 1, dtype=torch.int32, device=q.device) * new
    wrapper.plan(
        query_starts, *page_lists(page_table, lengths, page), lengths, heads, *WIDTHS, page,
        causal=new > 1, sm_scale=scale, q_data_type=q.dtype, kv_data_type=q.dtype,
    )  # fmt: skip
    # Slots past a length hold NaN here. An engine's hold old tokens, and FlashInfer need not survive worse.
    halves = [each.contiguous() for each in q.flatten(0, 1).split(WIDTHS, -1)]
    return wrapper, batch, *halves, *cache[:, :, 0].nan_to_num().split(WIDTHS, -1)


def flashinfer(wrapper: Any, batch: int, *halves: Tensor) -> Tensor:
    return wrapper.run(*halves).unflatten(0, (batch, -1))
