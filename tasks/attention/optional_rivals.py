"""Apart from the others, since a package can't call a baseline whose file needs another library."""

from flashinfer import single_prefill_with_kv_cache
from torch import Tensor


def flashinfer(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    if len(q) > 1 or q.requires_grad:
        raise NotImplementedError("FlashInfer's dense prefill takes one sequence, and has no backward pass")
    out = single_prefill_with_kv_cache(q[0].transpose(0, 1), k[0], v[0], causal=causal, kv_layout="HND")
    return out.transpose(0, 1)[None]
