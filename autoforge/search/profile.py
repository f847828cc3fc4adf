"""What bounds a kernel, from its times, its compiled code and the card's measured ceilings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from autoforge.records import Launch, Roofline, Timing

NEAR_CEILING = 0.6
LAUNCH_US = 2.5  # about the least that a launch takes in a graph

Bound = Literal["launch", "memory", "compute", "latency"]


@dataclass(frozen=True)
class LaunchShares:
    us: float | None
    bandwidth_share: float | None
    compute_share: float | None


@dataclass(frozen=True)
class Profile:
    bound: Bound
    summary: str
    headroom: float  # the time over the least that the ceilings allow
    bandwidth_share: float
    compute_share: float | None
    peak_gb_per_s: float
    peak_tflops: float


def profile_of(timing: Timing, launches: Sequence[Launch], roofline: Roofline) -> Profile:
    memory_us, compute_us = _floors(roofline.bytes, roofline.flops, roofline)
    us, launching_us = max(timing.us, 1e-3), LAUNCH_US * max(len(launches), 1)
    gaps_us = us - sum(timing.launch_us) if timing.launch_us else 0.0
    nearest = max(memory_us, compute_us) / us
    ceiling: Bound = "memory" if memory_us >= compute_us else "compute"
    bound: Bound
    if nearest >= NEAR_CEILING:
        bound, why = (
            ceiling,
            f"it reaches {nearest:.0%} of this card's {'bandwidth' if ceiling == 'memory' else 'rate'}",
        )
    elif launching_us + gaps_us > us / 2:
        bound, why = "launch", f"most of its {us:.1f} us go on starting launches"
    else:
        bound, why = "latency", f"it reaches only {nearest:.0%} of the {ceiling} ceiling{_suspects(timing, launches)}"
    headroom = max(us / max(memory_us, compute_us, LAUNCH_US), 1.0)
    left = f"At most {headroom:.2f}x is left to gain." if headroom >= 1.02 else "Nothing is left to gain."
    compute_share = round(compute_us / us, 3) if roofline.flops else None
    summary = f"Bound by {bound}: {why}. {left}"
    return Profile(
        bound, summary, round(headroom, 2), round(memory_us / us, 3), compute_share, roofline.gb_per_s, roofline.tflops
    )


def launch_shares(timing: Timing, launches: Sequence[Launch], roofline: Roofline) -> list[LaunchShares]:
    """A launch is taken to move the tensors that it is given once, and the arithmetic to be spread evenly
    over the launches that use matrix instructions, or over all where none does."""
    if len(timing.launch_us) != len(launches) or not all(timing.launch_us):
        return [LaunchShares(None, None, None)] * len(launches)
    computing = [launch.matrix != "none" for launch in launches]
    computing = computing if any(computing) else [True] * len(launches)
    computing_us = sum(us for us, does in zip(timing.launch_us, computing, strict=True) if does)
    shares = []
    for launch, us, does in zip(launches, timing.launch_us, computing, strict=True):
        memory_us, compute_us = _floors(min(launch.bytes, roofline.bytes), roofline.flops, roofline)
        compute_share = round(compute_us / computing_us * does, 3) if roofline.flops else None
        shares.append(LaunchShares(us, round(memory_us / us, 3), compute_share))
    return shares


def _floors(moved: float, flops: float | None, roofline: Roofline) -> tuple[float, float]:
    return moved / roofline.gb_per_s / 1e3, (flops or 0) / roofline.tflops / 1e6


def _suspects(timing: Timing, launches: Sequence[Launch]) -> str:
    if not launches:
        return ""
    longest = max(zip(launches, timing.launch_us, strict=False), key=lambda pair: pair[1], default=(launches[0], 0))[0]
    signs = [
        *([f"spills {longest.spills} registers"] if longest.spills else []),
        *([f"has programs for only {longest.waves:.0%} of a wave"] if longest.waves < 0.75 else []),
        *([f"runs at {longest.occupancy:.0%} occupancy"] if longest.occupancy < 0.25 else []),
    ]
    return f", and {longest.name} {' and '.join(signs)}" if signs else ""
