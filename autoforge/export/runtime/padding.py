"""Reads a padded batch's attention mask as packed sequences, so that no token has to move."""

import torch

PADDING_RUN = 128  # padding attends to itself in runs this long, which costs one tile each


def sequence_starts(mask: torch.Tensor) -> torch.Tensor | None:
    """`cu_seqlens` for the flattened batch, if a boolean [B, 1, S, S] mask is causal within runs of tokens.

    Padding is the tokens that no token sees. Its results won't be the mask's, and no other token reads them.
    """
    visible = mask[:, 0]
    is_token = visible.any(1)
    places = torch.arange(1, visible.shape[1], device=mask.device)
    follows = torch.where(is_token[:, 1:], visible.diagonal(-1, 1, 2), ~is_token[:, :-1] & (places % PADDING_RUN != 0))
    starts = torch.nn.functional.pad(~follows, (1, 0), value=True)
    runs = starts.cumsum(1)
    causal = (runs[:, :, None] == runs[:, None, :]).tril()
    if not ((visible == causal) | ~is_token[:, :, None]).all():
        return None
    return torch.nn.functional.pad(starts.flatten(), (0, 1), value=True).nonzero()[:, 0].int()
