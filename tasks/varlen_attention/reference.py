import torch
import torch.nn.functional as F
from torch import Tensor


def varlen_attention(q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, causal: bool) -> Tensor:
    """Attention within each run of tokens from cu_seqlens[i] to cu_seqlens[i + 1]. `rows` spells the formula out."""
    visible = _visible(slice(None), len(q), cu_seqlens, causal)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    return F.scaled_dot_product_attention(*(x.transpose(0, 1)[None] for x in (q, k, v)), visible)[0].transpose(0, 1)


def rows(index: tuple[int, slice], q: Tensor, k: Tensor, v: Tensor, cu_seqlens: Tensor, causal: bool) -> Tensor:
    """varlen_attention(...)[index], which is some heads of one token."""
    token, heads = index
    visible = _visible(slice(token, token + 1), len(q), cu_seqlens, causal)[0]
    scores = q[token].unflatten(0, (k.shape[1], -1)) @ k[visible].permute(1, 2, 0) / q.shape[-1] ** 0.5
    return (scores.softmax(-1) @ v[visible].transpose(0, 1)).flatten(0, 1)[heads]


def _visible(queries: slice, total: int, cu_seqlens: Tensor, causal: bool) -> Tensor:
    tokens = torch.arange(total, dtype=cu_seqlens.dtype, device=cu_seqlens.device)
    sequences = torch.searchsorted(cu_seqlens, tokens, right=True)
    together = sequences == sequences[queries, None]
    return together & (tokens <= tokens[queries, None]) if causal else together
