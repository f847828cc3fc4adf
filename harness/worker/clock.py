"""The one timer, for kernels and rivals alike: from the start of a call's first kernel to the end of its last."""

from collections.abc import Callable
from typing import Any

import torch
from torch.autograd.profiler import profile

from autoforge.harness.protocol import Spans
from autoforge.records import Environment

_ROW = 2048


class Clock:
    """Each call runs between two marker kernels. The first one also clears L2, by reading: clearing it by
    writing would charge the write-back to the call."""

    def __init__(self, environment: Environment) -> None:
        rows = 1 if environment.warm_l2 else 3 * environment.gpu.l2 // (8 * _ROW)
        self._ballast = torch.zeros(rows, _ROW, dtype=torch.int64, device="cuda")
        self._sink = torch.zeros(rows, dtype=torch.int64, device="cuda")
        self._events: list[float] = []
        self._profile: Any = None
        self._markers = self._find_markers()

    def start(self) -> None:
        if self._markers:
            self._begin_profile()

    def time(self, call: Callable[[], object]) -> float:
        """Gives the time by events, which is known at once."""
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        self._open()
        before.record()
        call()
        after.record()
        self._close()
        torch.cuda.synchronize()
        self._events.append(before.elapsed_time(after) * 1000)
        return self._events[-1]

    def stop(self) -> Spans:
        calls, events, self._events = self._split(self._end_profile()), self._events, []
        if len(calls) != len(events):  # events add a few microseconds, so they are the second choice
            return Spans(tuple(events), "events")
        spans = (max(w.end_ns() for w in work) - work[0].start_ns() if work else 0 for work in calls)
        names = list(dict.fromkeys(activity.name() for work in calls for activity in work))
        parts = (tuple((names.index(w.name()), w.duration_ns() / 1000) for w in work[:256]) for work in calls)
        return Spans(tuple(span / 1000 for span in spans), "profiler", tuple(n[:400] for n in names), tuple(parts))

    def _open(self) -> None:
        torch.amax(self._ballast, 1, out=self._sink)

    def _close(self) -> None:
        torch.bitwise_not(self._sink[:1], out=self._sink[:1])

    def _find_markers(self) -> tuple[str, ...]:
        """The markers' kernel names, or nothing where the profiler doesn't work."""
        for _ in range(2):
            self._begin_profile()
            self._open()
            self._close()
            if len(names := tuple(activity.name() for activity in self._end_profile())) == 2:
                return names
        return ()

    def _begin_profile(self) -> None:
        self._profile = profile(use_device="cuda", use_cpu=False, use_kineto=True)
        self._profile.__enter__()

    def _end_profile(self) -> list[Any]:
        if self._profile is None:
            return []
        torch.cuda.synchronize()
        ended, self._profile = self._profile, None
        ended.__exit__(None, None, None)
        on_device = (event for event in ended.kineto_results.events() if event.device_type().name == "CUDA")
        return sorted((event for event in on_device if not event.is_user_annotation()), key=lambda e: e.start_ns())

    def _split(self, activities: list[Any]) -> list[list[Any]]:
        calls: list[list[Any]] = []
        work: list[Any] | None = None
        for activity in activities:
            if work is None:
                work = [] if activity.name() == self._markers[0] else None
            elif activity.name() == self._markers[1]:
                calls.append(work)
                work = None
            else:
                work.append(activity)
        return calls
