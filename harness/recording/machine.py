"""Lets a program that was written for a GPU run where there is none."""

import torch

from autoforge.harness.targets import DEFAULT_TARGET, target_named
from autoforge.harness.triton_private.hosting import interpret
from autoforge.harness.worker.bounds import bounds_for
from autoforge.harness.worker.pretend import PretendCuda


def stand_in_for_gpu(target: str | None) -> bool:
    """True if there is a real one. Counting devices doesn't start CUDA, so the program may still fork."""
    if torch.cuda.device_count():
        return True
    gpu = target_named(target or DEFAULT_TARGET)
    interpret(gpu, bounds_for)
    PretendCuda("cpu", gpu).__enter__()
    return False
