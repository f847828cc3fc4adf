"""The axes of the archive's cells, read from compiled code and launches."""

from collections.abc import Sequence
from typing import NamedTuple

from autoforge.records import Launch

_LOADS = ("plain", "async", "tma")
_MATRIX = ("none", "mma", "wgmma", "tcgen05")


class Behaviour(NamedTuple):
    loads: str
    matrix: str
    schedule: str
    occupancy: str


def behaviour_of(launches: Sequence[Launch]) -> Behaviour:
    """Of several launches, the most advanced instructions count, and the occupancy of the heaviest."""
    if not launches:
        return Behaviour("plain", "none", "unknown", "unknown")
    heaviest = max(launches, key=lambda launch: (_MATRIX.index(launch.matrix), launch.shared, launch.registers))
    return Behaviour(
        loads=max((launch.loads for launch in launches), key=_LOADS.index),
        matrix=heaviest.matrix,
        schedule="several" if len(launches) > 1 else "persistent" if heaviest.persistent else "tiled",
        occupancy="low" if heaviest.occupancy < 0.1875 else "medium" if heaviest.occupancy < 0.5 else "high",
    )
