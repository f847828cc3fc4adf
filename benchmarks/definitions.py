"""How many definitions of FlashInfer-Bench or SOL-ExecBench become valid tasks, of those that have workloads.

python -m benchmarks.definitions FOLDER
"""

import argparse
import sys
from pathlib import Path

from autoforge.importing.definition import find_workloads
from autoforge.importing.process import Probe
from benchmarks.common import print_table
from benchmarks.kernelbench import try_import


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    found = {*folder.rglob("definitions/**/*.json"), *folder.rglob("definition.json")}
    definitions = sorted(filter(find_workloads, found))
    if not definitions:
        sys.exit(f"{folder} has no definition with workloads.")
    with Probe() as probe:
        outcomes = {path.relative_to(folder): try_import(probe, path) for path in definitions}
    failures = [[path, words] for path, (is_valid, words, _) in outcomes.items() if not is_valid]
    print_table(["Not valid", "Why"], failures)
    print(f"{len(definitions) - len(failures)} of {len(definitions)} are valid.")


if __name__ == "__main__":
    main()
