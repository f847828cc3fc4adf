"""A task's history with most trials left undecoded. Their gists, which come from one index, say which are needed."""

import contextlib
import functools
from collections.abc import Iterable, Iterator
from typing import Any

from autoforge.records import Trial, Verdict, judged
from autoforge.sources import digest
from autoforge.store.codec import decode, decode_result
from autoforge.store.drivers import Snapshot
from autoforge.store.location import Location
from autoforge.store.opening import opened
from autoforge.store.reader import History, Setting, Stored, kernels_of, settings_of, without_collecting

Place = tuple[int, str]
"""A row's stamp and run, by which rows are ordered."""
Gist = tuple[int, str, str, bool, str | None, Any, Any]
"""A trial's stamp, run, slot and trust, and for one that passed, its cell, its time and the top of its interval.
A plain tuple, since building anything else for each would double the cost."""

KERNEL, VARIANT, WORKLOAD = slice(12), slice(24), slice(24, None)  # the parts of a slot


@functools.lru_cache(4096)
def variant_code(key: tuple[str, str]) -> str:
    return key[0] + digest(key[1])


def slot_of(trial: Trial) -> str:
    """The same for trials of one variant at one workload, of which only the last counts."""
    return variant_code(trial.variant.key) + digest(trial.workload)


def cell_of(trial: Trial) -> str:
    """The same only for trials that compete for one cell of the archive, under one timer."""
    heaviest_first = sorted(trial.launches, key=lambda launch: (-launch.shared, -launch.registers))
    launches = [[each.loads, each.matrix, each.persistent, each.occupancy] for each in heaviest_first]
    return digest([trial.workload, trial.timing and trial.timing.timer, launches])


class Outline:
    """Skipped trials are left out."""

    def __init__(self, store: Snapshot | None, task: str) -> None:
        self._store, self._decoded = store, dict[Place, Stored]()
        self.history = History()  # with all that is no trial, the trials that were wrong, and each run's first and last
        self.settings: dict[str, Setting] = {}  # by run
        self.gists: list[Gist] = []
        self.verdicts: dict[Place, Verdict] = {}  # of the trials that did not pass
        self.count = 0  # of all results
        if store:
            self._read(store, task)

    def results(self, places: Iterable[Place]) -> list[Stored]:
        places = list(places)
        if self._store and (lacking := {stamp for stamp, run in places if (stamp, run) not in self._decoded}):
            query = _AT_STAMPS.format(",".join(f"{stamp:d}" for stamp in lacking))
            for stamp, run, kind, text, created in self._store.execute(query):
                if run in self.settings:
                    self._decoded[stamp, run] = Stored(decode_result(kind, text), *self.settings[run], created)
        return [self._decoded[place] for place in places]

    def without_results(self, kernels: Iterable[str]) -> set[str]:
        unmet = set(kernels) - {variant.kernel for each in self.history.results for variant, _ in judged(each.record)}
        return unmet and unmet - {gist[2][KERNEL] for gist in self.gists}

    def _read(self, store: Snapshot, task: str) -> None:
        self.settings, self.gists = settings_of(store, task), store.execute(_PASSED, {"task": task})
        verdict = functools.cache(lambda status, stage, reason: Verdict(status, stage, reason and decode(str, reason)))
        for stamp, run, slot, trusted, *words in store.execute(_NOT_PASSED, {"task": task}):
            self.gists.append((stamp, run, slot, trusted, None, None, None))
            self.verdicts[stamp, run] = verdict(*words)
        self.gists.sort()
        others = store.execute(_NOT_TRIALS, {"task": task})
        self.count = len(self.gists) + len(others)
        wrong = [place for place, v in self.verdicts.items() if v.status == "rejected" and v.stage != "compile"]
        ends = [{gist[1]: gist for gist in gists}.values() for gists in (self.gists, reversed(self.gists))]
        places = sorted({*others, *wrong, *(gist[:2] for end in ends for gist in end)})
        self.history = History(kernels_of(store, task), self.results(places))


@contextlib.contextmanager
def open_outline(path: Location, task: str) -> Iterator[Outline]:
    with opened(path) as store, without_collecting():
        yield Outline(store, task)


_OF_THE_TASK = "FROM runs JOIN results ON run = id WHERE task = :task"
_PASSED = f"""
    SELECT results.stamp, run, slot, trusted, cell, us, high {_OF_THE_TASK} AND kind = 'trial' AND status = 'passed'
"""
_NOT_PASSED = f"""
    SELECT results.stamp, run, slot, trusted, status, stage, reason {_OF_THE_TASK}
    AND kind = 'trial' AND status IN ('rejected', 'unchecked')
"""
_NOT_TRIALS = f"SELECT results.stamp, run {_OF_THE_TASK} AND kind IN ('climb', 'race', 'counters')"
_AT_STAMPS = "SELECT stamp, run, kind, record, created FROM results WHERE stamp IN ({})"
