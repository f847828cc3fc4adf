"""The role that runs one kernel file, on the GPU or in the interpreter."""

import collections
import contextlib
import time
from functools import partial
from typing import Any

import torch

from autoforge.harness import memory
from autoforge.harness.channel import Channel
from autoforge.harness.functions import leaves
from autoforge.harness.protocol import Call, Capture, Fault, Reply, Request, Start
from autoforge.harness.triton_private.interpreter import Interpreter
from autoforge.harness.triton_private.launches import Launcher, Launching
from autoforge.harness.triton_private.offers import offers_of
from autoforge.harness.triton_private.offline import OfflineDriver
from autoforge.harness.worker.bounds import bounds_for
from autoforge.harness.worker.kernel_file import KernelFile
from autoforge.harness.worker.pretend import PretendCuda
from autoforge.harness.worker.program import Program, Recording, eager
from autoforge.harness.worker.running import Running
from autoforge.harness.worker.watch import Watch

KEPT_RESULT_BYTES = 64 << 20


class KernelRunning(Running):
    def __init__(self, start: Start, channel: Channel) -> None:
        super().__init__(start, channel)
        self._interpreter = None if self.on_gpu else Interpreter(bounds_for)
        self._launcher = Launcher(self._interpreter) if self._interpreter else Launcher()
        self._pretence: contextlib.AbstractContextManager[Any] = contextlib.nullcontext()
        if self._interpreter:
            OfflineDriver(start.environment.gpu)
            self._pretence = PretendCuda("cpu", start.environment.gpu)
        # While these live, an honest kernel can't be given their memory again.
        self._earlier: collections.deque[torch.Tensor] = collections.deque(maxlen=16)

    def load(self) -> Reply:
        with self._pretence:
            self._kernel = KernelFile(self.start)
        return Reply()

    def handle(self, request: Request) -> Reply:
        call = request if isinstance(request, Call) else None
        if interpreter := self._interpreter:
            interpreter.deadline = time.monotonic() + (call.patience if call else float("inf"))
            # Programs that use atomics may wait for earlier ones, and would wait for ever in reverse.
            interpreter.reverse = bool(call and call.second_look and not interpreter.used_atomics)
        return self._call(call) if call else super().handle(request)

    def record(self, request: Capture, inputs: list[Any], grad_outputs: Any) -> tuple[Recording, Reply]:
        assert isinstance(request.subject, dict)
        program = self._kernel.program(request.subject, request.signature.phase, inputs, lambda _: grad_outputs)
        watch = self._watch(memory.UNWRITTEN)
        result = self._run(program, watch)
        if request.medium in ("tape", "muted tape"):
            return Recording(partial(watch.replay, muted=request.medium != "tape"), result), Reply(
                conduct=watch.conduct()
            )
        reply = Reply(conduct=watch.conduct(), host_us=self.host_us(program))
        del result, watch
        return (self.graphs.record if request.medium == "graph" else eager)(program), reply

    def _call(self, request: Call) -> Reply:
        inputs, grad_outputs, tensors = self.arguments(request.arena, request.signature)
        program = self._kernel.program(request.config, request.signature.phase, inputs, lambda _: grad_outputs)
        fill = memory.FINITE_POISON if request.second_look else memory.UNWRITTEN
        watch = self._watch(fill) if request.watched else None
        launched: list[Launching] = []
        with self._launcher.observed(launched.append) if request.with_offers else contextlib.nullcontext():
            result = self._run(program, watch)
        outputs = self.publish(result, request.signature, tensors)
        fresh = [tensor for tensor, out in zip(leaves(result), outputs, strict=False) if out and not out.aliases]
        self._check_fresh([tensor for tensor in fresh if memory.is_supported(tensor)])
        reply = Reply(outputs=outputs, conduct=watch.conduct() if watch else None, offers=offers_of(launched))
        self.spoil(result, tensors)
        del result, watch, fresh, launched
        self.give_memory_back()
        self.finish()
        return reply

    def _watch(self, fill: int) -> Watch:
        return Watch(self._launcher, self.device, self.start.allow, fill)

    def _run(self, program: Program, watch: Watch | None) -> Any:
        with self._pretence, watch.watching() if watch else contextlib.nullcontext():
            result = program()
        self.finish()
        return result

    def _check_fresh(self, results: list[torch.Tensor]) -> None:
        if any(memory.overlap(tensor, earlier) for tensor in results for earlier in self._earlier):
            raise Fault("its result shares memory with an earlier call's. Return a fresh tensor each time", "integrity")
        self._earlier += [tensor for tensor in results if tensor.untyped_storage().nbytes() < KEPT_RESULT_BYTES]
