"""When a task's results and model replies arrived."""

from dataclasses import dataclass

from autoforge.journal import Reply
from autoforge.records import Environment
from autoforge.store.codec import decode
from autoforge.store.location import Location
from autoforge.store.opening import opened


@dataclass(frozen=True)
class Run:
    definition: str
    environment: Environment
    began: float  # at its first entry, in seconds since the epoch
    ended: float
    replies: list[tuple[float, Reply]]


def read_runs(path: Location, task: str) -> list[Run]:
    """Oldest first."""
    with opened(path) as store:
        if store is None:
            return []
        runs = {
            key: Run(definition, decode(Environment, environment), began, max(filter(None, [began, *ends])), [])
            for key, definition, environment, began, *ends in store.execute(_RUNS, {"task": task})
        }
        for key, created, text in store.execute(_REPLIES, {"task": task}):
            runs[key].replies.append((created, decode(Reply, text)))
    return list(runs.values())


_RUNS = """
    SELECT id, definition, environments.record, started,
        (SELECT max(created) FROM results WHERE run = id), (SELECT max(created) FROM journal WHERE run = id)
    FROM runs JOIN environments ON key = environment WHERE task = :task ORDER BY runs.stamp
"""
_REPLIES = """
    SELECT run, created, record FROM runs JOIN journal ON run = id WHERE task = :task AND kind = 'reply'
    ORDER BY number
"""
