"""What this machine offers."""

import itertools
import os
import statistics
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


def card_is_shared() -> bool:
    """Whether another process is computing. The card then switches between us, and leaves gaps in steady work.

    This looks at behaviour, because inside a container the driver's list of processes is empty or foreign.
    """
    data = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")

    def has_gaps() -> bool:
        marks = [torch.cuda.Event(enable_timing=True) for _ in range(50)]
        for mark in marks:
            data.view(torch.int32).neg_()
            mark.record()
        torch.cuda.synchronize()
        steps = [before.elapsed_time(after) for before, after in itertools.pairwise(marks)]
        return bool(sum(steps) > 1.2 * len(steps) * statistics.median(steps))

    return all(has_gaps() for _ in range(3))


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
