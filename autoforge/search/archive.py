"""MAP-Elites for one task on one GPU model. It is a fold over records, so the store can always rebuild it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from autoforge.kernel import Kernel
from autoforge.records import Climb, Counters, Interface, Race, Record, Trial, Variant, Verdict, judged
from autoforge.search.behaviour import Behaviour, behaviour_of
from autoforge.task.model import Region, Task, Workload

VariantKey = tuple[str, str]


class Archive:
    def __init__(self, task: Task, kernels: Iterable[Kernel], records: Iterable[Record] = ()) -> None:
        """Records of other kernels than these are passed over."""
        self.task = task
        self.kernels = {kernel.id: kernel for kernel in kernels}
        self.interfaces: dict[str, Interface] = {}
        self.trials: dict[str, dict[VariantKey, Trial]] = defaultdict(dict)  # by workload
        self.races: dict[str, list[Race]] = defaultdict(list)  # by workload
        self.climbs: dict[VariantKey, list[Climb]] = defaultdict(list)
        self.counters: dict[tuple[VariantKey, str], Counters] = {}
        self._defaults: dict[str, Variant] = {}
        self._trials_by_kernel: dict[tuple[str, str], dict[VariantKey, Trial]] = defaultdict(dict)  # and workload
        self._last_climbs: dict[str, dict[VariantKey, Climb]] = defaultdict(dict)  # by kernel
        self._admissions: dict[str, Climb] = {}
        self.faults: dict[VariantKey, Verdict] = {}
        self._faulty: dict[str, list[Variant]] = defaultdict(list)  # by kernel
        self._unsafe: dict[str, dict[str, tuple[Any, Verdict]]] = {}  # by kernel, until it is next needed anew
        self._whole = task.region()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if isinstance(record, Race):
            self.races[record.workload].append(record)
            for variant, verdict in judged(record):
                self._note(variant, verdict)
        elif isinstance(record, Counters):
            self.counters[record.variant.key, record.workload] = record
        elif self._counts(record):
            self._note(record.variant, record.verdict)
            if isinstance(record, Trial):
                self.trials[record.workload][key := record.variant.key] = record
                self._trials_by_kernel[key[0], record.workload][key] = record
            else:
                self._add_climb(record)

    def records(self) -> list[Record]:
        """All that counts here."""
        trials = [trial for workload in sorted(self.trials) for trial in self.trials[workload].values()]
        races = itertools.chain(*self.races.values())
        return [*itertools.chain(*self.climbs.values()), *trials, *races, *self.counters.values()]

    def admission(self, kernel: str) -> Climb | None:
        """The kernel's own climb: at its default config, over the whole domain."""
        return self._admissions.get(kernel)

    def default(self, kernel: str) -> Variant | None:
        return self._defaults.get(kernel)

    def describe(self, kernel: str, interface: Interface) -> None:
        """A climb brings this too, but a tuner that has it sooner can start sooner."""
        self.interfaces[kernel], self._defaults[kernel] = interface, Variant(kernel, interface.default)
        self._unsafe.pop(kernel, None)

    def fault(self, variant: Variant) -> Verdict | None:
        return self.faults.get(variant.key)

    def unsafe_keys(self, kernel: str) -> dict[str, tuple[Any, Verdict]]:
        """The launch keys that made it wrong when they alone were changed, each with the value and the verdict."""
        if kernel not in self._unsafe and (interface := self.interfaces.get(kernel)):
            self._unsafe[kernel] = {
                key: (value, self.faults[variant.key])
                for variant in reversed(self._faulty[kernel])
                for key, value in interface.unlisted(variant.config).items()
                if variant.config == interface.default | {key: value}
            }
        return self._unsafe.get(kernel, {})

    def fatal_fault(self, kernel: str) -> Verdict | None:
        """A kernel that is wrong as it stands is not tuned. One that merely fails to compile is."""
        default, admission = self.default(kernel), self.admission(kernel)
        if admission and admission.interface is None:
            return admission.verdict
        return self.faults.get(default.key) if default else None

    def verdict(self, kernel: str) -> Verdict:
        """Passed, if it is not fatally wrong and some config of it has passed a climb."""
        verdicts = [climb.verdict for climb in self._last_climbs.get(kernel, {}).values()]
        admission = self.admission(kernel)
        otherwise = admission.verdict if admission else verdicts[-1] if verdicts else None
        passed = next((verdict for verdict in verdicts if verdict.status == "passed"), None)
        return self.fatal_fault(kernel) or passed or otherwise or Verdict("unchecked", None, "it has not been judged")

    def climb_for(self, variant: Variant, workload: Workload) -> Climb | None:
        """The variant's latest climb over a region that holds the workload."""
        return next((c for c in reversed(self.climbs.get(variant.key, [])) if workload.size.within(c.region)), None)

    def is_sound(self, variant: Variant) -> bool:
        """Whether nothing known speaks against it."""
        if variant.kernel not in self.kernels or variant.key in self.faults or self.fatal_fault(variant.kernel):
            return False
        unsafe = self.unsafe_keys(variant.kernel)
        return not unsafe or unsafe.keys().isdisjoint(self.interfaces[variant.kernel].unlisted(variant.config))

    def leaders(self, workload: Workload) -> list[Trial]:
        """The trials that passed, fastest first. With no timings, default configs come first."""
        passed = [trial for trial in self.trials[workload.key].values() if trial.verdict.status == "passed"]
        return sorted((trial for trial in passed if self.is_sound(trial.variant)), key=self._rank)

    def leader(self, workload: Workload) -> Trial | None:
        """The first of the leaders, without the cost of judging and sorting the rest."""
        best, bar = None, math.inf
        for trial in self.trials[workload.key].values():
            if (trial.timing.us if trial.timing else math.inf) > bar or trial.verdict.status != "passed":
                continue
            if self.is_sound(trial.variant) and (best is None or self._rank(trial) < self._rank(best)):
                best, bar = trial, self._rank(trial)[0]
        return best

    def trials_of(self, kernel: str, workload: Workload) -> Iterable[Trial]:
        return self._trials_by_kernel.get((kernel, workload.key), {}).values()

    def cells(self, workload: Workload) -> dict[Behaviour, Trial]:
        """Each cell's holder, which a later trial replaces only by a win beyond the noise."""
        cells: dict[Behaviour, Trial] = {}
        for trial in self.trials[workload.key].values():
            if trial.verdict.status == "passed" and self.is_sound(trial.variant):
                holder = cells.setdefault(behaviour := behaviour_of(trial.launches), trial)
                if trial.timing and holder.timing and trial.timing.beats(holder.timing):
                    cells[behaviour] = trial
        return cells

    def _rank(self, trial: Trial) -> tuple[float, bool]:
        return trial.timing.us if trial.timing else math.inf, trial.variant != self.default(trial.variant.kernel)

    def _counts(self, record: Climb | Trial) -> bool:
        """Trust changes what is allowed, so only a pass without trust holds with it too."""
        kernel = self.kernels.get(record.variant.kernel)
        if kernel is None:
            return False
        return record.trusted == kernel.trusted or (kernel.trusted and record.verdict.status == "passed")

    def _note(self, variant: Variant, verdict: Verdict) -> None:
        # Failing to compile at one size says nothing about the others.
        if verdict.status == "rejected" and verdict.stage != "compile":
            self.faults.setdefault(variant.key, verdict)
            self._faulty[variant.kernel].append(variant)
            self._unsafe.pop(variant.kernel, None)

    def _add_climb(self, climb: Climb) -> None:
        kernel, interface = climb.variant.kernel, climb.interface
        self.climbs[climb.variant.key].append(climb)
        self._last_climbs[kernel][climb.variant.key] = climb
        if interface:
            self.describe(kernel, interface)
        if interface is None or (climb.variant.config == interface.default and _covers(climb.region, self._whole)):
            self._admissions[kernel] = climb


def mean_time(times: Sequence[float | None], workloads: Sequence[Workload]) -> float | None:
    """The geometric mean by weight, or None unless every workload has a time."""
    logs = [workload.weight * math.log(us) for us, workload in zip(times, workloads, strict=True) if us]
    return math.exp(sum(logs) / sum(w.weight for w in workloads)) if len(logs) == len(workloads) else None


def _covers(region: Region, other: Region) -> bool:
    return all(name in other and all(value in values for value in other[name]) for name, values in region.items())
