"""The role that compiles: it runs a kernel's launcher on tensors with no data, and needs no GPU."""

import contextlib
from dataclasses import replace
from typing import Any

import torch

from autoforge.harness.channel import Channel
from autoforge.harness.functions import leaves
from autoforge.harness.memory import torch_dtype
from autoforge.harness.protocol import Build, Compile, Reply, Request, Signature, Slot, Start
from autoforge.harness.triton_private.launches import Launcher, Launching
from autoforge.harness.triton_private.offline import OfflineDriver, without_compiling
from autoforge.harness.worker.errors import verdict_of
from autoforge.harness.worker.kernel_file import KernelFile
from autoforge.harness.worker.pretend import PretendCuda
from autoforge.harness.worker.resources import describe
from autoforge.records import Config, Verdict
from autoforge.sources import digest

MAX_LAUNCHES = 64


class Compiling:
    def __init__(self, start: Start, channel: Channel) -> None:
        self._start, self._gpu = start, start.environment.gpu
        OfflineDriver(self._gpu, build_launchers=start.environment.timed)
        self._launcher = Launcher()
        self._pretence = PretendCuda("meta", self._gpu)

    def load(self) -> Reply:
        with self._pretence:
            self._kernel = KernelFile(self._start)
        return Reply(interface=self._kernel.interface)

    def handle(self, request: Request) -> Reply:
        assert isinstance(request, Compile)
        return Reply(builds=tuple(self._build(request.config, each, request.dry) for each in request.signatures))

    def is_sound(self) -> bool:
        return True

    def _build(self, config: Config, signature: Signature, dry: bool) -> Build:
        inputs = [_meta(argument) if isinstance(argument, Slot) else argument for argument in signature.arguments]
        launched: list[Launching] = []
        missing: list[str] = []
        try:
            with contextlib.ExitStack() as stack:
                stack.enter_context(self._launcher.observed(launched.append))
                stack.enter_context(self._pretence)
                if reason := self._kernel.declines(config, signature):
                    return Build(Verdict("skipped", None, reason))
                if dry:
                    missing = stack.enter_context(without_compiling())
                self._kernel.program(config, signature.phase, inputs, _like)()
            if missing:
                return Build(missing=tuple(map(digest, missing)))
            return Build(launches=tuple(describe(launch, self._gpu) for launch in launched[:MAX_LAUNCHES]))
        except (Exception, SystemExit) as error:
            if missing:  # the launcher may have wanted the binary that it didn't get
                return Build(missing=tuple(map(digest, missing)))
            verdict = verdict_of(error, self._start.kernel)
            # Only `valid` and `serves` may decline a size.
            return Build(replace(verdict, status="rejected") if verdict.status == "skipped" else verdict)


def _meta(slot: Slot) -> torch.Tensor:
    return torch.empty_strided(slot.spec.shape, slot.spec.strides, dtype=torch_dtype(slot.spec.dtype), device="meta")


def _like(output: Any) -> Any:
    gradients = [leaf.new_empty(leaf.shape) for leaf in leaves(output) if leaf is not None and leaf.is_floating_point()]
    return gradients[0] if len(gradients) == 1 else tuple(gradients)
