"""Which verified variant serves which size."""

from dataclasses import dataclass

from autoforge.records import Climb, Timing
from autoforge.search.standings import Standings
from autoforge.task.model import Size


@dataclass(frozen=True)
class Point:
    """A size with its winner. Any other size goes to the nearest point that serves it, by the logarithms of its
    dims, so a boundary lies halfway between two points with different winners."""

    size: Size
    climb: Climb  # its variant won here, and was verified over its region
    timing: Timing | None


def points(standings: Standings) -> list[Point]:
    archive, found = standings.archive, []
    for workload in archive.task.workloads:
        if (winner := standings.winner(workload)) and (climb := archive.climb_for(winner.variant, workload)):
            found.append(Point(workload.size, climb, winner.timing))
    return found
