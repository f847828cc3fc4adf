"""How long `autoforge report` takes on large stores of made-up results, and how large its page is.

python -m benchmarks.report [--evaluations 100000]
"""

import argparse
import resource
import statistics
import sys
import tempfile
from pathlib import Path

from autoforge.task.load import load_task
from benchmarks.common import command, print_table
from benchmarks.made_up import fill, made_up_card

MAX_SECONDS, MAX_BYTES = 10, 20_000_000
SHAPES = [(1, 4, 20), (1, 4, 2000), (50, 4, 20)]  # tasks, and each one's workloads and kernels
REPEATS = 3
_TASK = """\
name: product_{number}
reference: reference.py:product
inputs:
  a: {{shape: [M, 4096], dtype: float16}}
  b: {{shape: [4096, 4096], dtype: float16}}
workloads:
  - {{M: {sizes}}}
flops: 2 * M * 4096 * 4096
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--evaluations", type=int, default=100_000)
    evaluations, rows, is_met = parser.parse_args().evaluations, [], True
    for tasks, workloads, kernels in SHAPES:
        with tempfile.TemporaryDirectory() as folder:
            home = Path(folder)
            (home / "reference.py").write_text("def product(a, b):\n    return a @ b\n")
            for number in range(tasks):
                path = home / f"task_{number}.yaml"
                path.write_text(_TASK.format(number=number, sizes=[16 * 8**n for n in range(workloads)]))
                fill(home / "store.db", load_task(path), made_up_card(), kernels, evaluations // tasks)
            before = _cpu_seconds()
            runs = [command("report", "--out", home / "report.html", home=home) for _ in range(REPEATS)]
        seconds, size = statistics.median(seconds for _, seconds in runs), runs[0][0]["bytes"]
        cpu_seconds = (_cpu_seconds() - before) / REPEATS
        rows.append(
            [
                tasks,
                f"{tasks * kernels:,}",
                f"{evaluations:,}",
                f"{seconds:.1f}",
                f"{cpu_seconds:.1f}",
                f"{size / 1e6:.1f}",
            ]
        )
        is_met &= seconds <= MAX_SECONDS and size <= MAX_BYTES
    print_table(["Tasks", "Kernels", "Evaluations", "Seconds", "CPU seconds", "MB"], rows)
    sys.exit(not is_met)


def _cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
