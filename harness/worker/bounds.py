"""In the interpreter every address is known, so an access out of bounds is caught even if it does no harm."""

from typing import Any

import numpy as np
import torch

from autoforge.errors import counted
from autoforge.harness.protocol import Fault
from autoforge.harness.triton_private.interpreter import AccessCheck
from autoforge.harness.triton_private.launches import tensors_of


def bounds_for(arguments: list[Any]) -> AccessCheck:
    """A check that keeps a launch inside the storage of the tensors that it was given."""
    with torch._C.DisableTorchFunction():
        tensors = {tensor.untyped_storage().data_ptr(): tensor for tensor in tensors_of(arguments)}
        spans = sorted((start, start + tensor.untyped_storage().nbytes()) for start, tensor in tensors.items())
        holds_addresses = any(_could_be_addresses(tensor) for tensor in tensors.values())
    starts, ends = (np.array([0, *side], dtype=np.uint64) for side in ([s for s, _ in spans], [e for _, e in spans]))

    def check(verb: str, addresses: Any, width: int) -> None:
        if holds_addresses or not addresses.size:
            return
        outside = addresses + np.uint64(width) > ends[np.searchsorted(starts, addresses, side="right") - 1]
        if not outside.any():
            return
        address = int(addresses[outside][0])
        start, end = min(spans or [(0, 0)], key=lambda span: min(abs(address - span[0]), abs(address - span[1])))
        side = f"{(start - address) // width} before" if address < start else f"{(address - end) // width + 1} past"
        shape = list(tensors[start].shape) if spans else []
        values = counted(int(outside.sum()), "value")
        raise Fault(
            f"it {verb} {values} out of bounds, the first of them {side} a tensor {shape}. Check the masks and strides",
            "edges",
        )

    return check


def _could_be_addresses(tensor: torch.Tensor) -> bool:
    """A table of pointers leads to tensors that the launch was not given."""
    if tensor.dtype not in (torch.int64, torch.uint64) or not 0 < tensor.numel() <= 4096:
        return False
    values = np.from_dlpack(tensor)
    return bool(((values > 1 << 32) & (values < 1 << 48)).all())
