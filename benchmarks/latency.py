"""How long the commands keep a person waiting: `--help`, `show`, and a full `check` from cold caches.

python -m benchmarks.latency
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from autoforge.task.load import BUNDLED_SEEDS
from benchmarks.common import command, print_table


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        timed = command("doctor", home=home / "doctor")[0]["timed"]
        task, seed = ("attention", "flash.py") if timed else ("rms_norm", "rows.py")
        outcome, seconds = command("check", task, BUNDLED_SEEDS / task / seed, home=home)
        rows = [[f"check {task} {seed}", f"{seconds:.1f}"]]
        for arguments in (["--help"], ["show"], ["show", task]):
            store = ["--store", str(home / "store.db")] * (arguments[0] == "show")
            rows.append(
                [" ".join(arguments), f"{statistics.median(_seconds(arguments + store) for _ in range(7)):.2f}"]
            )
    print_table([f"Command, on {outcome['device']}", "Seconds"], rows)


def _seconds(arguments: list[str]) -> float:
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "autoforge", *arguments], check=True, capture_output=True)
    return time.monotonic() - began


if __name__ == "__main__":
    main()
