import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def cudnn(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    return _through(SDPBackend.CUDNN_ATTENTION, q, k, v, causal)


def fa2(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    return _through(SDPBackend.FLASH_ATTENTION, q, k, v, causal)


def _through(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal, enable_gqa=True)
