"""Optimizes each bundled task from cold caches and an empty store, and compares the winners with their peers.

python -m benchmarks.headline [TASK]... [--budget 90] [--again 30] [--keep DIR]
"""

import argparse
import collections
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

from autoforge.records import Trial
from autoforge.store.reader import read_history
from benchmarks.common import command, print_table

TARGETS = {  # the peer, and the least for its time over ours
    "attention": ("cudnn", 0.87),
    "paged_decode": ("cudnn", 0.95),
    "column_sparse_attention": ("cudnn", 6.0),
    "rms_norm": ("torch.compile", 0.97),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TARGETS))
    parser.add_argument("--budget", type=float, default=90)
    parser.add_argument("--again", type=float, help="then run the last task again, with this budget")
    parser.add_argument("--keep", type=Path, help="where to leave the stores and caches")
    options = parser.parse_args()
    summary, met = [], True
    with tempfile.TemporaryDirectory() as scratch:
        for task in options.tasks:
            home, (peer, target) = (options.keep or Path(scratch)) / task, TARGETS[task]
            outcome, seconds = command("optimize", task, "--budget", options.budget, home=home)
            if not outcome["timed"]:
                sys.exit("This benchmark needs a GPU.")
            results = outcome["results"]
            ratio = statistics.geometric_mean(r["peers"][peer] / r["us"] for r in results if r["label"] != "ragged")
            met &= ratio >= target and seconds <= 1.1 * options.budget and all(r["interleaved"] for r in results)
            summary.append([task, peer, f"{ratio:.3f}", target, f"{seconds:.1f}", outcome["candidates"]["passed"]])
            print(f"{task} on {outcome['device']}\n")
            print_table(
                ["Workload", "Ours, us", peer, "Ratio", "Fastest baseline", "Winner"], [_row(r, peer) for r in results]
            )
        print_table(["Task", "Peer", "Peer's time over ours", "Target", "Seconds", "Configs timed"], summary)
        if options.again:
            met &= _carries_on(task, home, options.again)
    sys.exit(0 if met else "A target was missed.")


def _row(result: dict[str, Any], peer: str) -> list[object]:
    theirs = result["peers"].get(peer)
    return [
        " ".join(f"{name}={value}" for name, value in result["workload"].items()),
        f"{result['us']:.1f}",
        *([f"{theirs:.1f}", f"{theirs / result['us']:.2f}"] if theirs else ["", ""]),
        f"{result['baseline']} {result['baseline_us']:.1f}",
        " ".join([result["kernel_name"], *(f"{name}={value!r}" for name, value in result["config"].items())]),
    ]


def _carries_on(task: str, home: Path, budget: float) -> bool:
    outcome, seconds = command("optimize", task, "--budget", budget, home=home)
    records = [stored.record for stored in read_history(home / "store.db", task).results]
    trials = collections.Counter((r.variant.key, r.workload) for r in records if isinstance(r, Trial))
    repeated = sum(count - 1 for count in trials.values())
    print(
        f"{task} again for {seconds:.1f} s: {outcome['candidates']}; {repeated} of {trials.total()} trials are repeats."
    )
    return repeated == 0


if __name__ == "__main__":
    main()
