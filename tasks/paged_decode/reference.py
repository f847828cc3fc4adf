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


def one_long(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """The first sequence has L tokens, and each of the others REST."""
    lengths = torch.full([dims["B"]], dims["REST"], device=device)
    lengths[0] = dims["L"]
    return _paged(lengths, dims, dtype, rng)


def ragged(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """One sequence has L tokens, one has none, and the others have any number up to REST."""
    lengths = torch.randint(dims["REST"] + 1, [dims["B"]], generator=rng, device=device)
    lengths[-1], lengths[0] = 0, dims["L"]
    return _paged(lengths[torch.randperm(dims["B"], generator=rng, device=device)], dims, dtype, rng)


def _paged(lengths: Tensor, dims: dict, dtype: torch.dtype, rng: torch.Generator) -> dict[str, Tensor]:
    """Deal shuffled pages to the sequences. Every slot that holds no token holds NaN."""
    page, device = dims["PAGE"], lengths.device
    table_width = -(-dims["L"] // page)
    pages = table_width + (dims["B"] - 1) * -(-dims["REST"] // page) + 1
    tokens_in_page = lengths[:, None] - torch.arange(table_width, device=device) * page
    in_use = tokens_in_page > 0
    dealt = torch.randperm(pages, generator=rng, device=device)[: int(in_use.sum())]
    unused = torch.ones(pages, page, dtype=torch.bool, device=device)
    unused[dealt] = torch.arange(page, device=device) >= tokens_in_page[in_use][:, None]

    def cache() -> Tensor:
        values = torch.randn(pages, page, dims["Hkv"], dims["D"], generator=rng, dtype=dtype, device=device)
        return values.masked_fill_(unused[:, :, None, None], torch.nan)

    page_table = torch.full_like(tokens_in_page, -1).masked_scatter(in_use, dealt)
    return {"k_cache": cache(), "v_cache": cache(), "page_table": page_table.int(), "lengths": lengths.int()}
