"""A simulation: `optimize` through Dask on loopback, where each worker's card is a stand-in of fixed latency.

    python -m benchmarks.fleet [--workers 1 8] [--latency 0.25] [--seconds 30]

The loop, the tuner, Dask and the store are real. Throughput is counted once every worker is busy.
"""

import argparse
import functools
import tempfile
import time
from pathlib import Path
from unittest import mock

import autoforge
from autoforge.fleet import cluster
from autoforge.search import planner
from benchmarks.common import print_table
from benchmarks.dask_cluster import loopback_cluster
from benchmarks.stand_in import StandIn

WARM_UP_SECONDS, FINALS_SECONDS = 20, 15


def measure(workers: int, latency: float, seconds: float) -> tuple[float, float]:
    """Candidates in a second, and the driver's CPU seconds for each."""
    marks: list[tuple[float, float, int]] = []

    def mark(progress: autoforge.Progress) -> None:
        if progress.outcome and progress.outcome.seconds > WARM_UP_SECONDS and progress.phase == "searching":
            marks.append((time.monotonic(), time.process_time(), sum(progress.outcome.candidates.values())))

    with tempfile.TemporaryDirectory() as home, loopback_cluster(Path(home)) as dask:
        for _ in range(workers):
            dask.add_worker(STAND_IN_SECONDS=str(latency))
        options = autoforge.Options(store=Path(home, "store.db"), cluster=dask.address)
        with (
            mock.patch.object(cluster, "Cluster", functools.partial(cluster.Cluster, opener=StandIn)),
            mock.patch.object(planner, "PATIENCE", 10**9),  # a search that stops early has no throughput
        ):
            budget = WARM_UP_SECONDS + seconds + FINALS_SECONDS
            autoforge.optimize("rms_norm", budget=budget, options=options, on_progress=mark)
    wall, cpu, candidates = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return candidates / wall, cpu / candidates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 8])
    parser.add_argument("--latency", type=float, default=0.25)
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    found = [measure(count, options.latency, options.seconds) for count in options.workers]
    print_table(
        ["Workers", "Candidates a second", "Over the first row", "Driver's CPU for each, ms"],
        (
            [n, f"{rate:.1f}", f"{rate / found[0][0]:.2f}", f"{cpu * 1000:.0f}"]
            for n, (rate, cpu) in zip(options.workers, found, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
