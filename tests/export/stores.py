"""Stores as a GPU would have filled them, with made-up times."""

import contextlib
from dataclasses import replace

from autoforge.harness.targets import target_named
from autoforge.kernel import Kernel
from autoforge.records import Climb, Entrant, Environment, Interface, Peer, Race, Trial, Variant, Verdict
from autoforge.store.writer import Writer
from tests.search.world import timing

H100 = Environment(replace(target_named("sm90"), name="NVIDIA H100 80GB HBM3"), True, "2.11.0", "3.6.0")
A100 = Environment(target_named("sm80"), True, "2.11.0", "3.6.0")
NO_GPU = Environment(target_named("sm90"), False, "2.11.0", "3.6.0")


def kernel_at(path):
    return Kernel.read(path, origin="user", trusted=True)


def add(store, task, kernel, records, environment=H100):
    with contextlib.closing(Writer(store, "optimize", task, environment, 20.0)) as writer:
        for record in records:
            writer.add(record, [kernel])


def crown(store, task, kernel, config=None, at=None, us=10.0, peers=None, environment=H100, default=None):
    """The kernel wins the workloads at these positions, or all. Its default config has passed everywhere."""
    won = [task.workloads[index] for index in at] if at else task.workloads
    variant, default = Variant(kernel.id, config or {}), (config or {}) if default is None else default
    interface = Interface({}, default, has_backward="def backward" in kernel.source)
    records = [Climb(Variant(kernel.id, default), Verdict(), task.region(), kernel.trusted, interface)]
    if variant.config != default:
        records.append(Climb(variant, Verdict(), task.region(won), kernel.trusted, interface))
    roles, ours = {rival.name: rival.role for rival in task.rivals}, timing(us) if environment.timed else None
    rivals = tuple(Peer(name, roles[name], timing(theirs)) for name, theirs in (peers or {"eager": 3 * us}).items())
    for workload in won:
        records.append(Trial(variant, Verdict(), workload.key, kernel.trusted, timing=ours))
        records += [Race(workload.key, (Entrant(variant, ours),), rivals, task.rivals_key)] * environment.timed
    add(store, task, kernel, records, environment)
