import torch
import torch.nn.functional as F
from torch import Tensor


def attention(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """softmax(q kᵀ / sqrt(D)) v. Query head h reads KV head h // (Hq / Hkv). `rows` spells the formula out."""
    return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)


def rows(index: tuple[int, int, slice], q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    """attention(q, k, v, causal)[index], without the S x S scores of every head."""
    batch, head, queries = index
    kv_head = head // (q.shape[1] // k.shape[1])
    scores = q[batch, head, queries] @ k[batch, kv_head].T / q.shape[-1] ** 0.5
    if causal:
        positions = torch.arange(q.shape[2], device=q.device)
        scores = scores.masked_fill(positions > positions[queries, None], -torch.inf)
    return scores.softmax(-1) @ v[batch, kv_head]
