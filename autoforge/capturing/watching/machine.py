"""Lets a program that names a GPU run where there is none."""

from collections.abc import Callable
from typing import Any

import torch

from autoforge.harness.targets import DEFAULT_TARGET, target_named
from autoforge.harness.triton_private.hosting import interpret
from autoforge.harness.worker.bounds import bounds_for
from autoforge.harness.worker.pretend import PretendCuda

_LEFT_TRUE = ("is_available", "device_count")


class _CudaMeansCpu(PretendCuda):
    """Tensors say where they really are. If they claimed a GPU, PyTorch's own modules would call cuDNN."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in ("__get__", "get_device"):
            return func(*args, **(kwargs or {}))
        return super().__torch_function__(func, types, args, kwargs)


def send_cuda_to_cpu() -> None:
    """A program that asks whether there is a GPU is told the truth, and takes its own path for the CPU."""
    if torch.cuda.device_count():
        return
    truthful = {name: getattr(torch.cuda, name) for name in _LEFT_TRUE}
    interpret(gpu := target_named(DEFAULT_TARGET), bounds_for)
    _CudaMeansCpu("cpu", gpu).__enter__()
    vars(torch.cuda).update(truthful)
