"""MAP-Elites for one task on one GPU model. It is a fold over records, so the store can always rebuild it."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable

from autoforge.kernel import Kernel
from autoforge.records import Climb, Counters, Interface, Race, Record, Trial, Variant, Verdict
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
        self._admissions: dict[str, Climb] = {}
        self._faults: dict[VariantKey, Verdict] = {}
        self._whole = task.region()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        if isinstance(record, Race):
            self.races[record.workload].append(record)
            for entrant in record.entrants:
                self._note(entrant.variant, entrant.verdict)
        elif isinstance(record, Counters):
            self.counters[record.variant.key, record.workload] = record
        elif self._counts(record):
            self._note(record.variant, record.verdict)
            if isinstance(record, Trial):
                self.trials[record.workload][record.variant.key] = record
            else:
                self._add_climb(record)

    def records(self) -> list[Record]:
        """All that counts here."""
        trials = [trial for each in self.trials.values() for trial in each.values()]
        races = itertools.chain(*self.races.values())
        return [*itertools.chain(*self.climbs.values()), *trials, *races, *self.counters.values()]

    def admission(self, kernel: str) -> Climb | None:
        """The kernel's own climb: at its default config, over the whole domain."""
        return self._admissions.get(kernel)

    def default(self, kernel: str) -> Variant | None:
        return self._defaults.get(kernel)

    def fatal_fault(self, kernel: str) -> Verdict | None:
        """A kernel that is wrong as it stands is not tuned. One that merely fails to compile is."""
        default, admission = self.default(kernel), self.admission(kernel)
        if admission and admission.interface is None:
            return admission.verdict
        return self._faults.get(default.key) if default else None

    def verdict(self, kernel: str) -> Verdict:
        """Passed, if it is not fatally wrong and some config of it has passed a climb."""
        verdicts = [each[-1].verdict for key, each in self.climbs.items() if key[0] == kernel and each]
        admission = self.admission(kernel)
        otherwise = admission.verdict if admission else verdicts[-1] if verdicts else None
        passed = next((verdict for verdict in verdicts if verdict.status == "passed"), None)
        return self.fatal_fault(kernel) or passed or otherwise or Verdict("unchecked", None, "it has not been judged")

    def climb_for(self, variant: Variant, workload: Workload) -> Climb | None:
        """The variant's latest climb over a region that holds the workload."""
        return next((c for c in reversed(self.climbs.get(variant.key, [])) if workload.size.within(c.region)), None)

    def is_sound(self, variant: Variant) -> bool:
        """Whether nothing known speaks against it."""
        return (
            variant.kernel in self.kernels and variant.key not in self._faults and not self.fatal_fault(variant.kernel)
        )

    def leaders(self, workload: Workload) -> list[Trial]:
        """The trials that passed, fastest first. With no timings, default configs come first."""
        passed = [trial for trial in self.trials[workload.key].values() if trial.verdict.status == "passed"]
        sound = [trial for trial in passed if self.is_sound(trial.variant)]
        return sorted(
            sound, key=lambda t: (t.timing.us if t.timing else math.inf, t.variant != self.default(t.variant.kernel))
        )

    def cells(self, workload: Workload) -> dict[Behaviour, Trial]:
        """Each cell's holder, which a later trial replaces only by a win beyond the noise."""
        cells: dict[Behaviour, Trial] = {}
        for trial in self.trials[workload.key].values():
            if trial.verdict.status == "passed" and self.is_sound(trial.variant):
                holder = cells.setdefault(behaviour := behaviour_of(trial.launches), trial)
                if trial.timing and holder.timing and trial.timing.beats(holder.timing):
                    cells[behaviour] = trial
        return cells

    def _counts(self, record: Climb | Trial) -> bool:
        """Trust changes what is allowed, so only a pass without trust holds with it too."""
        kernel = self.kernels.get(record.variant.kernel)
        if kernel is None:
            return False
        return record.trusted == kernel.trusted or (kernel.trusted and record.verdict.status == "passed")

    def _note(self, variant: Variant, verdict: Verdict) -> None:
        # Failing to compile at one size says nothing about the others.
        if verdict.status == "rejected" and verdict.stage != "compile":
            self._faults.setdefault(variant.key, verdict)

    def _add_climb(self, climb: Climb) -> None:
        kernel, interface = climb.variant.kernel, climb.interface
        self.climbs[climb.variant.key].append(climb)
        if interface:
            self.interfaces[kernel], self._defaults[kernel] = interface, Variant(kernel, interface.default)
        if interface is None or (climb.variant.config == interface.default and _covers(climb.region, self._whole)):
            self._admissions[kernel] = climb


def _covers(region: Region, other: Region) -> bool:
    return all(name in other and all(value in values for value in other[name]) for name, values in region.items())
