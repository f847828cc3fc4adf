"""Workloads that lie along one dim, the sizes between them, and the fewest configs that serve them all."""

import itertools
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from autoforge.task.model import Task, Workload

K = TypeVar("K", bound=Hashable)
SHARED_WITHIN = 1.02  # what a workload of a sweep may lose, so that it shares a config with others
ALIGNED = 16  # Triton compiles anew for an extent that is no multiple of this


@dataclass(frozen=True)
class Gap:
    """Two sizes that differ in one dim."""

    dim: str
    low: Workload
    high: Workload

    def middle(self, task: Task) -> Workload | None:
        """Halfway by logarithms, or None if the domain has no size between."""
        low, high, dim = self.low.size.dims[self.dim], self.high.size.dims[self.dim], task.dims[self.dim]
        extent = math.sqrt(max(low, 1) * high)
        steps = (ALIGNED, 1) if low % ALIGNED == high % ALIGNED == 0 else (1,)
        for found in (dim.around(round(extent / step) * step)[0] for step in steps if dim.values is None):
            size = replace(self.low.size, dims=self.low.size.dims | {self.dim: found})
            if low < found < high and not task.outside(size):
                return Workload(size, self.low.written | {self.dim: found})
        return None


def neighbours(workloads: Sequence[Workload]) -> list[Gap]:
    lines: dict[tuple[str, str], list[Workload]] = defaultdict(list)
    for workload in workloads:
        for dim in workload.size.dims:
            lines[dim, replace(workload.size, dims=workload.size.dims | {dim: 0}).key].append(workload)
    return [
        Gap(dim, low, high)
        for (dim, _), line in lines.items()
        for low, high in itertools.pairwise(sorted(line, key=lambda workload: workload.size.dims[dim]))
    ]


def cover(acceptable: Mapping[str, Sequence[K]]) -> dict[str, K]:
    """One choice for each workload, from its list, which is best first, with few distinct ones over all."""
    chosen: dict[str, K] = {}
    while left := {workload: choices for workload, choices in acceptable.items() if choices and workload not in chosen}:
        ranks: dict[K, list[int]] = defaultdict(list)
        for choices in left.values():
            for rank, choice in enumerate(choices):
                ranks[choice].append(rank)
        widest = max(ranks, key=lambda choice: (len(ranks[choice]), -sum(ranks[choice])))
        chosen |= {workload: widest for workload, choices in left.items() if widest in choices}
    return chosen
