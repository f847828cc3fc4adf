"""Sets Triton up in a process that runs a user's program, or replays its launches."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
import triton.testing

from autoforge.harness.triton_private.interpreter import AccessCheck, Interpreter
from autoforge.harness.triton_private.launches import Launcher
from autoforge.harness.triton_private.offline import OfflineDriver
from autoforge.records import Gpu


def interpret(gpu: Gpu, bounds_for: Callable[[list[Any]], AccessCheck]) -> None:
    """From now on, launches run on the CPU, and a benchmark calls its function once."""
    triton.knobs.runtime.interpret = False  # ours is mended, and works on the kernels that a GPU would be given
    Launcher(Interpreter(bounds_for))
    OfflineDriver(gpu)
    triton.testing.do_bench = triton.testing.do_bench_cudagraph = _call_once


def _call_once(function: Callable[[], Any], *_: Any, quantiles: Any = None, **__: Any) -> Any:
    function()
    return [math.nan] * len(quantiles) if quantiles and len(quantiles) > 1 else math.nan


@contextlib.contextmanager
def timing_last_launch(on_gpu: bool) -> Iterator[Callable[[], float]]:
    """Gives a function for afterwards, with microseconds that leave out compiling and autotuning."""
    if not on_gpu:
        began = time.perf_counter()
        yield lambda: (time.perf_counter() - began) * 1e6
        return
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    runtime = triton.knobs.runtime
    hooks: list[tuple[Any, Callable[[Any], None]]]
    hooks = [(runtime.launch_enter_hook, lambda _: start.record()), (runtime.launch_exit_hook, lambda _: end.record())]

    def microseconds() -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000

    for chain, hook in hooks:
        hook(None)  # a launch with an empty grid may never reach them
        chain.add(hook)
    try:
        yield microseconds
    finally:
        for chain, hook in hooks:
            chain.remove(hook)
