import torch
from torch import Tensor

LATENT = 512  # the values are these first channels of the keys; the other 64 carry RoPE


def mla_decode(q: Tensor, cache: Tensor, page_table: Tensor, lengths: Tensor, scale: float) -> Tensor:
    """softmax(scale q kᵀ) k[:, :512]. A length counts the T new tokens, and each sees itself and those before it."""
    _, new, heads, _ = q.shape
    positions = torch.arange(page_table.shape[1] * cache.shape[1], device=q.device)
    cached = positions < lengths[:, None]
    keys = cache[page_table].flatten(1, 3).masked_fill(~cached[:, :, None], 0)  # zeroed, because 0 x NaN is NaN
    seen = lengths[:, None] - torch.arange(new - 1, -1, -1, device=q.device).repeat_interleave(heads)
    hidden = positions >= seen[:, :, None]
    scores = (q.flatten(1, 2) @ keys.mT).float() * scale
    weights = scores.masked_fill(hidden, -torch.inf).softmax(-1).masked_fill(hidden, 0)  # zeros, if it sees nothing
    return (weights.to(q.dtype) @ keys[:, :, :LATENT]).unflatten(1, (new, heads))


def rows(
    index: tuple[int, int, slice], q: Tensor, cache: Tensor, page_table: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    """mla_decode(...)[index], from one sequence's pages."""
    sequence, token, _ = index
    seen = max(int(lengths[sequence]) - (q.shape[1] - 1 - token), 0)
    keys = cache[page_table[sequence, : -(-seen // cache.shape[1])]].flatten(0, 2)[:seen]
    return (q[index] @ keys.T * scale).softmax(-1) @ keys[:, :LATENT]
