"""A kernel with a path for each size pins the other path's parameters in `valid`, so most of its space is declined."""

import random

import pytest

from autoforge.kernel import Kernel
from autoforge.records import RULED_OUT, Climb, Interface, Trial, Variant, Verdict
from autoforge.search.archive import Archive
from autoforge.search.tuner import Tuner
from tests.search.world import KERNEL, LARGE, SMALL, TASK, climb, trial, variant

PLANS = 16
INTERFACE = Interface({"FEW": list(range(PLANS)), "MANY": list(range(PLANS))}, {"FEW": 0, "MANY": 0})
WRITTEN = Kernel("# two paths", origin="model")
USES = {SMALL.key: ("FEW", "MANY"), LARGE.key: ("MANY", "FEW")}


def plans_timed(seed, rival_us):
    """How many configs get a time, where a plan's number says nothing of its speed."""
    rng = random.Random(seed)
    times = {name: [rng.uniform(10, 13) for _ in range(PLANS)] for name in INTERFACE.space}
    admitted = Climb(Variant(WRITTEN.id, INTERFACE.default), Verdict(), TASK.region(), False, INTERFACE)
    archive = Archive(TASK, [KERNEL, WRITTEN], [admitted, climb(variant())])
    tuner, timed = Tuner(archive, TASK.workloads, seed=seed), set()
    for candidate in iter(tuner.ask, None):
        subject, records = Variant(candidate.kernel.id, candidate.config), []
        for workload in candidate.workloads:
            used, pinned = USES[workload.key]
            if candidate.kernel == KERNEL:
                records.append(trial(subject, rival_us, workload))
            elif subject.config[pinned]:
                records.append(Trial(subject, Verdict("skipped", None, RULED_OUT), workload.key, False))
            else:
                records.append(trial(subject, times[used][subject.config[used]], workload))
                timed.add(subject.key)
        for record in records:
            archive.add(record)
        tuner.tell(candidate.id, records)
    return len(timed)


@pytest.mark.parametrize("seed", range(3))
def test_a_kernel_that_is_behind_still_gets_its_first_dozen_configs(seed):
    assert plans_timed(seed, rival_us=5.0) == 12


@pytest.mark.parametrize("seed", range(3))
def test_the_leader_has_all_its_valid_configs_timed(seed):
    assert plans_timed(seed, rival_us=50.0) == 2 * PLANS - 1
