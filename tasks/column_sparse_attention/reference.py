import torch
import torch.nn.functional as F
from torch import Tensor

GROUP = 128  # queries that share a list of keys


def column_sparse_attention(q: Tensor, k: Tensor, v: Tensor, indices: Tensor, counts: Tensor, cached: Tensor) -> Tensor:
    """cached + softmax(q kᵀ / sqrt(D)) v, over the first `count` keys that each group of queries lists."""
    length, width = q.shape[2:]
    groups, listed = indices.shape[2:]
    chosen = torch.arange(listed, device=q.device) < counts[..., None]
    columns = indices.where(chosen, 0).flatten(2)[..., None].long().expand(-1, -1, -1, width)

    def by_group(x: Tensor) -> Tensor:  # [B * H, groups, rows, D]
        return x.flatten(0, 1).unflatten(1, (groups, -1))

    queries = by_group(F.pad(q, (0, 0, 0, groups * GROUP - length)))
    keys, values = by_group(k.gather(2, columns)), by_group(v.gather(2, columns))
    sparse = F.scaled_dot_product_attention(queries, keys, values, chosen.flatten(0, 1)[:, :, None])
    sparse = torch.where(counts.flatten(0, 1)[..., None, None] > 0, sparse, 0)
    return cached + sparse.flatten(1, 2)[:, :length].unflatten(0, q.shape[:2])


def rows(
    index: tuple[int, int, slice], q: Tensor, k: Tensor, v: Tensor, indices: Tensor, counts: Tensor, cached: Tensor
) -> Tensor:
    """column_sparse_attention(...)[index], one group at a time."""
    batch, head, wanted = index
    parts = []
    for group in range(wanted.start // GROUP, (wanted.stop - 1) // GROUP + 1):
        columns = indices[batch, head, group, : int(counts[batch, head, group])]
        queries = q[batch, head, max(wanted.start, group * GROUP) : min(wanted.stop, (group + 1) * GROUP)]
        scores = queries @ k[batch, head, columns].T / q.shape[-1] ** 0.5
        parts.append(scores.softmax(-1) @ v[batch, head, columns])
    return cached[index] + torch.cat(parts)


def choose_columns(dims: dict, dtype: torch.dtype, device: torch.device, rng: torch.Generator) -> dict[str, Tensor]:
    """Distinct keys from anywhere in the sequence, in no order. Entries past the count are -1."""
    lists = (dims["B"], dims["H"], -(-dims["S"] // GROUP))
    counts = torch.randint(dims["FEWEST"], dims["K"] + 1, lists, generator=rng, device=device)
    indices = torch.rand(*lists, dims["S"], generator=rng, device=device).topk(dims["K"]).indices
    past_count = torch.arange(dims["K"], device=device) >= counts[..., None]
    return {"indices": indices.masked_fill(past_count, -1).int(), "counts": counts.int()}
