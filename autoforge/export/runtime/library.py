"""Registers a task as a PyTorch operator, which tracers see as one opaque step that dispatches when it runs."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from autoforge.export.runtime import fallback
from autoforge.export.runtime.devices import kinds_of
from autoforge.export.runtime.domain import Outside, ScalarInput
from autoforge.export.runtime.results import flatten, new_tensors
from autoforge.export.runtime.routing import Router
from autoforge.export.runtime.table import TENSOR, Like

_libraries: list[torch.library.Library] = []  # an operator goes when its library is collected


class Registration:
    """The operator returns the reference's new tensors, flat and contiguous, and none of its inputs."""

    def __init__(self, router: Router, namespace: str, eager: Callable[[Sequence[Any]], Any]) -> None:
        self._router, self._task, self._eager = router, router.task, eager
        task, name = router.task, router.task.name
        while hasattr(getattr(torch.ops, namespace), name):  # another copy of the package was imported first
            namespace += "_"
        self._library = library = torch.library.Library(namespace, "FRAGMENT")
        _libraries.append(library)
        count = flatten(task.returns).count(TENSOR)
        self.op = self._define(name, f"({self._parameters()}) -> ({', '.join(['Tensor'] * count)})", self._compute)
        torch.library.register_fake(self.op, self._fake, lib=library)
        library.impl(name, self._with_autograd, "Autograd")
        for key in ("AutocastCUDA", "AutocastCPU"):
            library.impl(name, self._with_autocast, key)
        if task.grad and not task.mutates:
            schema = f"(Tensor[] _upstream, {self._parameters()}) -> Tensor[]"
            self.backward_op = self._define(f"_{name}_backward", schema, self._gradients)
            torch.library.register_fake(self.backward_op, self._fake_gradients, lib=library)

    def _define(self, name: str, schema: str, compute: Callable[..., Any]) -> Any:
        tags = [torch.Tag.pt2_compliant_tag, *([] if self._task.capturable else [torch.Tag.cudagraph_unsafe])]
        self._library.define(name + schema, tags=tags)
        self._library.impl(name, compute, "CompositeExplicitAutograd")
        return getattr(getattr(torch.ops, self._library.ns), name).default

    def _parameters(self) -> str:
        parameters = []
        for at, (name, spec) in enumerate(self._task.domain.inputs.items()):
            tensor = f"Tensor(a{at}!)" if name in self._task.mutates else "Tensor"
            kind = spec.schema if isinstance(spec, ScalarInput) else tensor
            parameters.append(f"{kind} {name if name.isascii() else f'input{at}'}")
        return ", ".join(parameters)

    def _compute(self, *inputs: Any) -> Any:
        return _packed(_unshared(new_tensors(self._task.returns, self._eager(inputs)), inputs))

    def _fake(self, *inputs: Any) -> Any:
        if self._task.like is not None:
            return _packed([_empty(like, inputs) for like in self._task.like])
        mutated = self._task.positions(self._task.mutates)
        with torch._C._DisableAutocast():
            result = self._router.reference(*(x.clone() if at in mutated else x for at, x in enumerate(inputs)))
        return _packed([tensor.new_empty(tensor.shape) for tensor in new_tensors(self._task.returns, result)])

    def _with_autograd(self, *inputs: Any) -> Any:
        if not torch.is_grad_enabled() or not any(isinstance(x, torch.Tensor) and x.requires_grad for x in inputs):
            with torch._C._AutoDispatchBelowAutograd():
                return self.op(*inputs)
        recomputed: Callable[..., Any] = _Recomputed.apply
        return self._unless_outside(inputs, lambda: _packed(recomputed(self, *inputs)))

    def _with_autocast(self, *inputs: Any) -> Any:
        def uncast() -> Any:
            with torch._C._DisableAutocast():
                return self.op(*inputs)

        return self._unless_outside(inputs, uncast)

    def _unless_outside(self, inputs: Sequence[Any], call: Callable[[], Any]) -> Any:
        """Where no kernel can serve at any size, autograd and autocast get to see the reference's own ops."""
        try:
            self._router.check_kinds(kinds_of(inputs))
        except Outside as outside:
            fallback.report(self._task.name, outside.cause, str(outside))
        else:
            return call()
        return _packed([x.contiguous() for x in new_tensors(self._task.returns, self._router.reference(*inputs))])

    def _gradients(self, upstream: list[torch.Tensor], *inputs: Any) -> list[torch.Tensor]:
        """The forward pass runs again, since what a kernel saves depends on a dispatch that no tracer sees."""
        positions = self._task.positions(self._task.grad)
        with torch.inference_mode(False):  # which lets autograd back in, here below it
            leaves = [x.detach() if isinstance(x, torch.Tensor) else x for x in inputs]
            wanted = [leaves[at].requires_grad_() for at in positions]
            outputs = new_tensors(self._task.returns, self._eager(leaves))
            pairs = [(y, dy) for y, dy in zip(outputs, upstream, strict=True) if y.requires_grad]
            found = torch.autograd.grad([y for y, _ in pairs], wanted, [dy for _, dy in pairs], materialize_grads=True)
        return _unshared(found, [*upstream, *inputs])

    def _fake_gradients(self, upstream: list[torch.Tensor], *inputs: Any) -> list[torch.Tensor]:
        return [inputs[at].new_empty(inputs[at].shape) for at in self._task.positions(self._task.grad)]

    def gradients(self, upstream: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[torch.Tensor | None]:
        found = self.backward_op(list(upstream), *inputs)
        by_position = dict(zip(self._task.positions(self._task.grad), found, strict=True))
        return [by_position.get(at) for at in range(len(inputs))]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, registration: Registration, *inputs: Any) -> tuple[torch.Tensor, ...]:
        context.registration = registration
        context.scalars = {at: x for at, x in enumerate(inputs) if not isinstance(x, torch.Tensor)}
        context.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in inputs))
        return tuple(flatten(registration.op(*inputs)))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, *upstream: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs = [context.scalars.get(at, x) for at, x in enumerate(context.saved_tensors)]
        return None, *context.registration.gradients(upstream, inputs)


def _packed(tensors: Sequence[torch.Tensor]) -> Any:
    return tuple(tensors) if len(tensors) > 1 else tensors[0] if tensors else None


def _unshared(tensors: Sequence[torch.Tensor], inputs: Sequence[Any]) -> list[torch.Tensor]:
    """As the schema promises: each is contiguous, and has its memory to itself."""
    taken, owned = {x.untyped_storage().data_ptr() for x in inputs if isinstance(x, torch.Tensor)}, []
    for tensor in tensors:
        if tensor.untyped_storage().data_ptr() in taken or tensor.storage_offset() or not tensor.is_contiguous():
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        taken.add(tensor.untyped_storage().data_ptr())
        owned.append(tensor)
    return owned


def _empty(like: Like, inputs: Sequence[Any]) -> torch.Tensor:
    if isinstance(like.extents, int):
        shape = inputs[like.extents].shape
    else:
        shape = [n if isinstance(n, int) else inputs[n[0]].shape[n[1]] for n in like.extents]
    dtype = inputs[like.dtype].dtype if isinstance(like.dtype, int) else getattr(torch, like.dtype)
    return next(x for x in inputs if isinstance(x, torch.Tensor)).new_empty(shape, dtype=dtype)
