import torch
import torch.nn.functional as F
from torch import Tensor


def paged_decode(q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor) -> Tensor:
    """softmax(q kᵀ / sqrt(D)) v over each sequence's first `length` tokens. Caches are [pages, PAGE, Hkv, D]."""
    batch, _, width = q.shape
    _, page, kv_heads, _ = k_cache.shape
    cached = torch.arange(page_table.shape[1] * page, device=q.device) < lengths[:, None]

    def tokens(cache: Tensor) -> Tensor:  # [B, Hkv, tokens, D], zeroed past the end because 0 x NaN is NaN
        return cache[page_table].flatten(1, 2).masked_fill(~cached[:, :, None, None], 0).transpose(1, 2)

    groups = q.view(batch, kv_heads, -1, width)  # the query heads that share each KV head
    out = F.scaled_dot_product_attention(groups, tokens(k_cache), tokens(v_cache), cached[:, None, None])
    return torch.where(lengths[:, None, None] > 0, out.reshape(q.shape), 0)


def rows(
    index: tuple[int, slice], q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor
) -> Tensor:
    """paged_decode(...)[index], from one sequence's pages."""
    sequence, heads = index
    length = int(lengths[sequence])
    pages = page_table[sequence, : -(-length // k_cache.shape[1])]
    k, v = (cache[pages].flatten(0, 1)[:length].transpose(0, 1) for cache in (k_cache, v_cache))
    scores = q[sequence].unflatten(0, (len(k), -1)) @ k.mT / q.shape[-1] ** 0.5
    return (scores.softmax(-1) @ v).flatten(0, 1)[heads]
