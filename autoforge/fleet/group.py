"""Deals jobs to the stations of one environment, and sees each through to one answer whatever becomes of them."""

import collections
import itertools
import queue
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from autoforge.errors import HarnessError
from autoforge.fleet.station import Station
from autoforge.jobs import Answer, ClimbJob, Job, RaceJob, Ready, TrialJob, width_for
from autoforge.records import (
    JUDGE_LOST,
    KILLED,
    Climb,
    Entrant,
    Interface,
    Race,
    Record,
    Trial,
    Variant,
    Verdict,
    judged,
)

ALONE_AFTER, GIVE_UP_AFTER = 2, 3  # lost stations. The last is lost with no other job to blame
DESERTED_SECONDS = 120.0


@dataclass
class _Flight:
    job: Job
    place: str | None = None
    losses: int = 0
    is_cancelled: bool = False
    is_doubted: bool = False  # its worker was killed from outside, so this try counts for nothing
    was_doubted: bool = False
    is_answered: bool = False


@dataclass
class _Place:
    station: Station
    ready: Ready
    flights: set[int] = field(default_factory=set)
    heard_at: float = field(default_factory=time.monotonic)


class Group:
    def __init__(self, ready: Ready) -> None:
        self._ready, self._lock = ready, threading.RLock()
        self.interfaces: Mapping[str, Interface] = {}  # by kernel, for the record of a climb that is given up
        self._places: dict[str, _Place] = {}
        self._flights: dict[int, _Flight] = {}
        self._waiting = collections.deque[int]()
        self._homes: dict[str, str] = {}  # by workload, where its rivals are compiled
        self._answers: queue.SimpleQueue[Answer | Exception] = queue.SimpleQueue()
        self._numbers = itertools.count()
        self._deserted: tuple[float, str] | None = None

    @property
    def width(self) -> int:
        with self._lock:
            return sum(width_for(place.ready) for place in self._places.values()) or 1

    def ready(self, timeout: float | None = None) -> Ready:
        return self._ready

    def submit(self, job: Job) -> int:
        with self._lock:
            self._flights[number := next(self._numbers)] = _Flight(job)
            self._waiting.append(number)
            self._deal()
        return number

    def cancel(self, job: int) -> None:
        with self._lock:
            if flight := self._flights.get(job):
                flight.is_cancelled = True
                if flight.place:
                    self._places[flight.place].station.cancel(job)
                else:
                    self._waiting.remove(job)
                    self._finish(job)

    def receive(self, timeout: float) -> Answer | None:
        try:
            answer = self._answers.get(timeout=timeout)
        except queue.Empty:
            if (deserted := self._deserted) and time.monotonic() - deserted[0] > DESERTED_SECONDS:
                raise HarnessError(f"no {self._ready.environment.device} is left to work on: {deserted[1]}") from None
            return None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def fail(self, error: Exception) -> None:
        self._answers.put(error)

    def join(self, name: str, station: Station, ready: Ready) -> None:
        with self._lock:
            self._places[name], self._deserted = _Place(station, ready), None
            self._deal()

    def leave(self, name: str, cause: str) -> None:
        with self._lock:
            for number in sorted(self._places.pop(name).flights, reverse=True):
                self._flights[number].losses += 1
                self._try_again(number, cause)
            self._deserted = None if self._places else (time.monotonic(), cause)
            self._deal()

    def silence(self, name: str) -> float:
        """Seconds since a station that has work last said anything."""
        with self._lock:
            place = self._places[name]
            return time.monotonic() - place.heard_at if place.flights else 0.0

    def hear(self, name: str, answer: Answer) -> None:
        with self._lock:
            place, flight = self._places[name], self._flights[answer.job]
            place.heard_at = time.monotonic()
            if answer.record:
                self._pass_on(flight, answer, answer.record)
            elif answer.interface:
                self._answers.put(answer)
            else:
                place.flights.remove(answer.job)
                if flight.is_doubted:
                    self._try_again(answer.job, "")
                else:
                    self._finish(answer.job)
                self._deal()

    def _pass_on(self, flight: _Flight, answer: Answer, record: Record) -> None:
        """A worker that the system killed, as for want of memory, is the kernel's fault only the second time."""
        flight.is_doubted |= not flight.was_doubted and any(KILLED in (v.reason or "") for _, v in judged(record))
        if flight.is_doubted:
            return
        self._answers.put(answer)
        if isinstance(flight.job, TrialJob) and isinstance(record, Trial):
            left = tuple(workload for workload in flight.job.workloads if workload.key != record.workload)
            flight.job, flight.is_answered = replace(flight.job, workloads=left), not left
        else:
            flight.is_answered = True

    def _try_again(self, number: int, cause: str) -> None:
        flight = self._flights[number]
        flight.place, flight.was_doubted, flight.is_doubted = None, flight.was_doubted or flight.is_doubted, False
        if flight.is_answered or flight.is_cancelled:
            self._finish(number)
        elif flight.losses < GIVE_UP_AFTER:
            self._waiting.appendleft(number)
        else:
            verdict = Verdict("unchecked", None, f"{JUDGE_LOST} {GIVE_UP_AFTER} times, at last because {cause}")
            for record in _given_up(flight.job, verdict, self.interfaces):
                self._answers.put(Answer(number, record))
            self._finish(number)

    def _finish(self, number: int) -> None:
        del self._flights[number]
        self._answers.put(Answer(number, None))

    def _deal(self) -> None:
        free = {name: place for name, place in self._places.items() if not any(map(self._is_suspect, place.flights))}
        for number in sorted(self._waiting, key=lambda number: not self._is_suspect(number)):
            if not free:
                return
            flight = self._flights[number]
            name = min(free, key=lambda name: len(free[name].flights) / width_for(free[name].ready))
            if self._is_suspect(number) and free.pop(name).flights:
                continue  # that station gets nothing more until it is empty
            if isinstance(flight.job, RaceJob) and not self._is_suspect(number):
                home = self._homes.get(flight.job.workload.key)
                name = self._homes[flight.job.workload.key] = home if home in free else name
            place, flight.place = self._places[name], name
            place.heard_at = place.heard_at if place.flights else time.monotonic()
            place.flights.add(number)
            self._waiting.remove(number)
            place.station.submit(number, flight.job)

    def _is_suspect(self, number: int) -> bool:
        return self._flights[number].losses >= ALONE_AFTER


def _given_up(job: Job, verdict: Verdict, interfaces: Mapping[str, Interface]) -> list[Record]:
    """Records that judge nothing, and keep the search from asking again."""
    if isinstance(job, TrialJob):
        return [Trial(Variant(job.kernel.id, job.config), verdict, w.key, job.kernel.trusted) for w in job.workloads]
    if isinstance(job, ClimbJob):
        interface = interfaces.get(job.kernel.id) if job.config else None
        return [Climb(Variant(job.kernel.id, job.config), verdict, job.region, job.kernel.trusted, interface)]
    if isinstance(job, RaceJob) and job.entrants:
        entrants = tuple(Entrant(Variant(kernel.id, config), None, verdict) for kernel, config in job.entrants)
        return [Race(job.workload.key, entrants, (), "")]
    return []
