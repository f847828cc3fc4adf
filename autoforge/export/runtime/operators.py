"""A task's public function: the eager path, and the way round it for everything that traces."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import torch
from torch.autograd import forward_ad

from autoforge.export.runtime import devices, fallback
from autoforge.export.runtime.devices import ALIGNMENT, PLAIN_TENSORS
from autoforge.export.runtime.domain import Outside, ScalarInput, TensorInput
from autoforge.export.runtime.library import Registration
from autoforge.export.runtime.plans import Pinner, Plan
from autoforge.export.runtime.results import assemble, flatten
from autoforge.export.runtime.routing import Explanation, Router
from autoforge.export.runtime.samples import draw_inputs, exercise, scratch_copies
from autoforge.export.runtime.table import Task

MAX_PLANS = 4096
_SCALARS = frozenset({bool, int, float, str, list, tuple, torch.Size})
_SCHEMA_TYPES: dict[str, tuple[type, ...]] = {"bool": (bool,), "int": (int,), "float": (float, int), "str": (str,)}
_TRANSFORMED = "the kernels have no rule for torch.func or for forward-mode gradients"
P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


class Exported(Protocol[P, R_co]):
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """What would run for these inputs, and why. Nothing is run."""

    def warmup(self, *args: Any, **kwargs: Any) -> None:
        """Compile for these inputs, which are left as they are; or with none, for each size that was tuned."""


class Operator:
    def __init__(self, task: Task, package: str, pinned: Pinner | None = None) -> None:
        """`package` is the task's own, two levels under the one whose name the PyTorch operator takes."""
        self.task, self.router, self._pinned = task, Router(task, package), pinned
        self._plans: dict[tuple[Any, ...], Plan] = {}
        self._outline, self._mutates = task.returns, bool(task.mutates)
        self._types = tuple(map(_types_of, task.domain.inputs.values()))
        self.function: Callable[..., Any] = self  # the public one, once it is exposed
        self._defaults = _defaults_of(self.router.reference)
        self.op = Registration(self.router, package.split(".")[-3], lambda inputs: self.plan(inputs).call(inputs)).op

    def __call__(self, *inputs: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._traced(inputs)
        if _is_transformed():
            return self.bypass("transform", _TRANSFORMED, *inputs)
        if torch._C._len_torch_dispatch_stack() or torch._C._is_tracing():
            return self._traced(inputs)
        return self.plan(inputs).call(inputs)

    def default(self, name: str) -> Any:
        return self._defaults[name]

    def with_options(self, /, *inputs: Any, **options: Any) -> Any:
        """For a reference with more parameters than the task has inputs. The kernels know only their defaults."""
        if reason := self._unverified(options):
            return self.bypass("option", reason, *inputs, **options)
        return self(*inputs)

    def bypass(self, cause: str, reason: str, /, *inputs: Any, **options: Any) -> Any:
        if not torch.compiler.is_compiling():  # a warning would break the graph
            fallback.report(self.task.name, cause, reason)
        return self.router.reference(*inputs, **options)

    def plan(self, inputs: Sequence[Any]) -> Plan:
        """The key holds all that the guards and a launcher may depend on."""
        key: list[Any] = [torch.is_grad_enabled(), torch._C._is_any_autocast_enabled()]
        try:
            for x in inputs:
                if (kind := type(x)) in PLAIN_TENSORS:
                    key += x.shape, x.stride(), x.dtype, x.device, x.requires_grad, x.data_ptr() % ALIGNMENT
                else:
                    key.append(repr(x) if kind in _SCALARS else kind)  # as text, 1 is neither 1.0 nor True
        except RuntimeError:  # a sparse or nested tensor has no strides
            return Plan(self.router, inputs, self._pinned)
        if self._mutates:
            key.append(self.router.overlaps(inputs))
        plan = self._plans.get(frozen := tuple(key))
        if plan is None:
            if len(self._plans) >= MAX_PLANS:
                self._plans.clear()
            plan = self._plans[frozen] = Plan(self.router, inputs, self._pinned)
        return plan

    def expose(self, function: Callable[P, R_co]) -> Exported[P, R_co]:
        """Give the public function its `explain` and `warmup`."""
        signature, count = inspect.signature(function), len(self.task.domain.inputs)

        def split(args: Any, kwargs: Any) -> tuple[list[Any], dict[str, Any]]:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            by_position = zip(signature.parameters, bound.args, strict=False)
            return list(bound.args[:count]), dict(list(by_position)[count:]) | bound.kwargs

        def explain(*args: Any, **kwargs: Any) -> Explanation:
            inputs, options = split(args, kwargs)
            reason = self._unverified(options)
            return Explanation("reference", self.task.name, reason) if reason else self.plan(inputs).explanation

        def warmup(*args: Any, **kwargs: Any) -> None:
            if not args and not kwargs:
                return self.warm_all(devices.default_device())
            return self._warm(split(args, kwargs)[0])

        self.function = function
        vars(function).update(explain=explain, warmup=warmup)
        return cast(Exported[P, R_co], function)

    def warm_all(self, device: torch.device) -> None:
        card = devices.card_of(device)
        if card is None or not any(table.fits(card) for table in self.task.tables):
            return
        for point in self.router.tables_for(card)[0].winners:
            try:
                with torch.inference_mode(False), torch.set_grad_enabled(point.phase == "backward"):
                    self._warm(draw_inputs(self.router, point.size, device, point.phase))
            except torch.OutOfMemoryError:
                warnings.warn(f"{self.task.name} had no room to warm up at {point.size}.", stacklevel=3)

    def may_serve(self, inputs: Sequence[Any], as_copies: bool = False) -> Explanation | None:
        """For a caller with a path of its own: the winner, if there is one."""
        if _is_transformed():
            return None
        try:
            found = self.router.route(inputs, as_copies=True).explain() if as_copies else self.plan(inputs).explanation
        except Outside:
            return None
        return None if found.runs == "reference" else found

    def _warm(self, inputs: Sequence[Any]) -> None:
        if self.plan(inputs).explanation.runs != "reference":
            copies = scratch_copies(self.task, inputs)
            for _ in range(2):  # the first call compiles, and the second is recorded
                exercise(self, self.task, copies)

    def _unverified(self, options: dict[str, Any]) -> str | None:
        for name, value in options.items():
            default = self._defaults.get(name, inspect.Parameter.empty)
            if value is not default and (type(value) not in _SCALARS or value != default):
                return f"the kernels were verified without {name}"
        return None

    def _traced(self, inputs: Sequence[Any]) -> Any:
        if not all(isinstance(x, types) for x, types in zip(inputs, self._types, strict=True)):
            return self.bypass("type", "an input is of another type than the operator takes", *inputs)
        return assemble(self._outline, flatten(self.op(*inputs)), inputs)


def _types_of(spec: TensorInput | ScalarInput) -> tuple[type, ...]:
    if isinstance(spec, TensorInput):
        return (torch.Tensor,)
    return *_SCHEMA_TYPES.get(spec.schema.removesuffix("?"), (list, tuple)), *[type(None)] * spec.schema.endswith("?")


def _defaults_of(reference: Callable[..., Any]) -> dict[str, Any]:
    try:
        return {name: parameter.default for name, parameter in inspect.signature(reference).parameters.items()}
    except (TypeError, ValueError):  # a built-in function has no signature
        return {}


def _is_transformed() -> bool:
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
