"""Builds an archive that answers `show` as the whole one would, from the few trials that bear on the answers.

A trial can hold a cell or lead only if it set a record in its cell when it came. The others are only counted.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator

from autoforge.api.history import counting, counts_on
from autoforge.api.summaries import Cause, cause_of, failures_of
from autoforge.kernel import Kernel
from autoforge.records import Environment, Trial, Variant, judged
from autoforge.results import Failure
from autoforge.search.archive import Archive
from autoforge.search.defaults import own_variant
from autoforge.store.gists import KERNEL, VARIANT, WORKLOAD, Gist, Outline, variant_code
from autoforge.task.model import Task


class Skim:
    def __init__(self, outline: Outline, task: Task, kernels: list[Kernel], environment: Environment | None) -> None:
        self._outline = outline
        self.archive = archive = Archive(
            task, kernels, counting(outline.history, task, environment) if environment else []
        )
        # By slot, as the archive keeps them.
        self._latest = {gist[2]: gist for gist in self._counting(environment)} if environment else {}
        self._variants = {slot[VARIANT] for slot in self._latest}
        self._fatal = {kernel for kernel in archive.kernels if archive.fatal_fault(kernel)}
        self._named = {variant_code(v.key) for record in archive.records() for v, _ in judged(record)}
        self._named |= {variant_code(variant.key) for variant in self._defaults()}
        self._unsound = {variant_code(v.key) for r in archive.records() for v, _ in judged(r) if archive.fault(v)}
        self._rejected: dict[Cause, set[str]] = defaultdict(set)
        self._examples = self._group_failures()
        self._load()
        while self._needs_more():
            self._load()

    def configs_tried(self) -> Counter[str]:
        return Counter(variant[KERNEL] for variant in self._variants)

    def count(self) -> int:
        """Of all the records that count here."""
        return len(self._latest) + sum(not isinstance(record, Trial) for record in self.archive.records())

    def failures(self) -> list[Failure]:
        records, others = self.archive.records(), {cause: set(each) for cause, each in self._rejected.items()}
        for record in records:
            for variant, verdict in judged(record) if record.kind != "counters" else ():
                if verdict.status == "rejected":
                    others.get(cause_of(verdict), set()).discard(variant_code(variant.key))
        return failures_of(records, {cause: len(variants) for cause, variants in others.items()})

    def _counting(self, environment: Environment) -> Iterator[Gist]:
        outline, archive = self._outline, self.archive
        counts = counts_on(outline.history, archive.task, environment)
        passes_count = {run for run, setting in outline.settings.items() if counts(setting, [], True)}
        trust = {key: kernel.trusted for key, kernel in archive.kernels.items()}
        for gist in outline.gists:
            if (is_trusted := trust.get(gist[2][KERNEL])) is None:
                continue
            if gist[4]:
                if gist[1] in passes_count and (is_trusted or not gist[3]):
                    yield gist
            elif is_trusted == gist[3] and counts(outline.settings[gist[1]], [outline.verdicts[gist[:2]]], True):
                yield gist

    def _defaults(self) -> Iterator[Variant]:
        for kernel, interface in self.archive.interfaces.items():
            yield from (Variant(kernel, interface.default | listed) for listed in ({}, *interface.listed))

    def _group_failures(self) -> set[str]:
        """Gives the slot of the first of each cause at each workload."""
        firsts: dict[object, str] = {}
        cause_for = functools.cache(cause_of)
        for slot, gist in self._latest.items():
            if gist[4] is None:
                cause = cause_for(verdict := self._outline.verdicts[gist[:2]])
                firsts.setdefault((slot[WORKLOAD], verdict.status, cause), slot)
                if verdict.status == "rejected":
                    self._rejected[cause].add(slot[VARIANT])
        return set(firsts.values())

    def _load(self) -> None:
        self.archive.trials.clear()
        for stored in self._outline.results(gist[:2] for gist in self._chosen()):
            trial = stored.record
            assert isinstance(trial, Trial)
            self.archive.trials[trial.workload][trial.variant.key] = trial

    def _chosen(self) -> Iterator[Gist]:
        records: dict[str, tuple[float, float]] = {}  # by cell: the least time, and the least top of an interval
        for slot, gist in self._latest.items():
            _, _, _, _, cell, us, high = gist
            best = records.get(cell) if cell else None
            is_record = cell and (best is None or (us is not None and (us < best[0] or high < best[1])))
            if cell and is_record and slot[VARIANT] not in self._unsound and slot[KERNEL] not in self._fatal:
                records[cell] = (min(us, best[0]), min(high, best[1])) if best else (us, high)
                yield gist
            elif slot[VARIANT] in self._named or (cell is None and slot in self._examples):
                yield gist

    def _needs_more(self) -> bool:
        """Only a decoded trial shows that it has an unsafe launch key, or which of an autotune list's configs won."""
        archive, known = self.archive, len(self._unsound) + len(self._named)
        passed = (t.variant for each in archive.trials.values() for t in each.values() if t.verdict.status == "passed")
        self._unsound |= {
            variant_code(variant.key)
            for variant in passed
            if variant.kernel not in self._fatal and not archive.is_sound(variant)
        }
        self._named |= {
            variant_code(own_variant(archive, kernel, workload).key)
            for kernel, interface in archive.interfaces.items()
            for workload in archive.task.workloads
            if interface.listed
        }
        return len(self._unsound) + len(self._named) > known
