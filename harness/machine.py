"""What this machine offers."""

import functools
import itertools
import os
import statistics
from collections.abc import Callable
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


def card_id() -> str:
    return str(torch.cuda.get_device_properties(0).uuid)


def free_memory() -> int:
    torch.zeros(1, device="cuda").item()
    return int(torch.cuda.mem_get_info()[0])


@functools.cache
def peak_gb_per_s() -> float:
    """The better of a large copy and a large read."""
    source, target = (torch.zeros(1 << 15, 1 << 11, dtype=torch.int64, device="cuda") for _ in range(2))
    read, copied = _best_seconds(lambda: source.amax(1)), _best_seconds(lambda: target.copy_(source))
    return round(source.nbytes / min(read, copied / 2) / 1e9, 1)


@functools.cache
def peak_tflops(dtype: str, tf32: bool) -> float:
    """Of a large cuBLAS product on random values. Dtypes that it doesn't take get bfloat16's rate."""
    kind = getattr(torch, dtype if dtype in ("float16", "float32", "float64") else "bfloat16")
    side = 8192 if kind.itemsize == 2 else 4096
    a, b = (torch.randn(side, side, dtype=kind, device="cuda") for _ in range(2))
    torch.backends.cuda.matmul.allow_tf32 = tf32
    try:
        return round(2 * side**3 / _best_seconds(lambda: a @ b) / 1e12, 1)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False


def _best_seconds(work: Callable[[], object]) -> float:
    return min(_steps(work, 6)) / 1000


def _steps(work: Callable[[], object], count: int) -> list[float]:
    """Milliseconds between the ends of repeated calls."""
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(count)]
    for mark in marks:
        work()
        mark.record()
    torch.cuda.synchronize()
    return [before.elapsed_time(after) for before, after in itertools.pairwise(marks)]


def card_is_shared() -> bool:
    """Whether another process is computing. The card then switches between us, and leaves gaps in steady work.

    This looks at behaviour, because inside a container the driver's list of processes is empty or foreign.
    """
    data = torch.empty(1 << 26, dtype=torch.int32, device="cuda")

    def has_gaps() -> bool:
        steps = _steps(data.neg_, 50)
        return sum(steps) > 1.2 * len(steps) * statistics.median(steps)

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
