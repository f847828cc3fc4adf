"""Apart from the others, since a package can't call a baseline whose file needs another library."""

from flashinfer import single_prefill_with_kv_cache
from torch import Tensor


def flashinfer(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    if len(q) > 1 or q.requires_grad:
        raise NotImplementedError("FlashInfer's dense prefill takes one sequence, and has no backward pass")
    # As views with the tokens first: on Hopper, 0.6.12 takes an "HND" cache's heads for its length, and crashes.
    out = single_prefill_with_kv_cache(*(x[0].transpose(0, 1) for x in (q, k, v)), causal=causal)
    return out.transpose(0, 1)[None]
