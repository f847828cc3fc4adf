"""The state of the agents' work on one task. It is a fold over the journal, so the store can always rebuild it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from autoforge.journal import UNANSWERED, Appraisal, Attempt, Brief, Entry, Guidance, Idea, Lesson, Reply, Request

MAX_REPAIRS = 2
TRIES_PER_IDEA = 2  # each with its repairs
REAL_GAIN = 1.02

Fate = Literal["open", "in progress", "worked", "no gain", "untimed", "too hard", "dropped"]


@dataclass(eq=False)
class Exchange:
    request: Request
    repairs_left: int
    reply: Reply | None = None
    attempt: Attempt | None = None
    appraisal: Appraisal | None = None
    earlier: "Exchange | None" = None  # the one that it repairs
    later: list["Exchange"] = field(default_factory=list)  # its repairs, of which at most one is not void
    orphaned: bool = False  # an earlier run asked, and nothing will answer now

    @property
    def brief(self) -> Brief:
        return self.request.brief

    @property
    def kernel(self) -> str | None:
        return self.attempt.kernel if self.attempt else None

    @property
    def is_void(self) -> bool:
        """Whether no model answered, which says nothing about what was asked."""
        return self.reply.ending in UNANSWERED if self.reply else self.orphaned

    @property
    def chain(self) -> list["Exchange"]:
        """From the first attempt, through its repairs, to this one."""
        return [*self.earlier.chain, self] if self.earlier else [self]

    @property
    def last(self) -> "Exchange":
        """The latest repair of this one, or itself."""
        return next((repair.last for repair in self.later if not repair.is_void), self)

    @property
    def fault(self) -> str | None:
        """What a repair would have to mend."""
        if self.appraisal:
            return self.appraisal.reason if self.appraisal.status == "rejected" else None
        return self.attempt.problem if self.attempt and self.attempt.repairable else None

    @property
    def needs_repair(self) -> bool:
        return self.repairs_left > 0 and self.fault is not None and self.last is self

    @property
    def reward(self) -> float | None:
        """None until it is known."""
        if self.appraisal:
            return self.appraisal.reward
        return 0.0 if self.attempt and not self.kernel else None


class Notebook:
    def __init__(self, entries: Iterable[Entry] = (), max_repairs: int = MAX_REPAIRS) -> None:
        self._max_repairs = max_repairs
        self.exchanges: dict[str, Exchange] = {}
        self.ideas: dict[str, Idea] = {}
        self.guidance: dict[str, Guidance] = {}
        self.lessons: dict[str, Lesson] = {}
        self.lesson_rewards: dict[str, dict[str, float]] = defaultdict(dict)  # by lesson and request, from any task
        self.authors: dict[str, Exchange] = {}  # by kernel
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        match entry:
            case Request():
                exchange = Exchange(entry, 0 if entry.brief.role == "submit" else self._max_repairs)
                self.exchanges[entry.id] = exchange
                if earlier := self.exchanges.get(entry.brief.repairs or ""):
                    exchange.earlier, exchange.repairs_left = earlier, earlier.repairs_left - 1
                    earlier.later.append(exchange)
            case Reply():
                self.exchanges[entry.request].reply = entry
            case Attempt():
                self.exchanges[entry.request].attempt = entry
                if entry.kernel:
                    self.authors[entry.kernel] = self.exchanges[entry.request]
            case Appraisal():
                for lesson in entry.lessons:
                    self.lesson_rewards[lesson][entry.request] = entry.reward
                if entry.request in self.exchanges:
                    self.exchanges[entry.request].appraisal = entry
            case Idea():
                self.ideas[entry.id] = entry
            case Lesson():
                self.lessons[entry.id] = entry
            case Guidance():
                self.guidance[entry.id] = entry

    def asked(self, *roles: str) -> list[Exchange]:
        """Those in some roles that were answered, or may yet be."""
        return [each for each in self.exchanges.values() if each.brief.role in roles and not each.is_void]

    def tries(self, idea: Idea) -> list[Exchange]:
        """Where each try at an idea stands, after its repairs."""
        firsts = (each for each in self.exchanges.values() if each.brief.idea == idea.id and not each.earlier)
        return [first.last for first in firsts if not first.is_void]

    def speedup(self, idea: Idea) -> float | None:
        return max((t.appraisal.speedup for t in self.tries(idea) if t.appraisal and t.appraisal.speedup), default=None)

    def fate(self, idea: Idea) -> Fate:
        """An idea is judged by a kernel that works, so a buggy try leaves it open."""
        tries = self.tries(idea)
        if speedup := self.speedup(idea):
            return "worked" if speedup >= REAL_GAIN else "no gain"
        if any(each.appraisal and each.appraisal.status != "rejected" for each in tries):
            return "untimed"
        if any(each.reward is None or each.needs_repair for each in tries):
            return "in progress"
        if len(tries) >= TRIES_PER_IDEA:
            return "too hard"
        return "open" if idea.expected_speedup > 1 else "dropped"
