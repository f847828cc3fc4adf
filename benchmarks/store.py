"""What a large store costs: each new evaluation, `show`, and resuming a run.

python -m benchmarks.store [--sizes 10000 100000] [--store URL]

The store, the archive, the tuner and the loop are real. The records are made up, and a stand-in answers each job at
once, so the figures are the driver's own costs and say nothing of any GPU.
"""

import argparse
import contextlib
import itertools
import json
import math
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

from autoforge.fleet.station import Report
from autoforge.harness.targets import TARGETS
from autoforge.jobs import Answer, ClimbJob, HarnessOptions, Job, RaceJob, Ready, TrialJob
from autoforge.kernel import Kernel
from autoforge.records import (
    Climb,
    Entrant,
    Environment,
    Interface,
    Launch,
    Peer,
    Race,
    Record,
    Timing,
    Trial,
    Variant,
    Verdict,
)
from autoforge.sources import digest
from autoforge.store.reader import Location, locate, read_tasks
from autoforge.task.load import BUNDLED_SEEDS, load_task
from autoforge.task.model import Task, Workload
from benchmarks.common import print_table

TASK = load_task("attention")
ENVIRONMENT = Environment(TARGETS["sm90"], True, "2.11.0", "3.6.0")
SPACE = {"BLOCK_M": [16, 32, 64, 128, 256], "BLOCK_N": [16, 32, 64, 128, 256], "num_warps": [1, 2, 4, 8, 16]}
SPACE |= {"num_stages": [1, 2, 3, 4, 5], "GROUP": [1, 2, 4, 8]}
INTERFACE = Interface(SPACE, {name: values[2] for name, values in SPACE.items()})
CONFIGS_OF_A_KERNEL = 100
NEW_EVALUATIONS = 1000
REPEATS = 5


class Finished(Exception):
    """Enough has been stored."""


class AtOnce:
    """Stands in for a card with its judge."""

    def __init__(self, task: Task, options: HarnessOptions, report: Report) -> None:
        self._report, self._threads = report, ThreadPoolExecutor(1)
        report(Ready(ENVIRONMENT, cores=16))

    def submit(self, number: int, job: Job) -> None:
        self._threads.submit(lambda: list(map(self._report, (Answer(number, r) for r in [*records_of(job), None]))))

    def cancel(self, number: int) -> None:
        """Its answers are on their way already."""

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


def records_of(job: Job) -> list[Record]:
    if isinstance(job, ClimbJob):
        return [Climb(Variant(job.kernel.id, INTERFACE.default | job.config), Verdict(), job.region, False, INTERFACE)]
    if isinstance(job, TrialJob):
        return [_trial(Variant(job.kernel.id, job.config), workload) for workload in job.workloads]
    assert isinstance(job, RaceJob)
    variants = [Variant(kernel.id, config) for kernel, config in job.entrants]
    entrants = tuple(Entrant(each, _trial(each, job.workload).timing) for each in variants)
    return [Race(job.workload.key, entrants, (Peer("eager", "baseline", Timing(99, 98, 100, 30)),), TASK.rivals_key)]


def _trial(variant: Variant, workload: Workload) -> Trial:
    """One config in ten doesn't compile, and one in a hundred is wrong."""
    rng, config = random.Random(str(variant.key)), variant.config
    fate, shared = rng.random() if config != INTERFACE.default else 1, 2 * config["BLOCK_M"] * config["BLOCK_N"]
    if fate < 0.1:
        reason = f"at {workload}: it needs {shared * 99:,} bytes of shared memory, and the card has 232,448"
        return Trial(variant, Verdict("rejected", "compile", reason), workload.key, False)
    if fate < 0.11:
        reason = f"at {workload}: {rng.randrange(9999):,} values are off, by up to {rng.random():.3}"
        return Trial(variant, Verdict("rejected", "numerics", reason), workload.key, False)
    own = random.Random(variant.kernel)
    us = 100 * own.uniform(1, 1.15) * (1 + sum(abs(math.log2(config[k] / own.choice(SPACE[k]))) for k in SPACE) / 20)
    resources = (config["num_warps"], rng.randrange(32, 256), 0, shared, rng.randrange(1, 9) / 8, 7.75)
    launch = Launch("attend", (128, 32, 1), *resources, own.choice(["plain", "async", "tma"]), "wgmma", False)
    timing = Timing(us, us * 0.995, us * 1.005, 30, host_us=21.5, launch_us=(us,))
    return Trial(variant, Verdict(), workload.key, False, (launch,), timing, digest(variant.key), rng.uniform(0.5, 3))


def _kernel(number: int) -> Kernel:
    return Kernel(f"# {number}\n{(BUNDLED_SEEDS / TASK.name / 'flash.py').read_text()}", origin="model")


def _run_on(kernel: Kernel) -> Iterator[Record]:
    rng = random.Random(kernel.id)
    configs = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
    yield from records_of(ClimbJob(kernel, {}, TASK.region()))
    for config in [INTERFACE.default, *rng.sample(configs, CONFIGS_OF_A_KERNEL - 1)]:
        yield from records_of(TrialJob(kernel, config, tuple(TASK.workloads)))
    yield from records_of(RaceJob(rng.choice(TASK.workloads), ((kernel, INTERFACE.default),), True))


def fill(store: Location, size: int) -> None:
    """Through the writer's own rows, but with one transaction for each kernel, since a commit waits for the disk."""
    from autoforge.store import rows
    from autoforge.store.transactions import Transactions

    with contextlib.closing(Transactions(store)) as transactions:
        while (stored := sum(task.results for task in read_tasks(store))) < size:
            kernel = _kernel(stored)
            batch = rows.run_rows(kernel.id, "optimize", TASK, ENVIRONMENT, 20.0) + rows.kernel_rows(kernel.id, kernel)
            batch += [rows.result_row(kernel.id, *numbered) for numbered in enumerate(_run_on(kernel))]
            with transactions.begin() as connection:
                rows.append(connection, batch)


def resume(store: str, began: float) -> None:
    """In a new process: the command `optimize`, with both clocks read as each new trial is stored."""
    from autoforge.cli import main
    from autoforge.store.writer import Writer

    add, moments = Writer.add, list[tuple[float, float]]()
    writing = [0.0, 0.0]

    def watched(writer: Writer, record: Record, kernels: list[Kernel]) -> None:
        wall, cpu = time.time(), time.thread_time()
        add(writer, record, kernels)
        if moments:
            writing[:] = writing[0] + time.time() - wall, writing[1] + time.thread_time() - cpu
        moments.extend([(time.time(), time.process_time())] * isinstance(record, Trial))
        if len(moments) > NEW_EVALUATIONS:
            raise Finished

    with (
        mock.patch("autoforge.fleet.host.LocalStation", AtOnce),
        mock.patch.object(Writer, "add", watched),
        mock.patch("sys.argv", ["autoforge", "optimize", TASK.name, "--budget", "1d", "--store", store]),
        contextlib.suppress(Finished),
    ):
        main()
    (first, first_cpu), (last, last_cpu) = moments[0], moments[-1]
    each = [1000 * seconds / NEW_EVALUATIONS for seconds in (last - first, last_cpu - first_cpu, *writing)]
    print(json.dumps([first - began, first_cpu, *each, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000]))


def _show(store: str, *words: str) -> str:
    walls, cpus = [], []
    for _ in range(REPEATS):
        wall, cpu = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(
            [sys.executable, "-m", "autoforge", "show", *words, "--store", store], check=True, capture_output=True
        )
        walls.append(time.monotonic() - wall)
        cpus.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu)
    return f"{statistics.median(cpus):.2f} ({statistics.median(walls):.2f})"


def _measure(store: str, size: int) -> list[str]:
    fill(locate(store), size)
    shows = [_show(store, *words) for words in ([], [TASK.name], [TASK.name, "--json"])]
    code = "import sys; from benchmarks.store import resume; resume(sys.argv[1], float(sys.argv[2]))"
    said = subprocess.check_output([sys.executable, "-c", code, store, str(time.time())])
    *times, memory = json.loads(said)
    pairs = [f"{cpu:.1f} ({wall:.1f})" for wall, cpu in zip(times[::2], times[1::2], strict=True)]
    return [f"{size:,}", *shows, *pairs, f"{memory:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--store", help="one to fill; default: a temporary SQLite file")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        table = [_measure(arguments.store or str(Path(scratch, "store.db")), size) for size in sorted(arguments.sizes)]
    print("CPU time, and in brackets wall time.\n")
    shows = ["`show`, s", "`show TASK`, s", "`show TASK --json`, s"]
    runs = ["To the first new trial, s", "Each new evaluation, ms", "Of that, storing it", "Driver's peak MB"]
    print_table(["Stored", *shows, *runs], table)


if __name__ == "__main__":
    main()
