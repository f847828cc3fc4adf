"""What this machine offers."""

import os
from importlib import metadata
from typing import Any

import torch

from autoforge.harness.targets import DEFAULT_TARGET, target_named
from autoforge.jobs import HarnessOptions
from autoforge.records import Environment, Gpu


def detect(options: HarnessOptions) -> Environment:
    """The GPU, unless there is none or another target is asked for. Then kernels are compiled and interpreted."""
    card = _card()
    asked = target_named(options.target) if options.target else None
    timed = card is not None and (asked is None or asked.target == card.target)
    gpu = card if card and timed else asked or target_named(DEFAULT_TARGET)
    return Environment(gpu, timed, str(torch.__version__), _triton_version(), options.warm_l2 and timed)


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _card() -> Gpu | None:
    if torch.version.hip or not torch.cuda.is_available():
        return None
    card: Any = torch.cuda.get_device_properties(0)
    return Gpu(
        name=card.name,
        target=f"sm{card.major}{card.minor}",
        sms=card.multi_processor_count,
        shared_per_block=card.shared_memory_per_block_optin,
        threads_per_sm=card.max_threads_per_multi_processor,
        memory=card.total_memory,
        l2=card.L2_cache_size,
    )


def _triton_version() -> str:
    try:
        return metadata.version("triton")
    except metadata.PackageNotFoundError:  # nightly builds of torch ship it under other names
        return metadata.version(metadata.packages_distributions()["triton"][0])
