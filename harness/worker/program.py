"""One call, of a kernel or a rival, and the ways of recording it for replay."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from autoforge.harness.functions import first_lines
from autoforge.harness.protocol import CAPTURE, Fault


def nothing() -> None:
    pass


@dataclass(frozen=True)
class Program:
    timed: Callable[[Any], Any]  # takes what `setup` gave
    setup: Callable[[], Any] = nothing  # untimed: the forward pass before a backward one

    def __call__(self) -> Any:
        return self.timed(self.setup())


@dataclass
class Recording:
    timed: Callable[[], object]
    result: Any
    setup: Callable[[], object] = nothing
    state: Any = None  # what the setup graph writes and the timed one reads must stay allocated
    program: Program | None = None  # and so must what the call holds, such as a rival's prepared arguments


def eager(program: Program) -> Recording:
    def setup() -> None:
        recording.state = program.setup()

    def timed() -> None:
        recording.result = program.timed(recording.state)

    recording = Recording(timed, None, setup)
    return recording


class Graphs:
    """Captures into one memory pool, since allocating a pool for each trial takes longer than timing it."""

    def __init__(self) -> None:
        self._latest: torch.cuda.CUDAGraph | None = None  # a pool lasts only as long as one of its graphs

    def record(self, program: Program) -> Recording:
        state, setup = (None, nothing) if program.setup is nothing else self._capture(program.setup)
        result, timed = self._capture(lambda: program.timed(state))
        return Recording(timed, result, setup, state, program)

    def _capture(self, call: Callable[[], Any]) -> tuple[Any, Callable[[], object]]:
        graph = torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        try:  # by hand, because torch's context manager also collects garbage
            graph.capture_begin(pool=self._latest.pool() if self._latest else None)
            result = call()
            graph.capture_end()
        except Exception as error:
            raise Fault(f"it can't be captured in a CUDA graph: {first_lines(error, 1)}", CAPTURE) from error
        self._latest = graph
        return result, graph.replay
