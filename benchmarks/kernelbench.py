"""How many of KernelBench's problems become valid tasks. The tasks are made in a temporary folder, and not kept.

A task is valid if it loads, and its reference passes the judge's own start-up check and runs at small sizes.

python -m benchmarks.kernelbench PATH_OF_A_CHECKOUT [--levels 1 2]
"""

import argparse
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

from autoforge.api.importing import write_task
from autoforge.errors import HarnessError, UsageError
from autoforge.importing.process import Probe
from autoforge.importing.request import make_request
from benchmarks.common import print_table

TARGET = 0.95


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 2])
    arguments = parser.parse_args()
    levels = {level: _problems(arguments.checkout, level) for level in arguments.levels}
    rows, remarks, valid = [], [], 0
    with Probe() as probe:
        for level, problems in levels.items():
            outcomes = [try_import(probe, problem) for problem in problems]
            passed = sum(is_valid for is_valid, _, _ in outcomes)
            seconds = [each for _, _, each in outcomes]
            rows.append([level, len(problems), passed, f"{statistics.median(seconds):.1f}", f"{max(seconds):.1f}"])
            remarks += [
                [f"{level}/{problem.stem}", "valid" if is_valid else "NOT VALID", words]
                for problem, (is_valid, words, _) in zip(problems, outcomes, strict=True)
                if words
            ]
            valid += passed
    print_table(["Level", "Problems", "Valid tasks", "Median seconds", "Most seconds"], rows)
    print_table(["Problem", "Task", "Why, or its notes"], remarks)
    usage, share = resource.getrusage(resource.RUSAGE_CHILDREN), valid / sum(map(len, levels.values()))
    print(f"{share:.1%} are valid. CPU time: {usage.ru_utime + usage.ru_stime:.0f} s.", end=" ")
    print(f"Peak memory: {usage.ru_maxrss >> 10} MiB.")
    sys.exit(share < TARGET)


def _problems(checkout: Path, level: int) -> list[Path]:
    found = [path for root in (checkout, checkout / "KernelBench") for path in root.glob(f"level{level}/*.py")]
    if not found:
        sys.exit(f"{checkout} has no KernelBench/level{level}/*.py.")
    return sorted(found, key=lambda path: (len(path.name.partition("_")[0]), path.name))


def try_import(probe: Probe, problem: Path) -> tuple[bool, str, float]:
    """Whether it became a valid task, why not or its notes, and the seconds that it took."""
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        try:
            task = write_task(probe.ask(make_request(str(problem), [], None, None)), Path(folder))
            is_valid, words = task.sizes_checked > 0, " ".join(task.notes)
        except (UsageError, HarnessError) as error:
            is_valid, words = False, " ".join(str(error).split())
    seconds = time.monotonic() - began
    print(f"{problem.name}: {'valid' if is_valid else words} ({seconds:.1f} s)", file=sys.stderr)
    return is_valid, words, seconds


if __name__ == "__main__":
    main()
