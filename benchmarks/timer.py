"""Races a kernel against a copy of itself, in another worker, from about 5 us to 5 ms.

python -m benchmarks.timer [--tries 25]
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from autoforge.harness.client import Harness
from autoforge.jobs import HarnessOptions, RaceJob, TrialJob
from autoforge.kernel import Kernel
from autoforge.records import Config, Race, Trial
from autoforge.task.load import BUNDLED_SEEDS, load_task
from autoforge.task.model import Workload
from benchmarks.common import perform, print_table

SIZES = [(1, 128), (1, 1024), (2, 4096), (1, 16384)]  # batch and length, at 32 heads
LIMIT = 0.02


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=25, help="for each size")
    tries = parser.parse_args().tries
    task = load_task("attention")
    sizes = [replace(task.workloads[0].size, dims=task.workloads[0].size.dims | {"B": B, "S": S}) for B, S in SIZES]
    task = replace(task, workloads=tuple(Workload(size, size.dims) for size in sizes))
    kernel = Kernel.read(BUNDLED_SEEDS / "attention" / "flash.py", origin="seed", trusted=False)
    twins: tuple[tuple[Kernel, Config], ...] = (
        (kernel, {}),
        (replace(kernel, source=kernel.source + "# a copy\n"), {}),
    )
    rows, met = [], True
    with tempfile.TemporaryDirectory() as cache, Harness(task, HarnessOptions(Path(cache))) as harness:
        if not (ready := harness.ready()) or not ready.environment.timed:
            sys.exit("This benchmark needs a GPU.")
        warm_up = perform(harness, [TrialJob(twin, {}, task.workloads) for twin, _ in twins], at_once=2)
        expected = {trial.workload: trial.us or 0.0 for _, trial in warm_up if isinstance(trial, Trial)}
        for workload in task.workloads:
            races = perform(harness, [RaceJob(workload, twins, False, expected_us=expected[workload.key])] * tries)
            pairs = [[e.timing for e in race.entrants if e.timing] for _, race in races if isinstance(race, Race)]
            gaps = sorted(abs(a.us / b.us - 1) for a, b in pairs)
            wins = sum(a.beats(b) or b.beats(a) for a, b in pairs)
            met &= gaps[-1] <= LIMIT and not wins
            rows.append([f"{pairs[0][0].us:.1f}", len(pairs), f"{gaps[len(gaps) // 2]:.2%}", f"{gaps[-1]:.2%}", wins])
    print_table(
        [f"Time on {ready.environment.device}, us", "Races", "Median gap", "Largest gap", "Named a winner"], rows
    )
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
