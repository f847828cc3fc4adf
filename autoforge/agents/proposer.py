"""The agents as a proposer. It hands on the tuner's candidates, and between them keeps the models at work.

A lane is held from a request until its kernel has been appraised, so that the next request knows how it went.
"""

import math
import secrets
from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from autoforge.agents import reading
from autoforge.agents.appraisal import appraise
from autoforge.agents.director import Chooser, Director, Order, Replayer, Situation
from autoforge.agents.evidence import Evidence
from autoforge.agents.model import Model
from autoforge.agents.notebook import MAX_REPAIRS, Exchange, Notebook
from autoforge.agents.prompts import Prompts
from autoforge.agents.switchboard import Note, Switchboard
from autoforge.agents.team import Team
from autoforge.agents.turns import TuningTurns
from autoforge.journal import MOVES, Entry
from autoforge.kernel import Kernel
from autoforge.records import Environment, Record
from autoforge.search.archive import Archive
from autoforge.search.proposer import Candidate, Proposer
from autoforge.task.model import Workload

LANES = 4
SHORT_TUNING = 8  # configs of a new kernel, before it is appraised
PATIENCE = 64  # configs of any kernel, after which the tuner has evidently lost interest in it


@dataclass(frozen=True)
class Setting:
    """Where the agents work."""

    archive: Archive  # new kernels go here, and are judged here
    environment: Environment  # what they are written for
    workloads: Sequence[Workload]
    journal: Sequence[Entry]
    stored: dict[str, Kernel]  # all the task's kernels, in the archive or not
    note: Note
    seconds_left: Callable[[], float]
    tuner: Proposer | None = None
    recorded: Archive | None = None  # times from another machine, to go by where this one takes none
    count: float = math.inf  # of kernels to ask for


class Agents:
    def __init__(self, team: Team, setting: Setting) -> None:
        task, mechanisms = setting.archive.task, team.mechanisms
        self._team, self._setting, self._archive = team, setting, setting.archive
        self._kernels = ChainMap(setting.archive.kernels, setting.stored)
        # A mailbox may be answered long after the run, so it gets all the prompts of a count at once.
        is_batched = setting.count < math.inf and all(model.mailbox for model in team.models)
        self._lanes = max(setting.count, LANES) if is_batched else LANES
        self._times = setting.tuner is not None and setting.environment.timed
        self.notebook = Notebook(setting.journal, MAX_REPAIRS if mechanisms.repair else 0)
        self.exchanges: list[Exchange] = []  # those that this run began or took up
        self._chooser: Chooser = (
            Replayer(self.notebook, team.replay.requests(task.name))
            if team.replay
            else Director(
                self.notebook, Prompts(team.templates, task, setting.environment, mechanisms.memory), mechanisms
            )
        )
        self._switchboard = Switchboard(task.name, team.ledger, setting.note)
        self._turns = TuningTurns(setting.workloads, setting.archive.records())
        self._tuning: dict[int, str] = {}  # the kernel of each candidate in flight
        self._told, self._told_at_admission = 0, dict[str, int]()
        self._tuner_is_idle, self._is_warm = False, not self._times
        self._stalled_at: tuple[object, ...] | None = None
        self._take_up()
        self._batch = self.exchanges[-1].request.batch if self.exchanges else secrets.token_hex(4)

    def ask(self) -> Candidate | None:
        if candidate := self._setting.tuner.ask() if self._setting.tuner else None:
            self._tuning[candidate.id] = candidate.kernel.id
        self._tuner_is_idle = not self._tuning
        self._advance()
        return candidate

    def tell(self, candidate: int, records: Sequence[Record]) -> None:
        assert self._setting.tuner
        self._setting.tuner.tell(candidate, records)
        self._turns.hear(records, is_own=self._tuning.pop(candidate) not in self.unjudged())
        self._told += bool(records)

    def awaiting(self) -> bool:
        """Whether a model may yet bring a kernel."""
        was_resting = self._is_resting()  # a rest may end at any moment
        self._advance()
        return was_resting or self._busy_lanes() > 0 or self._is_resting()

    def finish(self) -> None:
        """After the search: keep what has come since, and leave each mailbox the prompts for the next run."""
        self._read_replies()
        if any(model.mailbox for model in self._team.models):
            self._turns.end()
            self._appraise(self._archive, self._times, lambda key: _has_tried(self._archive, key, self._times))
            self._fill_lanes(lambda model: bool(model.mailbox) and model.is_ready(0), may_tune=False)

    def close(self) -> None:
        self._switchboard.close()

    def unjudged(self) -> dict[str, Exchange]:
        """Models' kernels that wait for their appraisal here."""
        return self._unappraised(self._times)

    def batch(self) -> list[Exchange]:
        """This run's exchanges, with those of the runs whose work it is finishing."""
        own = set(self.exchanges)
        return [each for each in self.notebook.exchanges.values() if each in own or each.request.batch == self._batch]

    def _advance(self) -> None:
        """Read the replies that have come, appraise the kernels that are ready for it, and fill the free lanes."""
        self._read_replies()
        self._appraise(self._archive, self._times, self._is_tuned)
        if self._tuner_is_idle:
            self._turns.end()
        # A prompt is worth little without its parent's profile.
        self._is_warm = self._is_warm or all(map(self._is_tuned, self._archive.kernels.keys() - self.notebook.authors))
        if self._is_warm:
            left = self._setting.seconds_left()
            self._fill_lanes(lambda model: model.is_ready(left), may_tune=self._times and not self._tuner_is_idle)

    def _is_resting(self) -> bool:
        return any(model.is_worth_waiting_for for model in self._team.models)

    def _unappraised(self, timed: bool) -> dict[str, Exchange]:
        return {
            key: author
            for key, author in self.notebook.authors.items()
            if key in self._archive.kernels
            and (author.appraisal is None or (timed and not (author.appraisal.timed or author.fault)))
        }

    def _take_up(self) -> None:
        """What earlier runs left: prompts in mailboxes, replies that were never read, and times never appraised."""
        if self._team.unstored:
            self._setting.note(self._team.unstored)
            self._team.unstored = []
        prompts = []
        for exchange in self.notebook.exchanges.values():
            if exchange.attempt is None and exchange.brief.role != "probe" and not exchange.is_void:
                holders = [m for m in self._team.models if m.mailbox and m.mailbox.holds(exchange.request)]
                exchange.orphaned = not (exchange.reply or holders)
                prompts += [(holders[0], exchange.request)] if holders and not exchange.reply else []
                self.exchanges += [] if exchange.orphaned else [exchange]
        self._switchboard.resume(prompts)
        self._read_replies()
        if recorded := self._setting.recorded:
            self._appraise(recorded, True, lambda key: _has_tried(recorded, key, True))

    def _read_replies(self) -> None:
        for reply in self._switchboard.arrivals():
            self.notebook.add(reply)
        for exchange in self.exchanges:
            if exchange.reply and exchange.attempt is None and not exchange.is_void:
                entries, kernel = reading.read(exchange, self.notebook, self._kernels)
                self._note(entries, [kernel] if kernel else [])
                if kernel:
                    self._archive.kernels[kernel.id] = kernel
                model = next((model for model in self._team.models if model.name == exchange.request.model), None)
                if model and exchange.attempt and (kernel or exchange.attempt.problem):
                    model.learn_yield(exchange.attempt.problem)

    def _appraise(self, archive: Archive, timed: bool, is_due: Callable[[str], bool]) -> None:
        waiting = self._unappraised(timed)
        if due := [key for key in waiting if is_due(key)]:
            evidence = Evidence(archive, self._setting.workloads)
            for key in due:
                self._note(
                    appraise(waiting[key], self.notebook, evidence, archive.kernels.keys() - waiting.keys(), timed)
                )
                del waiting[key]

    def _is_tuned(self, kernel: str) -> bool:
        archive = self._archive
        if archive.admission(kernel) is None:
            return False
        waited = self._told - self._told_at_admission.setdefault(kernel, self._told)
        if not self._times or self._tuner_is_idle or archive.verdict(kernel).status != "passed":
            return True
        return _has_tried(archive, kernel, True, 1 if waited >= PATIENCE else SHORT_TUNING)

    def _fill_lanes(self, is_ready: Callable[[Model], bool], may_tune: bool) -> None:
        while self._busy_lanes() < self._lanes and (models := list(filter(is_ready, self._team.models))):
            unjudged = set(self.unjudged())
            state = len(self.exchanges), self._busy_lanes(), len(self._archive.kernels), models, unjudged, may_tune
            if state == self._stalled_at:
                return
            evidence = Evidence(self._setting.recorded or self._archive, self._setting.workloads)
            turns = self._turns if may_tune and not self._turns.is_under_way else None
            room, is_last_call = self._room(), self._team.ledger.calls_left < 2
            order = self._chooser.next(Situation(evidence, self._kernels, unjudged, models, room, is_last_call, turns))
            if not (order and self._place(order)):
                self._stalled_at = state

    def _place(self, order: Order) -> bool:
        request = replace(order.request, batch=self._batch)
        parents = [self._kernels[key] for key in request.brief.parents]  # a seed may be edited before the reply comes
        if is_placed := self._switchboard.place(order.model, request, parents, order.brevity):
            self.notebook.add(request)
            self.exchanges.append(self.notebook.exchanges[request.id])
        return is_placed

    def _busy_lanes(self) -> int:
        calls = sum(exchange.attempt is None and not exchange.is_void for exchange in self.exchanges)
        return calls + len(self.unjudged()) + self._turns.is_under_way

    def _room(self) -> float:
        firsts = [each for each in self.batch() if not (each.is_void or each.earlier)]
        return self._setting.count - sum(first.brief.role in MOVES or bool(first.kernel) for first in firsts)

    def _note(self, entries: Sequence[Entry], kernels: Sequence[Kernel] = ()) -> None:
        self._setting.note(entries, kernels)
        for entry in entries:
            self.notebook.add(entry)


def _has_tried(archive: Archive, kernel: str, timed: bool, configs: int = 1) -> bool:
    """Whether it has failed, or has passed and, where kernels are timed, had some configs run."""
    if archive.admission(kernel) is None:
        return False
    trials = (trial for each in archive.trials.values() for trial in each.values() if trial.variant.kernel == kernel)
    tried = {trial.variant.key for trial in trials if trial.verdict.status != "skipped"}
    return not timed or archive.verdict(kernel).status != "passed" or len(tried) >= configs
