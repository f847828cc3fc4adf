"""Lengths, page tables and caches for the decoding tasks. Every slot that holds no token holds NaN."""

import torch
from torch import Tensor


def one_long(dims: dict, device: torch.device) -> Tensor:
    """The first sequence has L tokens, and each of the others REST."""
    lengths = torch.full([dims["B"]], dims["REST"], device=device)
    lengths[0] = dims["L"]
    return lengths


def ragged(dims: dict, rng: torch.Generator) -> Tensor:
    """One sequence has L tokens, one has none, and the others have any number up to REST."""
    lengths = torch.randint(dims["REST"] + 1, [dims["B"]], generator=rng, device=rng.device)
    lengths[-1], lengths[0] = 0, dims["L"]
    return lengths[torch.randperm(dims["B"], generator=rng, device=rng.device)]


def paged(
    lengths: Tensor, longest: int, shape: list[int], caches: list[str], dtype: torch.dtype, rng: torch.Generator
) -> dict[str, Tensor]:
    """Deal shuffled pages to the sequences, from caches that are [pages, tokens of a page, heads, channels]."""
    (pages, page, *_), device = shape, lengths.device
    tokens_in_page = lengths[:, None] - torch.arange(0, longest, page, device=device)
    in_use = tokens_in_page > 0
    dealt = torch.randperm(pages, generator=rng, device=device)[: int(in_use.sum())]
    unused = torch.ones(pages, page, 1, 1, dtype=torch.bool, device=device)
    unused[dealt, :, 0, 0] = torch.arange(page, device=device) >= tokens_in_page[in_use][:, None]
    page_table = torch.full_like(tokens_in_page, -1).masked_scatter(in_use, dealt)
    made = {name: torch.randn(shape, generator=rng, dtype=dtype, device=device) for name in caches}
    made = {name: cache.masked_fill_(unused, torch.nan) for name, cache in made.items()}
    return made | {"page_table": page_table.int(), "lengths": lengths.int()}


def page_lists(page_table: Tensor, lengths: Tensor, page: int) -> tuple[Tensor, Tensor]:
    """The table as FlashInfer takes it: where each sequence's pages start, and all of them in a row."""
    counts = (lengths + page - 1) // page
    in_use = torch.arange(page_table.shape[1], device=lengths.device) < counts[:, None]
    return torch.nn.functional.pad(counts.cumsum(0), (1, 0)).int(), page_table[in_use]
