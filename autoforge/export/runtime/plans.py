"""A plan carries out the calls whose inputs have one form, so that they are guarded and routed only once."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from autoforge.export.runtime import fallback, replay
from autoforge.export.runtime.domain import Outside, ScalarInput
from autoforge.export.runtime.results import assemble, flatten, new_tensors
from autoforge.export.runtime.routing import Explanation, Route, Router

Pinner = Callable[[dict[str, Any]], contextlib.AbstractContextManager[Any]]
Call = Callable[[Sequence[Any]], Any]


class Plan:
    explanation: Explanation
    call: Call

    def __init__(self, router: Router, inputs: Sequence[Any], pinned: Pinner | None) -> None:
        self._router = router
        try:
            route = router.route(inputs)
        except Outside as outside:
            self._fall_back(outside.cause, str(outside))
            return
        self.explanation, self.call = route.explain(), self._first_call
        if route.point.kernel:
            kernel = _Kernel(router, route, inputs, pinned)
            self._winner: Call = kernel.differentiate if route.point.phase == "backward" else kernel.infer
        else:
            baseline = router.baselines[self.explanation.name]
            self._winner = lambda inputs: baseline(*inputs)
        if torch._C._is_any_autocast_enabled():
            self._winner = _without_autocast(self._winner)

    def _first_call(self, inputs: Sequence[Any]) -> Any:
        """Another size or compiler than the measured one may need more than the card has."""
        try:
            result = self._winner(inputs)
        except (torch.OutOfMemoryError, torch.AcceleratorError):
            raise
        except Exception as error:
            if self._router.task.mutates:  # it may have done half of its work
                raise
            summary = " ".join(str(error).split())[-300:].rstrip(".")
            self._fall_back("failure", f"{self.explanation.name} raised {type(error).__name__}: {summary}")
            return self.call(inputs)
        self.call = self._winner
        return result

    def _fall_back(self, cause: str, reason: str) -> None:
        name, reference = self._router.task.name, self._router.reference

        def call(inputs: Sequence[Any]) -> Any:
            fallback.report(name, cause, reason)
            return reference(*inputs)

        self.explanation, self.call = Explanation("reference", name, reason), call


def _without_autocast(call: Call) -> Call:
    def guarded(inputs: Sequence[Any]) -> Any:
        with torch._C._DisableAutocast():
            return call(inputs)

    return guarded


class _Kernel:
    def __init__(self, router: Router, route: Route, inputs: Sequence[Any], pinned: Pinner | None) -> None:
        task, name = router.task, route.point.kernel
        assert name
        self.outline, self.grad_positions = task.returns, task.positions(task.grad)
        self._module, self._config = router.kernels[name], route.point.config
        self._keywords = {key: value for key, value in self._config.items() if "." not in key}
        self._pinned = pinned if name in task.pinned else None
        specs = enumerate(task.domain.inputs.items())
        self._scalars = {at: route.values[key] for at, (key, spec) in specs if isinstance(spec, ScalarInput)}
        self._mutated = task.positions(task.mutates)
        self._device = next(x.get_device() for x in inputs if isinstance(x, torch.Tensor))
        self._tape: replay.Tape | None = None
        self._calls_before_recording = 1 if name in task.replayable else -1  # a form that never recurs needs no tape

    def infer(self, inputs: Sequence[Any]) -> Any:
        if torch.cuda.current_device() != self._device:
            with torch.cuda.device(self._device):
                return self.infer(inputs)
        if self._tape and not replay.is_watched():
            tensors = self._tape(inputs)
        elif self._calls_before_recording == 0:
            self._calls_before_recording = -1
            tensors, self._tape = replay.record(self._run, inputs, self._device)
        else:
            self._calls_before_recording -= 1
            tensors = self._run(inputs)
        for at in self._mutated:  # so that autograd notices, if it had saved the old values
            torch.autograd.graph.increment_version(inputs[at])
        return assemble(self.outline, tensors, inputs)

    def differentiate(self, inputs: Sequence[Any]) -> Any:
        differentiated: Callable[..., Any] = _Differentiated.apply
        return assemble(self.outline, differentiated(self, *inputs), inputs)

    def invoke(self, function: str, inputs: Sequence[Any], *before: Any) -> Any:
        arguments = [self._scalars.get(at, x) for at, x in enumerate(inputs)]
        if not self._pinned:
            return getattr(self._module, function)(*before, *arguments, **self._keywords)
        with self._pinned(self._config):
            return getattr(self._module, function)(*before, *arguments, **self._keywords)

    def _run(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        return new_tensors(self.outline, self.invoke("run", inputs))


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, kernel: _Kernel, *inputs: Any) -> tuple[torch.Tensor, ...]:
        tensors = [x if isinstance(x, torch.Tensor) else None for x in inputs]
        with torch.cuda.device_of(next(x for x in tensors if x is not None)):
            output, saved = kernel.invoke("forward", inputs)
        outputs = new_tensors(kernel.outline, output)
        context.kernel, context.count = kernel, len(inputs)
        context.floating = [output.is_floating_point() for output in outputs]
        context.save_for_backward(*tensors, *saved)
        return tuple(outputs)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        kernel, held = context.kernel, context.saved_tensors
        dense = tuple(_dense(each) for each, floating in zip(upstream, context.floating, strict=True) if floating)
        found = kernel.invoke(
            "backward", held[: context.count], dense[0] if len(dense) == 1 else dense, held[context.count :]
        )
        gradients = dict(zip(kernel.grad_positions, flatten(found), strict=True))
        return None, *map(gradients.get, range(context.count))


def _dense(gradient: torch.Tensor) -> torch.Tensor:
    """As `backward` was verified: contiguous, and from the start of an allocation."""
    is_dense = gradient.is_contiguous() and not gradient.storage_offset()
    return gradient if is_dense else gradient.clone(memory_format=torch.contiguous_format)
