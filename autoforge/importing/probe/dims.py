"""Finds which dims of a function's inputs go together, and what sizes each may have, by trying them.

Equal extents in the example prove nothing: a 4096 x 4096 input has two dims. Axes are one dim if the function
fails when only some of them change.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from autoforge.importing.probe.trials import Trials
from autoforge.importing.request import Shape

Axis = tuple[str, int]  # an input, and a place in its shape

MAX_SUBSETS = 600  # tried in search of one dim
MAX_STEP = 256
JOINT_DRAWS = 24


@dataclass(eq=False)
class FoundDim:
    axes: dict[Axis, int]  # each is this many times the dim
    extent: int  # in the example
    small: int  # a cheap extent that works
    least: int = 1
    step: int = 1


@dataclass(frozen=True)
class Relation:
    """One dim is at most another, or divides it."""

    under: FoundDim
    over: FoundDim
    divides: bool

    def holds(self, point: dict[FoundDim, int]) -> bool:
        under, over = (point.get(dim, dim.small) for dim in (self.under, self.over))
        return over % under == 0 if self.divides else under <= over


@dataclass
class Domain:
    dims: list[FoundDim]
    relations: list[Relation] = field(default_factory=list)


def find_domain(trials: Trials, is_fixed: Callable[[Axis], bool] = lambda axis: False) -> Domain:
    """An axis that is in no dim keeps the example's extent. So does any of extent 1, which may be broadcast."""
    places = [(name, index) for name, shape in trials.example.items() for index in range(len(shape))]
    free = [(name, index) for name, index in places if trials.example[name][index] > 1 and not is_fixed((name, index))]
    while True:
        search = _Search(trials, free)
        if (rigid := search.run()) is None:
            search.domain.dims.sort(key=lambda dim: min(map(places.index, dim.axes)))
            return search.domain
        # The other dims were studied beside a small extent of this one, so that is all done again.
        free = [axis for axis in free if axis not in rigid.axes]


def shapes_at(trials: Trials, extents: dict[FoundDim, int]) -> dict[str, Shape]:
    changed = {axis: times * extent for dim, extent in extents.items() for axis, times in dim.axes.items()}
    return {
        name: tuple(changed.get((name, index), extent) for index, extent in enumerate(shape))
        for name, shape in trials.example.items()
    }


class _Search:
    def __init__(self, trials: Trials, axes: list[Axis]) -> None:
        by_extent: dict[int, list[Axis]] = {}
        for name, index in axes:
            by_extent.setdefault(trials.example[name][index], []).append((name, index))
        self._trials = trials
        self.domain = Domain([FoundDim(dict.fromkeys(equal, 1), n, n) for n, equal in by_extent.items()])

    def run(self) -> FoundDim | None:
        """Complete the domain, or stop at a dim that has to keep the example's extent."""
        self.shrink()
        self.set_aside_rigid()
        self.split()
        self.shrink()
        for dim in self.domain.dims:
            if not self.bound(dim):
                return dim
        while culprits := self.failing_together():
            if not self.narrow(culprits):
                return min(culprits, key=lambda dim: dim.extent)
        return None

    def shrink(self) -> None:
        """Make the later trials cheap enough for real tensors."""
        for dim in sorted(self.domain.dims, key=lambda dim: -dim.small):
            dim.small = next((n for n in _cheaper_extents(dim) if self._runs({dim: n})), dim.small)

    def set_aside_rigid(self) -> None:
        """Let a set of equal axes shrink without the one or two that can't, so that it is split on real tensors."""
        for dim in [dim for dim in self.domain.dims if dim.small == dim.extent]:
            choices = (
                each for count in (1, 2) if count < len(dim.axes) for each in itertools.combinations(dim.axes, count)
            )
            for rigid in choices:
                rest = FoundDim({axis: 1 for axis in dim.axes if axis not in rigid}, dim.extent, dim.extent)
                if small := next((n for n in _cheaper_extents(dim)[:3] if self._runs({rest: n})), None):
                    dim.axes, rest.small = dict.fromkeys(rigid, 1), small
                    self.domain.dims.append(rest)
                    break

    def split(self) -> None:
        """Break each set of equal axes into the fewest that can double together."""
        found, stuck = list[FoundDim](), list[FoundDim]()
        for equal in self.domain.dims:
            singles = [FoundDim({axis: 1}, equal.extent, equal.small) for axis in equal.axes]
            groups, rest = self._doubling_sets(singles)
            found += map(_joined, groups)
            stuck += rest
        # What is left may be a multiple of another extent, as with x of [M, 2 * H] and a weight of [H].
        groups, _ = self._doubling_sets(stuck)
        found += [dim for dim in map(_joined, groups) if all(dim.axes.values())]
        self.domain.dims = found
        if not self._runs({}):
            for dim in found:
                dim.small = dim.extent

    def bound(self, dim: FoundDim) -> bool:
        """Find its step and its least extent. False if it has no other extent than the example's."""
        steps = (n for n in range(1, min(dim.extent // 2, MAX_STEP) + 1) if dim.extent % n == 0)
        step = next((n for n in steps if self._takes_multiples(dim, n)), None)
        if step is None:
            return False
        fails, works = 0, -(-dim.small // step)
        while works - fails > 1:
            middle = (works + fails) // 2 if fails else 1
            fails, works = (fails, middle) if self._runs({dim: middle * step}) else (middle, works)
        dim.step, dim.least, dim.small = step, works * step, -(-dim.small // step) * step
        return dim.least < dim.extent

    def failing_together(self) -> dict[FoundDim, int]:
        """The fewest dims whose extents are each allowed, and fail together."""
        for point in self._points():
            if not self._runs(point):
                for dim in list(point):
                    fewer = {other: n for other, n in point.items() if other is not dim}
                    if fewer and self._is_inside(fewer) and not self._runs(fewer):
                        point = fewer
                return point
        return {}

    def narrow(self, culprits: dict[FoundDim, int]) -> bool:
        """Rule a failing point out by a relation or by a higher bound. False if neither does."""
        for under, over in itertools.permutations(self.domain.dims, 2):
            if {*culprits} <= {under, over} and (relation := self._relation(under, over, culprits)):
                self.domain.relations.append(relation)
                return True
        low = [dim for dim, extent in culprits.items() if extent < dim.small and extent + dim.step < dim.extent]
        if low:
            low[-1].least = culprits[low[-1]] + low[-1].step
        return bool(low)

    def _relation(self, under: FoundDim, over: FoundDim, failing: dict[FoundDim, int]) -> Relation | None:
        """One that the example keeps to, and that explains a failure."""
        unit = math.lcm(under.small, over.small)
        extent = failing.get(under, under.small)

        def runs(lower: int, upper: int) -> bool:
            return self._runs_with_room(under, {under: lower, over: upper})

        if not runs(2 * unit, 4 * unit):
            return None
        relation = Relation(under, over, divides=not runs(2 * unit, 3 * unit))
        example = {dim: dim.extent for dim in (under, over)}
        is_plausible = relation.holds(example) and relation.holds({}) and not relation.holds(failing)
        return relation if is_plausible and runs(extent, extent) else None

    def _runs(self, changes: dict[FoundDim, int]) -> bool:
        return self._trials.runs(shapes_at(self._trials, {dim: dim.small for dim in self.domain.dims} | changes))

    def _takes_multiples(self, dim: FoundDim, step: int) -> bool:
        first = -(-dim.small // step)
        return all(self._runs_with_room(dim, {dim: (first + more) * step}) for more in (0, 1, 3))

    def _runs_with_room(self, dim: FoundDim, changes: dict[FoundDim, int]) -> bool:
        """A dim may need room in the longer ones, as a sequence does in a table of positions."""
        room = {other: max(other.small, changes[dim]) for other in self.domain.dims if other.extent > dim.extent}
        return self._runs(changes) or self._runs(room | changes)

    def _doubling_sets(self, singles: Sequence[FoundDim]) -> tuple[list[tuple[FoundDim, ...]], list[FoundDim]]:
        groups, rest, count = [], list(singles), 1
        while count <= len(rest):
            subsets = itertools.islice(itertools.combinations(rest, count), MAX_SUBSETS)
            if group := next((each for each in subsets if self._runs({dim: 2 * dim.small for dim in each})), None):
                groups.append(group)
                rest = [dim for dim in rest if dim not in group]
            else:
                count += 1
        return groups, rest

    def _points(self) -> Iterator[dict[FoundDim, int]]:
        draw, dims = random.Random(0), self.domain.dims

        def extent(dim: FoundDim) -> int:
            return min(
                dim.extent, draw.choice([dim.least, dim.least, dim.small]) + dim.step * draw.choice([0, 1, 2, 3])
            )

        points = [{dim: dim.least for dim in dims}, *({dim: extent(dim) for dim in dims} for _ in range(JOINT_DRAWS))]
        points += [{dim: dim.extent} for dim in dims]
        return filter(self._is_inside, points)

    def _is_inside(self, point: dict[FoundDim, int]) -> bool:
        return all(relation.holds(point) for relation in self.domain.relations)


def _cheaper_extents(dim: FoundDim) -> list[int]:
    halves = (dim.extent >> shift for shift in range(63) if dim.extent % (1 << shift) == 0)
    return sorted(n for n in {*halves, *(1 << power for power in range(24))} if 4 <= n < dim.small)


def _joined(group: Iterable[FoundDim]) -> FoundDim:
    """One dim for several axes. An axis that is no multiple of the smallest gets a factor of 0."""
    members = sorted(group, key=lambda dim: dim.extent)
    unit = members[0]
    axes = {axis: 0 if m.extent % unit.extent else m.extent // unit.extent for m in members for axis in m.axes}
    is_in_step = all(member.small * unit.extent == member.extent * unit.small for member in members)
    return FoundDim(axes, unit.extent, unit.small if is_in_step else unit.extent)
