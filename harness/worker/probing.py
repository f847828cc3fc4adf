"""The role that makes bare calls for a tool to watch. It has no clock, which would compete with the tool."""

from typing import Any

import torch

from autoforge.harness.channel import Channel
from autoforge.harness.protocol import Call, Reply, Request, Start
from autoforge.harness.triton_private.launches import Launcher
from autoforge.harness.worker.kernel_file import KernelFile
from autoforge.harness.worker.running import Running


class Probing(Running):
    def __init__(self, start: Start, channel: Channel) -> None:
        super().__init__(start, channel, with_clock=False)
        Launcher()

    def load(self) -> Reply:
        self._kernel = KernelFile(self.start)
        return Reply()

    def handle(self, request: Request) -> Reply:
        assert isinstance(request, Call)
        inputs, grad_outputs, _ = self.arguments(request.arena, request.signature)
        self._kernel.program(request.config, request.signature.phase, _apart(inputs), lambda _: _apart(grad_outputs))()
        self.finish()
        return Reply()


def _apart(value: Any) -> Any:
    """A copy outside the arena, where the tool sees each tensor as an allocation."""
    if isinstance(value, torch.Tensor):
        return value.new_empty(0).set_(value.untyped_storage().clone(), 0, value.shape, value.stride())
    return type(value)(map(_apart, value)) if isinstance(value, list | tuple) else value
