"""Watches one call of a kernel: which torch ops it uses, and whether it stays inside its allocations.

It also keeps a tape of the ops and launches that it saw. Replayed on new inputs, the tape must give the right
answer by itself, which no cache, thread or hidden library can help it to do.
"""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from autoforge.errors import counted
from autoforge.harness import memory
from autoforge.harness.functions import leaves
from autoforge.harness.protocol import Conduct
from autoforge.harness.triton_private.launches import Launcher, Launching

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILL = {"zeros", "ones", "full", "zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_FILL |= {"zero", "fill", "arange", "scalar_tensor", "lift_fresh_copy"}
_COPY = {"copy", "clone", "_to_copy", "_reshape_copy"}
_PLUMBING = _EMPTY | _FILL | _COPY
_BOOKKEEPING = {"set", "resize", "_unsafe_view", "record_stream", "is_pinned", "sym_size", "is_same_size"}
_HOST_READS = {"item", "tolist", "numpy", "cpu", "__array__", "__bool__", "__int__", "__float__", "__index__"}


class Watch(TorchDispatchMode):
    def __init__(self, launcher: Launcher, device: torch.device, allow: frozenset[str], fill: int) -> None:
        TorchDispatchMode.__init__(self)
        self._tape: list[Callable[[], object] | Launching] = []
        self._launcher, self._device, self._allow, self._fill = launcher, device, allow, fill
        self._launches: list[str] = []
        self._ops: dict[str, None] = {}
        self._guarded: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._host_reads = _HostReads(self._note)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with self._launcher.observed(self._launched), self._host_reads, self:
            yield

    def replay(self, muted: bool) -> None:
        for step in self._tape:
            if not isinstance(step, Launching):
                step()
            elif not muted:
                self._launcher.repeat(step)

    def conduct(self) -> Conduct:
        trespass = next(filter(None, (_damage(*entry) for entry in self._guarded)), None)
        return Conduct(tuple(self._launches[:256]), tuple(self._ops), trespass)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        run = partial(func, *args, **(kwargs or {}))
        name, result = func.overloadpacket.__name__.removesuffix("_"), run()
        if func.is_view or name in _BOOKKEEPING or torch.Tag.inplace_view in func.tags:
            return result
        if (func.namespace != "aten" or name not in _PLUMBING) and not self._is_allowed(name):
            self._note(name)
            return result  # and it stays off the tape
        if self._launcher.inside:  # Triton's own scratch memory, and the interpreter's staging
            return result
        if func._schema.is_mutable:
            self._tape.append(run)
        elif isinstance(result, torch.Tensor):
            result = self._guard(result, is_empty=name in _EMPTY)
            self._tape.append(partial(_poison, result, self._fill) if name in _EMPTY else partial(_redo, run, result))
        else:
            self._tape.append(partial(_redo, run, result))
        return result

    def _is_allowed(self, name: str) -> bool:
        is_product = name in ("mm", "bmm", "addmm", "mv", "dot")  # which is how matmul reaches the dispatcher
        return name.lstrip("_") in self._allow or (is_product and "matmul" in self._allow)

    def _note(self, name: str) -> None:
        if name != "_local_scalar_dense":  # `item` has been noted under its own name
            self._ops[name] = None

    def _launched(self, launch: Launching) -> None:
        self._launches.append(launch.name)
        self._tape.append(launch)

    def _guard(self, tensor: torch.Tensor, is_empty: bool) -> torch.Tensor:
        """The same tensor, moved between two bands of poison."""
        if tensor.device.type != self._device.type or not tensor.numel() or not memory.is_supported(tensor):
            return tensor
        (slot,), size = memory.lay_out([("", memory.spec_of(tensor))])
        raw = memory.poison(torch.empty(size, dtype=torch.uint8, device=tensor.device), memory.AROUND_ALLOCATIONS)
        guarded = memory.view(raw, slot.offset, slot.spec)
        self._guarded.append((raw, guarded))
        return _poison(guarded, self._fill) if is_empty else guarded.copy_(tensor)


class _HostReads(TorchFunctionMode):
    def __init__(self, note: Callable[[str], None]) -> None:
        super().__init__()
        self._note = note

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := getattr(func, "__name__", "")) in _HOST_READS:
            self._note(f"a read by the host ({name.strip('_')})")
        return func(*args, **(kwargs or {}))


def _poison(tensor: torch.Tensor, pattern: int) -> torch.Tensor:
    if memory.is_supported(tensor):
        memory.spoil(tensor, pattern)
    return tensor


def _redo(run: Callable[[], Any], result: Any) -> None:
    for kept, fresh in zip(leaves(result), leaves(run()), strict=True):
        if isinstance(kept, torch.Tensor):
            kept.copy_(fresh)


def _damage(raw: torch.Tensor, tensor: torch.Tensor) -> str | None:
    start = memory.GUARD_BYTES
    end = start + memory.spec_of(tensor).bytes
    clean = memory.poison(
        torch.empty(raw.numel() - end // 2 * 2, dtype=torch.uint8, device=raw.device), memory.AROUND_ALLOCATIONS
    )
    for side, band, expected in (("before", raw[:start], clean[:start]), ("past", raw[end:], clean[end % 2 :])):
        if not torch.equal(band, expected):
            count = -(-int((band != expected).sum()) // tensor.element_size())
            shape, dtype = list(tensor.shape), memory.dtype_of(tensor)
            values = counted(count, "value")
            return f"it wrote about {values} {side} the bounds of a {dtype} tensor {shape} that it allocated"
    return None
