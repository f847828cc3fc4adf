"""Repeats a launcher's allocations and launches without its Python, or Triton's, which cost more than the launch.

A tape holds for inputs of the forms and scalars that it was recorded with. A launcher that does anything but
allocate, take views and launch gives no tape. This is the package's one use of Triton's private launch path.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from triton.compiler import CompiledKernel

from autoforge.export.runtime.devices import addresses

# A launch takes the grid's three extents, the stream, the binary and its metadata, three arguments for the
# profilers' hooks, and then the kernel's own.
_STREAM, _HOOKS, _OWN = 3, 6, 9
_ALLOCATORS = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_ZEROERS = {"zeros", "zeros_like", "new_zeros"}
_KNOBS = triton.knobs.runtime
_recording = threading.Lock()


class _Allocation(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device
    zeroed: bool


class _Launch(NamedTuple):
    """Its tensors are named by their place among the call's inputs and allocations."""

    launch: Callable[..., None]
    arguments: list[Any]
    pointers: list[tuple[int, int, int]]  # argument, tensor, and offset in bytes
    descriptors: list[tuple[int, int, Any, dict[str, Any]]]  # argument, tensor, class, and other fields


class _Unrepeatable(Exception):
    pass


class Tape:
    def __init__(self, recorder: "_Recorder", results: Sequence[torch.Tensor], device: int) -> None:
        self._device, self._stream_of = device, triton.runtime.driver.active.get_current_stream
        self._allocations = recorder.allocations
        self._launches = [recorder.generalize(*launch, self._stream_of(device)) for launch in recorder.launches]
        self._results = list(map(recorder.place_result, results))

    def __call__(self, inputs: Sequence[Any]) -> list[torch.Tensor]:
        tensors = [*inputs]
        for shape, strides, dtype, device, zeroed in self._allocations:
            tensor = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            tensors.append(tensor.zero_() if zeroed else tensor)
        stream = self._stream_of(self._device)
        for launch, recorded, pointers, descriptors in self._launches:
            arguments = recorded.copy()
            arguments[_STREAM] = stream
            for at, which, offset in pointers:
                arguments[at] = tensors[which].data_ptr() + offset
            for at, which, kind, fields in descriptors:
                arguments[at] = descriptor = object.__new__(kind)
                descriptor.__dict__.update(fields, base=tensors[which])  # only its address is read
            launch(*arguments)
        return [tensors[which].as_strided(*view) if view else tensors[which] for which, view in self._results]


def is_watched() -> bool:
    """Whether a profiler has asked Triton to tell it of each launch, which a tape would not do."""
    enter, leave = _KNOBS.launch_enter_hook, _KNOBS.launch_exit_hook
    return bool(getattr(enter, "calls", enter) or getattr(leave, "calls", leave))


def record(
    run: Callable[[Sequence[Any]], list[torch.Tensor]], inputs: Sequence[Any], device: int
) -> tuple[list[torch.Tensor], Tape | None]:
    """Make one call, and give its results with a tape of it."""
    if not isinstance(CompiledKernel.run, property):  # a Triton that launches in some other way
        return run(inputs), None
    recorder, thread = _Recorder(inputs), threading.get_ident()
    with _recording:
        stock = CompiledKernel.run

        def noting(binary: Any) -> Any:
            launch = stock.__get__(binary)

            def note(*arguments: Any) -> None:
                recorder.launches.append((binary, launch, arguments))
                launch(*arguments)

            return note if threading.get_ident() == thread else launch

        CompiledKernel.run = property(noting)
        try:
            with recorder:
                results = run(inputs)
        finally:
            CompiledKernel.run = stock
    try:
        return results, Tape(recorder, results, device) if recorder.launches and not recorder.computed else None
    except _Unrepeatable:
        return results, None


class _Recorder(TorchDispatchMode):
    """It keeps every allocation alive, so that an address names one tensor."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.allocations: list[_Allocation] = []
        self.launches: list[tuple[Any, Callable[..., None], tuple[Any, ...]]] = []
        self.computed = False
        self._tensors, self._input_count = [*inputs], len(inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler in the middle of a call

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        if name in _ALLOCATORS or name in _ZEROERS:
            self._tensors.append(result)
            form = tuple(result.shape), result.stride(), result.dtype, result.device
            self.allocations.append(_Allocation(*form, zeroed=name in _ZEROERS))
        elif not func.is_view:  # a `reshape` that copies passes here, and its result is then of no known tensor
            self.computed = True
        return result

    def generalize(self, binary: Any, launch: Callable[..., None], given: tuple[Any, ...], stream: int) -> _Launch:
        if len(given) != _OWN + len(binary.src.fn.arg_names) or given[_STREAM] != stream:
            raise _Unrepeatable
        if getattr(binary.metadata, "global_scratch_size", 0):  # it needs the allocator that its launcher sets
            raise _Unrepeatable
        made = _Launch(launch, [*given[:_HOOKS], *[None] * (len(given) - _HOOKS)], [], [])
        for at, argument in enumerate(given[_OWN:], _OWN):
            if isinstance(argument, torch.Tensor):
                made.pointers.append((at, *self._place(argument)))
            elif type(argument).__name__ == "TensorDescriptor":
                which, offset = self._place(argument.base)
                if offset or argument.base.dtype != self._tensors[which].dtype:
                    raise _Unrepeatable
                made.descriptors.append((at, which, type(argument), vars(argument) | {"base": None}))
            elif _holds_memory(argument):
                raise _Unrepeatable
            else:
                made.arguments[at] = argument
        return made

    def place_result(self, result: torch.Tensor) -> tuple[int, tuple[Any, ...] | None]:
        which, offset = self._place(result)
        whole = self._tensors[which]
        if which < self._input_count or result.dtype != whole.dtype:
            raise _Unrepeatable
        view = result.shape, result.stride(), offset // result.element_size()
        return which, None if view == (whole.shape, whole.stride(), 0) else view

    def _place(self, tensor: torch.Tensor) -> tuple[int, int]:
        address = tensor.data_ptr()
        homes = [at for at, x in enumerate(self._tensors) if isinstance(x, torch.Tensor) and address in addresses(x)]
        if len(homes) != 1:  # scratch that outlives the call, an empty tensor, or inputs that overlap this time
            raise _Unrepeatable
        return homes[0], address - self._tensors[homes[0]].data_ptr()


def _holds_memory(argument: Any) -> bool:
    if isinstance(argument, tuple | list):
        return any(map(_holds_memory, argument))
    return hasattr(argument, "data_ptr") or hasattr(argument, "base")
