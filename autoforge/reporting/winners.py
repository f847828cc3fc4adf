"""The data of the first charts: each winner beside its peers, and under the card's ceilings."""

import statistics
from typing import Any

from autoforge.reporting.subject import Subject
from autoforge.reporting.words import chart_label, interval, micros, workload_name
from autoforge.results import Result

MAX_NAME = 22  # what fits beside a bar on a phone


def bars(result: Result) -> list[dict[str, Any]]:
    """The winner first, and then the others from the fastest."""

    def bar(name: str, role: str, us: float, bounds: tuple[float, float] | None) -> dict[str, Any]:
        low, high = bounds or (us, us)
        hover = chart_label(f"{name}: {micros(us)}", interval(bounds))
        label = chart_label(name, limit=MAX_NAME) + "*" * (role == "yardstick")
        return {"label": label, "role": role, "us": us, "low": low, "high": high, "text": micros(us), "hover": hover}

    others = [
        bar(name, "yardstick" if name in result.yardsticks else "baseline", us, result.peer_intervals_us.get(name))
        for name, us in result.peers.items()
    ]
    if result.default_us and not result.peers:
        others.append(bar("default config", "baseline", result.default_us, None))
    ours = [bar("winner", "winner", result.us, result.interval_us)] if result.us else []
    return ours + sorted(others, key=lambda each: (each["role"], each["us"]))


def mean_speedup(results: list[Result]) -> float | None:
    """Geometric, over the workloads that have a winner and a baseline."""
    speedups = [result.speedup for result in results if result.speedup]
    return statistics.geometric_mean(speedups) if speedups else None


def rooflines(subject: Subject) -> dict[str, dict[str, Any]]:
    """Workloads whose task counts its `flops` go under a roofline, and the others under the bandwidth alone."""
    points: dict[str, list[dict[str, Any]]] = {}
    roofs: dict[str, dict[str, dict[str, Any]]] = {}
    for workload, result in zip(subject.standings.archive.task.workloads, subject.results, strict=True):
        winner = subject.standings.winner(workload) if result.us else None
        work = winner.race.roofline if winner and winner.race else None
        if work is None or not work.bytes:
            continue
        kind, dtype = ("roofline", workload.size.dtype) if work.flops else ("bandwidth", "")
        roof = {"label": chart_label(dtype), "gb_per_s": work.gb_per_s, "tflops": work.tflops}
        roofs.setdefault(kind, {})[dtype] = roof
        for role, name, us in (("baseline", result.baseline, result.baseline_us), ("winner", "winner", result.us)):
            if us:
                x, y = (
                    (work.flops / work.bytes, work.flops / us / 1e6)
                    if work.flops
                    else (work.bytes, work.bytes / us / 1e3)
                )
                hover = chart_label(workload_name(result), f"{name}: {y:,.1f} {'TFLOPS' if work.flops else 'GB/s'}")
                points.setdefault(kind, []).append({"role": role, "x": x, "y": y, "hover": hover})
    return {kind: {"points": each, "roofs": list(roofs[kind].values())} for kind, each in points.items()}
