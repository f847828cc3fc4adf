"""Times some of the calls of each op at each form, and lets those stand for the rest."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

FIRST_CALLS = 5  # after these, only the 8th, the 16th and so on are timed
HOLD_CYCLES = 1_000_000  # longer than a launch takes


@dataclass(eq=False)
class Clock:
    device: torch.device
    calls: int = 0
    samples: list[tuple[float, float]] = field(default_factory=list)  # on the device and on the host, in us

    def run(self, call: Callable[[], Any], is_repeatable: bool) -> Any:
        self.calls += 1
        if self.calls > FIRST_CALLS and self.calls.bit_count() > 1:
            return call()
        if self.calls == 1 and is_repeatable:
            call()  # a first call loads libraries and chooses algorithms
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                return self._on_gpu(call)
        began = time.perf_counter()
        result = call()
        self.samples.append(((time.perf_counter() - began) * 1e6, 0.0))
        return result

    def medians(self) -> tuple[float, float]:
        device, host = zip(*self.samples or [(0.0, 0.0)], strict=True)
        return statistics.median_low(device), statistics.median_low(host)

    def _on_gpu(self, call: Callable[[], Any]) -> Any:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(HOLD_CYCLES)  # with the stream held up, the events leave out the host's time to launch
        start.record()
        began = time.perf_counter()
        result = call()
        host_us = (time.perf_counter() - began) * 1e6
        end.record()
        has_waited = start.query()  # as `.item()` does, and waiting for the hold is no cost of launching
        end.synchronize()
        self.samples.append((start.elapsed_time(end) * 1e3, 0.0 if has_waited else host_us))
        return result
