"""Kills a run with SIGKILL at random moments, again and again on one store, and counts what is lost or left running.

python -m benchmarks.kills [--times 50] [--seed 0] [--store URL]

Each run tunes a real kernel and asks a scripted model for more. It exits with 1 if anything was lost or left.
"""

import argparse
import contextlib
import json
import os
import random
import shlex
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

import autoforge
from autoforge.api.summaries import tally
from autoforge.harness.processes import adopt_orphans
from autoforge.journal import UNANSWERED, Reply
from autoforge.store.opening import require_whole
from autoforge.store.reader import Location, locate, read_history, read_journal
from benchmarks import tiny
from benchmarks.common import print_table

MOST_NEWS = 4  # a kill comes after up to so many reports of something new, so that a slow machine gets as far
GRACE_SECONDS = 30.0  # for the workers to notice
FAULTS = ("Reported candidates lost", "Reported replies lost", "Earlier rows lost", "Processes left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--store", help="default: a temporary SQLite file")
    arguments, totals = parser.parse_args(), Counter[str]()
    rng = random.Random(arguments.seed)
    adopt_orphans()  # so that whatever outlives a run is our child
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["AUTOFORGE_STORE"] = arguments.store or f"{scratch}/store.db"
        os.environ |= {"AUTOFORGE_CACHE": f"{scratch}/cache", "TMPDIR": scratch}
        task = tiny.write_task(Path(scratch))
        for number in range(arguments.times):
            totals.update(_kill_once(task, locate(None), news=MOST_NEWS - number % (MOST_NEWS + 1), rng=rng))
    print_table(["", "Count"], totals.items())
    sys.exit(any(totals[fault] for fault in FAULTS))


def drive(task: str) -> None:
    """The run, which reports as the live view does."""

    def report(progress: autoforge.Progress) -> None:
        if outcome := progress.outcome:
            print(json.dumps([sum(outcome.candidates.values()), sum(use.calls for use in outcome.models)]), flush=True)

    answer = f"sleep 0.5; cat {shlex.quote(str(Path(task).with_name('kernel.py')))}; date '+# %s%N'"
    autoforge.optimize(task, budget="1h", llm=f"command/sh -c {shlex.quote(answer)}", on_progress=report)


def _kill_once(task: Path, store: Location, news: int, rng: random.Random) -> dict[str, int]:
    results, journal = read_history(store, tiny.NAME).results, read_journal(store, tiny.NAME)
    candidates, replies = _reported_until_killed(task, news, delay=rng.uniform(0, 1.0 if news else 4.0))
    left = _outliving()
    require_whole(store)
    results_now, journal_now = read_history(store, tiny.NAME).results, read_journal(store, tiny.NAME)
    stored = sum(tally(each.record for each in results_now[len(results) :]).values())
    answered = sum(isinstance(e, Reply) and e.ending not in UNANSWERED for e in journal_now[len(journal) :])
    changed = sum(each not in results_now for each in results) + sum(each not in journal_now for each in journal)
    faults = (max(candidates - stored, 0), max(replies - answered, 0), changed, left)
    counts = {"Kills": 1, "Candidates reported": candidates, "Replies reported": replies}
    return counts | dict(zip(FAULTS, faults, strict=True))


def _reported_until_killed(task: Path, news: int, delay: float) -> list[int]:
    code = "import sys; from benchmarks.kills import drive; drive(sys.argv[1])"
    with subprocess.Popen([sys.executable, "-c", code, task], stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout
        lines = ["[0, 0]\n"]
        try:
            while len(set(lines)) <= news and lines[-1]:
                lines.append(run.stdout.readline())
            time.sleep(delay)
            if run.poll() is not None:
                sys.exit(f"a run ended by itself, with status {run.returncode}")
        finally:
            run.kill()
        reported: list[int] = json.loads([line for line in [*lines, *run.stdout] if line.endswith("\n")][-1])
    return reported


def _outliving() -> int:
    deadline = time.monotonic() + GRACE_SECONDS
    while (left := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
        psutil.wait_procs(left, 0.2)
    for process in left:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    return len(left)


if __name__ == "__main__":
    main()
