"""Whether results agree with the reference's, to within what rounding the inputs once more would do to those.

It needs no float64, so it works at full size. It is coarser than the checks that the kernels passed before export.
"""

from collections.abc import Sequence
from typing import Any

import torch

from autoforge.export.runtime.routing import Router
from autoforge.export.runtime.samples import exercise, scratch_copies

_RMS_MARGIN, _PEAK_MARGIN = 2.0, 6.0
_SUMMING, _TF32, _COARSEST = 2.0**-17, 2.0**-10, 2.0**-8  # the first stands for the order of a long fp32 sum


def disagreement(router: Router, inputs: Sequence[Any], actual: list[torch.Tensor]) -> str | None:
    task = router.task
    expected = exercise(router.reference, task, scratch_copies(task, inputs))
    ours, theirs = ([(list(x.shape), x.dtype) for x in side] for side in (actual, expected))
    if ours != theirs:
        return f"it gives {ours}, and the reference {theirs}"
    if task.compare:
        pair = (side[0] if len(side) == 1 else tuple(side) for side in (actual, expected))
        answer = router.resolve(task.compare)(*pair, *inputs)
        return answer if isinstance(answer, str) else None if answer is None or answer else "the comparison fails"
    moved = exercise(router.reference, task, [_jittered(x, task.tf32) for x in scratch_copies(task, inputs)])
    for number, sides in enumerate(zip(actual, expected, moved, strict=True)):
        if sides[0].numel() and (words := _difference(*sides, task.rel_rms)):
            return f"result {number} {words}"
    return None


def _difference(actual: torch.Tensor, expected: torch.Tensor, moved: torch.Tensor, budget: float | None) -> str | None:
    if not expected.is_floating_point():
        off, excused = int((actual != expected).sum()), int((moved != expected).sum())
        return f"has {off:,} wrong values" if off > _RMS_MARGIN * excused else None
    roundoff = max(torch.finfo(expected.dtype).eps / 2, _SUMMING)
    actual, expected, moved = actual.float(), expected.float(), moved.float()
    finite = expected.isfinite()
    if not bool((actual.isfinite() == finite).all()):
        return "is not finite in the same places as the reference's"
    error, noise, scale = (_norms(x.where(finite, 0)) for x in (actual - expected, moved - expected, expected))
    if budget:  # the reference itself is a rounding away from the truth
        limits = {"RMS": (budget + 2 * roundoff) * scale["RMS"]}
    else:
        margins = {"RMS": _RMS_MARGIN if expected.numel() >= 256 else _PEAK_MARGIN, "peak": _PEAK_MARGIN}
        limits = {norm: margin * (noise[norm] + roundoff * scale[norm]) for norm, margin in margins.items()}
    for norm, limit in limits.items():
        if error[norm] > limit:
            return f"is off by {error[norm]:.3g} ({norm}), and the limit is {limit:.3g}"
    return None


def _norms(x: torch.Tensor) -> dict[str, float]:
    x = x.nan_to_num_(0.0, 0.0, 0.0)
    return {"RMS": float(torch.linalg.vector_norm(x)) / x.numel() ** 0.5, "peak": float(x.abs_().max())}


def _jittered(x: Any, tf32: bool) -> Any:
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    step = max(min(torch.finfo(x.dtype).eps / 2, _COARSEST), _TF32 if tf32 else _SUMMING)
    rng = torch.Generator(x.device).manual_seed(x.numel())
    factors = torch.empty(x.shape, device=x.device).normal_(1, step, generator=rng)
    return factors.mul_(x.detach().float()).to(x.dtype).requires_grad_(x.requires_grad)
