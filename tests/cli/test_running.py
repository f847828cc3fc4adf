"""What happens while a run goes on: the live view, and being stopped."""

import contextlib
import json
import os
import pty
import signal
import time

import psutil
import pytest

from autoforge.store.reader import read_history


def tried(project):
    records = [stored.record for stored in read_history(project.store, "scale").results]
    return [record.variant.config for record in records if record.kind == "trial"]


def start_endless(project, *flags, **options):
    """A run that has stored some trials, and all its descendants."""
    project.edit("kernel.py", "3000]}", '4096], "UNUSED": range(9999)}')
    project.edit("kernel.py", "BLOCK=1024", "BLOCK=1024, UNUSED=0")
    process = project.start("optimize", ".", "--budget", "10m", *flags, start_new_session=True, **options)
    # The default's trial may come after others, and until then its climb counts as a candidate with no trial.
    while len(configs := tried(project)) < 3 or {"BLOCK": 1024, "UNUSED": 0} not in configs:
        assert process.poll() is None
        time.sleep(0.2)
    return process, psutil.Process(process.pid).children(recursive=True)


def survivors(processes):
    return [each for each in psutil.wait_procs(processes, 10)[1] if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_results_and_leaves_no_process(project, number):
    process, descendants = start_endless(project, "--json")
    os.killpg(process.pid, number)
    out, err = process.communicate(timeout=30)
    outcome = json.loads(out)
    assert (process.returncode, outcome["interrupted"], "Traceback" in err) == (130, True, False)
    assert len(descendants) >= 3
    assert not survivors(descendants)
    shown = project.json("show", ".")
    assert shown["results"] == outcome["results"]
    assert shown["kernels"][0]["configs_tried"] == outcome["candidates"]["passed"] >= 3


def test_no_worker_outlives_a_killed_run(project):
    process, descendants = start_endless(project)
    process.kill()
    process.communicate()
    assert not survivors(descendants)
    assert project.json("show", ".")["kernels"][0]["configs_tried"] >= 3


def test_a_terminal_gets_a_live_table(project):
    ours, theirs = pty.openpty()
    screen = b""
    with project.start("optimize", ".", stderr=theirs, environ={"TERM": "xterm", "COLUMNS": "100"}) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert process.returncode == 0
    assert all(words in screen.decode() for words in ("scale: searching, 4:", " left", "N=4096", "\x1b[2K"))
