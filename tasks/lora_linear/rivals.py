from torch import Tensor


def cublas(x: Tensor, weight: Tensor, down: Tensor, up: Tensor, scaling: float) -> Tensor:
    """Three products, the last of which adds into the first, so that there is no elementwise pass."""
    rows = x.reshape(-1, x.shape[-1])
    return (rows @ weight.T).addmm_(rows @ down.T, up.T, alpha=scaling).view(*x.shape[:-1], -1)
