"""A tolerance that needs no tuning: each element may be off by about as much as rounding the inputs moves it."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

DRAWS = 16  # with 8, the estimate is so rough that honest attention is turned away
MAX_SCORE, MAX_RMS_SCORE = 6.0, 1.2
RMS_NEEDS_ELEMENTS = 256
_GAIN = 4.0  # the jitter is this many roundings, and its effect is scaled back
_FP32, _COARSEST_INPUT, _TF32 = 2.0**-24, 2.0**-8, 2.0**-10


@dataclass(frozen=True)
class Band:
    """The true values of a tensor, and the unit in which each one's error is counted."""

    values: torch.Tensor
    unit: torch.Tensor
    all_finite: bool
    max_score: float = MAX_SCORE
    max_rms_score: float = MAX_RMS_SCORE

    def scores(self, actual: torch.Tensor) -> torch.Tensor:
        """NaN fails, unless the true value is NaN too. Infinities must match."""
        actual = actual.to(self.values.dtype)
        scores = (actual - self.values).abs_().div_(self.unit)
        if not self.all_finite:
            same = (actual == self.values) | (actual.isnan() & self.values.isnan())
            scores = torch.where(self.values.isfinite(), scores, torch.where(same, 0.0, math.inf))
        return scores

    def used(self, scores: torch.Tensor) -> float:
        """The share of the tolerance that some scores use. Up to 1 passes."""
        if not scores.numel():
            return 0.0
        worst, rms = torch.stack([scores.max(), root_mean_square(scores)]).nan_to_num(math.inf).tolist()
        return float(
            max(worst / self.max_score, rms / self.max_rms_score if scores.numel() >= RMS_NEEDS_ELEMENTS else 0)
        )

    def admitting(self, reference: torch.Tensor) -> "Band":
        """Raise the limits to twice the reference's own scores, so that one that doesn't upcast can be met."""
        if not reference.numel():
            return self
        scores = self.scores(reference).nan_to_num_(0.0, 0.0, 0.0)
        worst, rms = torch.stack([scores.max(), root_mean_square(scores)]).tolist()
        return Band(self.values, self.unit, self.all_finite, max(MAX_SCORE, 2 * worst), max(MAX_RMS_SCORE, 2 * rms))


def root_mean_square(x: torch.Tensor) -> torch.Tensor:
    norm: torch.Tensor = torch.linalg.vector_norm(x)
    return norm / math.sqrt(max(x.numel(), 1))


def roundoff(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).eps / 2


def sensitivities(
    oracle: Callable[[list[Any]], Sequence[torch.Tensor | None]],
    inputs: Sequence[Any],
    truths: Sequence[torch.Tensor | None],
    tf32: bool,
    is_backward: bool,
    rng: torch.Generator,
) -> list[torch.Tensor | None]:
    """For each element of each floating-point result, how far one rounding of the inputs moves it."""
    totals = [
        torch.zeros_like(y, dtype=torch.float64) if y is not None and y.is_floating_point() else None for y in truths
    ]
    coarsest = max((_input_roundoff(x, tf32) for x in inputs if _is_float(x)), default=_FP32)
    for _ in range(DRAWS):
        jittered = [_jitter(x, tf32, rng) if _is_float(x) else widen(x) for x in inputs]
        with _RoundedRowSums(coarsest, rng) if is_backward else contextlib.nullcontext():
            moved = oracle(jittered)
        for total, y, y_moved in zip(totals, truths, moved, strict=True):
            if total is not None and y is not None and y_moved is not None:
                shift = y_moved.double() - y.double()
                total.addcmul_(shift, shift)
    return [None if total is None else total.nan_to_num_(0.0, 0.0).div_(DRAWS).sqrt_().div_(_GAIN) for total in totals]


def band(truth: torch.Tensor, sigma: torch.Tensor, dtype: torch.dtype) -> Band:
    """The band for a result that is stored as `dtype`."""
    info, truth = torch.finfo(dtype), truth.double()
    magnitude = truth.abs().nan_to_num_(0.0, 0.0)
    underflow = info.smallest_normal * info.eps if info.smallest_normal > 1e-30 else 2.0**-126
    floor = 2.0**-17 * root_mean_square(magnitude) + underflow
    unit = sigma.add_(magnitude, alpha=roundoff(dtype) + 2.0**-17).add_(floor)
    if "float8" not in str(dtype) and magnitude.numel() and magnitude.max() > info.max:
        truth = torch.where(truth.to(dtype).isinf(), truth * math.inf, truth)
    kept = torch.float32 if info.bits <= 16 else torch.float64
    return Band(truth.to(kept), unit.to(kept), bool(truth.isfinite().all()))


def widen(x: Any) -> Any:
    """A copy for the oracle, which may change it."""
    if not isinstance(x, torch.Tensor):
        return x
    return x.to(torch.float64 if x.is_floating_point() else x.dtype, copy=True)


def _is_float(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.is_floating_point()


def _input_roundoff(x: torch.Tensor, tf32: bool) -> float:
    return max(min(roundoff(x.dtype), _COARSEST_INPUT), _TF32 if tf32 and x.dtype == torch.float32 else _FP32)


class _RoundedRowSums(TorchDispatchMode):
    """A softmax's gradient is p (g - sum(p g)), and fused kernels take that sum from a rounded output.

    Where one weight is near 1 the two terms cancel, and no jitter of the inputs parts them. This jitters the sum.
    """

    def __init__(self, u: float, rng: torch.Generator) -> None:
        TorchDispatchMode.__init__(self)
        self._u, self._rng = u, rng

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket is not torch.ops.aten._softmax_backward_data:
            return result
        gradient, weights, dim = args[:3]
        error = torch.linalg.vector_norm(weights, dim=dim, keepdim=True) * root_mean_square(gradient)
        return result + weights * error * torch.empty_like(error).normal_(0, _GAIN * self._u, generator=self._rng)


def _jitter(x: torch.Tensor, tf32: bool, rng: torch.Generator) -> torch.Tensor:
    """x(1 + 4(u g + 2^-24 W)) + 4 2^-24 g' (x != 0). The random walks W stand for the order of an fp32 sum."""
    u = _input_roundoff(x, tf32)

    def noise(shape: Sequence[int], scale: float) -> torch.Tensor:
        return torch.empty(shape, device=x.device, dtype=torch.float32).normal_(0, _GAIN * scale, generator=rng)

    shift = noise(x.shape, u)
    for axis, extent in enumerate(x.shape):
        shift += noise([extent], _FP32).cumsum(0).view(extent, *[1] * (x.dim() - axis - 1))
    x = x.float() if x.element_size() == 1 else x
    shift.mul_(x).addcmul_(noise(x.shape, _FP32), x != 0).nan_to_num_(0.0, 0.0, 0.0)
    return x.to(torch.float64, copy=True).add_(shift)
