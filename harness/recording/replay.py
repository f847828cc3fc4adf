"""A recorded launch as a task: the functions that its generated files call."""

import functools
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch

from autoforge.harness import mismatch
from autoforge.harness.recording.snapshot import view
from autoforge.harness.triton_private import pickling
from autoforge.recordings import Recorded, Span

# Other tiles sum in another order, and round what they pass between two products at other places.
ROUNDINGS, LEAST_SHARE, TF32_EPS = 4, 1e-4, 2.0**-10
_CHUNK = 1 << 24


def launch(folder: Path, memory: torch.Tensor) -> None:
    kernel, call = _loaded(folder)
    grid, args, kwargs = pickling.loads(call, functools.partial(view, memory))
    kernel[grid](*args, **kwargs)


def read(folder: Path, moment: str, device: torch.device | str) -> torch.Tensor:
    if not folder.is_dir():
        raise FileNotFoundError("a program's tensors are not kept. Run `autoforge tune -- COMMAND` again")
    return torch.from_numpy(np.fromfile(folder / moment, np.int64)).to(device)


def difference(folder: Path, actual: torch.Tensor, expected: torch.Tensor) -> str | None:
    """How a replay's memory differs from the original's, beyond what rounding explains."""
    recorded, ours, theirs = _recorded(folder), actual.view(torch.uint8), expected.view(torch.uint8)
    edges = [0, *(edge for span in recorded.spans for edge in (span.start, span.stop)), recorded.bytes]
    if not all(torch.equal(ours[a:b], theirs[a:b]) for a, b in zip(edges[::2], edges[1::2], strict=True)):
        return "it writes outside its tensors"
    for span in recorded.spans:
        if torch.equal(ours[span.start : span.stop], theirs[span.start : span.stop]):
            continue
        got, wanted = values(actual, span), values(expected, span)
        wrong = _far(got, wanted, _share(recorded, got.dtype)) if got.is_floating_point() else got != wanted
        if wrong.any():
            return f"in {span.name}, {mismatch.where(wrong, 'differ from the original')}"
    return None


def values(memory: torch.Tensor, span: Span) -> torch.Tensor:
    dtype = getattr(torch, span.dtype or "uint8")
    whole = (span.stop - span.start) // dtype.itemsize * dtype.itemsize
    return memory.view(torch.uint8)[span.start : span.start + whole].view(dtype)


def _share(recorded: Recorded, dtype: torch.dtype) -> float:
    """Of a value and of the typical value, by the narrowest float that the launch works in."""
    dtypes = [getattr(torch, span.dtype) for span in recorded.spans if span.dtype]
    steps = [torch.finfo(each).eps for each in dtypes if each.is_floating_point and each.itemsize > 1]
    step = max([*steps, TF32_EPS * recorded.uses_dot])
    return max(ROUNDINGS * step, LEAST_SHARE, float(torch.finfo(dtype).eps))


def _far(got: torch.Tensor, wanted: torch.Tensor, share: float) -> torch.Tensor:
    """The typical value is a median, so that a mask's huge constants don't widen it."""
    sample = wanted[:: len(wanted) // 100_003 + 1].double().abs()
    sample = sample[sample.isfinite() & (sample > 0)]
    typical = float(sample.median()) if len(sample) else 0.0
    pairs = zip(got.split(_CHUNK), wanted.split(_CHUNK), strict=True)
    return torch.cat([~torch.isclose(a.double(), b.double(), share, share * typical, True) for a, b in pairs])


@functools.cache
def _recorded(folder: Path) -> Recorded:
    return Recorded.read(folder)


@functools.cache
def _loaded(folder: Path) -> tuple[Any, bytes]:
    sys.path += [entry for entry in _recorded(folder).pythonpath if entry not in sys.path]
    pickling.give_scratch_memory()
    kernel = pickling.loads((folder / "kernel").read_bytes(), functools.partial(view, torch.empty(0)))
    return kernel, (folder / "call").read_bytes()
