"""Tunes a matmul with 768 configs from cold caches, and holds the winners against an exhaustive search.

    python -m benchmarks.tuner --keep DIR [PART]...

    exhaustive   times every config at the four workloads. It is kept in DIR, and is needed by the next three
    one          4096 cubed, in 30 s and in 13 s
    four         the four workloads in 60 s
    stock        `triton.autotune` on a sample of the space
    untuned      tunes a sweep of M, and compares sizes between its workloads with their own tuned best
    liger        tunes liger-kernel's layers, and times them in a fresh process with the configs and without

A config's loss is its time over the best one's, in a race between them. For `stock` it is from the exhaustive times.
"""

import argparse
import itertools
import json
import math
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml

from autoforge.api.history import counting, read_seeds
from autoforge.harness.client import Harness
from autoforge.jobs import HarnessOptions, RaceJob, TrialJob
from autoforge.records import Config, Race, Trial
from autoforge.search import dispatch
from autoforge.search.archive import Archive
from autoforge.search.standings import FINALISTS, Standings
from autoforge.sources import canonical
from autoforge.store.reader import read_history
from autoforge.task.load import load_task
from autoforge.task.model import Task
from benchmarks.common import command, perform, print_table

HERE = Path(__file__).parent
KERNEL = HERE / "matmul" / "kernel.py"
Sizes = Sequence[tuple[int, int, int]]
FOUR = [(4096, 4096, 4096), (1793, 1792, 1792), (16, 14336, 4096), (512, 4096, 14336)]
SWEEP = [(16 << step, 4096, 4096) for step in range(10)]
UNTUNED = [(m, 4096, 4096) for m in (40, 200, 600, 1500, 5000)]
SAMPLE = 24  # about as many as it gets through in the time that we take
SWEEP_SECONDS, OWN_BEST_SECONDS = 60, 45  # the second run also has the first one's binaries and winners


def task_of(folder: Path, sizes: Sizes) -> Task:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "reference.py").write_text("def matmul(a, b):\n    return a @ b\n")
    extent = {"min": 16, "max": 16384, "multiple_of": 16}
    task = {
        "name": "plain_matmul",
        "reference": "reference.py:matmul",
        "inputs": {"a": {"shape": ["M", "K"], "dtype": "float16"}, "b": {"shape": ["K", "N"], "dtype": "float16"}},
        "dims": {"M": {"min": 1, "max": 16384}, "N": extent, "K": dict(extent)},
        "workloads": [dict(zip("MNK", size, strict=True)) for size in sizes],
        "seeds": [str(KERNEL)],
    }
    (folder / "task.yaml").write_text(yaml.safe_dump(task, sort_keys=False))
    return load_task(folder)


def harness_for(task: Task, keep: Path) -> Harness:
    harness = Harness(task, HarnessOptions(keep / "exhaustive" / "cache"))
    if not (ready := harness.ready()) or not ready.environment.timed:
        harness.close()
        sys.exit("This benchmark needs a GPU.")
    return harness


def exhaustive(keep: Path) -> None:
    """Its file is also a space for `benchmarks.replay`."""
    task, space = task_of(keep / "exhaustive", FOUR), runpy.run_path(str(KERNEL))["SPACE"]
    configs = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    jobs = [TrialJob(read_seeds(task)[0], config, task.workloads) for config in configs]
    cases = {workload.key: size for workload, size in zip(task.workloads, FOUR, strict=True)}
    with harness_for(task, keep) as harness, (keep / "matmul.jsonl").open("w") as file:
        for index, trial in perform(harness, jobs, len(os.sched_getaffinity(0)) + 4):
            assert isinstance(trial, Trial)
            row = {"case": cases[trial.workload], "config": configs[index], "us": trial.us}
            print(json.dumps(row | {"compile_s": trial.compile_seconds}), file=file)


def exhaustive_ranking(keep: Path, size: Sequence[int]) -> list[dict[str, Any]]:
    rows = map(json.loads, (keep / "matmul.jsonl").read_text().splitlines())
    return sorted((row for row in rows if row["us"] and row["case"] == list(size)), key=lambda row: row["us"])


def exhaustive_leaders(keep: Path, sizes: Sizes) -> list[list[Config]]:
    return [[row["config"] for row in exhaustive_ranking(keep, size)[:FINALISTS]] for size in sizes]


def losses(keep: Path, sizes: Sizes, ours: Sequence[Config], leaders: Sequence[Sequence[Config]]) -> list[float]:
    task = task_of(keep / "racing", sizes)
    (kernel,), jobs = read_seeds(task), list[RaceJob]()
    for workload, own, others in zip(task.workloads, ours, leaders, strict=True):
        field = {canonical(config): (kernel, config) for config in (own, *others)}
        jobs.append(RaceJob(workload, tuple(field.values()), with_peers=False))
    with harness_for(task, keep) as harness:
        races = [race for _, race in perform(harness, jobs) if isinstance(race, Race)]
    times = [[each.timing.us if each.timing else math.inf for each in race.entrants] for race in races]
    return [each[0] / min(each) for each in times]


def tuned(home: Path, sizes: Sizes, budget: int) -> tuple[list[Config], dict[str, Any], float]:
    outcome, seconds = command("tune", task_of(home, sizes).path, "--budget", budget, home=home)
    return [result["config"] for result in outcome["results"]], outcome, seconds


def against_exhaustive(keep: Path, sizes: Sizes, budgets: Sequence[int]) -> None:
    rows = []
    for budget in budgets:
        with tempfile.TemporaryDirectory() as home:
            configs, outcome, seconds = tuned(Path(home), sizes, budget)
        lost = losses(keep, sizes, configs, exhaustive_leaders(keep, sizes))
        rows.append([outcome["device"], budget, f"{seconds:.1f}", sum(outcome["candidates"].values()), *_shown(lost)])
    print_table(["GPU", "Budget, s", "Wall time, s", "Configs", "Loss", "At each workload"], rows)


def stock(keep: Path) -> None:
    with tempfile.TemporaryDirectory() as cache:
        words, environ = [sys.executable, str(KERNEL.with_name("stock.py")), str(SAMPLE)], {"TRITON_CACHE_DIR": cache}
        found = json.loads(subprocess.check_output(words, env=os.environ | environ))
    ranking = exhaustive_ranking(keep, FOUR[0])
    lost = [row["us"] / ranking[0]["us"] for row in ranking if row["config"] == found["config"]]
    print_table(
        ["triton.autotune's configs", "Seconds", "Loss"], [[SAMPLE, f"{found['seconds']:.1f}", _shown(lost)[0]]]
    )


def untuned(keep: Path) -> None:
    keep.mkdir(parents=True, exist_ok=True)
    tuned(home := Path(tempfile.mkdtemp(prefix="sweep-", dir=keep)), SWEEP, SWEEP_SECONDS)
    task = load_task(home)
    history = read_history(home / "store.db", task.name)
    records = counting(history, task, history.results[-1].environment)
    points = dispatch.points(Standings(Archive(task, read_seeds(task), records)))
    nearest = [min(points, key=lambda point: abs(math.log(point.size.dims["M"] / size[0]))) for size in UNTUNED]
    own_best = tuned(home, UNTUNED, OWN_BEST_SECONDS)[0]
    lost = losses(keep, UNTUNED, [point.climb.variant.config for point in nearest], [[best] for best in own_best])
    distinct = len({point.climb.variant.key for point in points})
    print_table(
        ["Configs in the sweep", "Loss", f"At M of {[size[0] for size in UNTUNED]}"], [[distinct, *_shown(lost)]]
    )


def liger(keep: Path) -> None:
    home, program = keep / "liger", [sys.executable, str(HERE / "liger_layers.py")]
    outcome, seconds = command("tune", "--budget", 60, "--", *program, home=home)
    rows = [[r["label"], r["default_us"], r["us"], "" if r["is_default"] else r["config"]] for r in outcome["results"]]
    print_table(["Launch", "Before, us", "After, us", f"Config, in {seconds:.0f} s"], rows)
    command("export", "program_liger_layers", "--format", "configs", "--name", "tuned", "--out", home, home=home)
    script = f"import runpy; runpy.run_path({program[1]!r}, run_name='__main__')"
    before, after = (
        json.loads(subprocess.check_output([sys.executable, "-c", first + script, "--time"], cwd=home))
        for first in ("", "import tuned; tuned.apply(); ")
    )
    rows = [[name, f"{us:.1f}", f"{after[name]:.1f}", f"{us / after[name]:.3f}"] for name, us in before.items()]
    print_table(["Kernel, in a fresh process", "Without, us", "With the export, us", "Ratio"], rows)


def _shown(lost: Sequence[float]) -> list[str]:
    return [f"{statistics.geometric_mean(lost) - 1:.1%}", ", ".join(f"{each - 1:.1%}" for each in lost)]


PARTS: dict[str, Callable[[Path], None]] = {
    "exhaustive": exhaustive,
    "one": lambda keep: against_exhaustive(keep, FOUR[:1], (30, 13)),
    "four": lambda keep: against_exhaustive(keep, FOUR, (60,)),
    "stock": stock,
    "untuned": untuned,
    "liger": liger,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART")
    parser.add_argument("--keep", type=Path, required=True)
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    for part in options.parts:
        PARTS[part](options.keep.absolute())


if __name__ == "__main__":
    main()
