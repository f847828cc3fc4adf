import re

from tests.store.stores import start_python


def test_a_killed_run_loses_nothing_that_it_reported_and_leaves_no_process():
    with start_python("from benchmarks.kills import main; main()", "--times", 3) as benchmark:
        out, errors = benchmark.communicate()
    assert benchmark.returncode == 0, out + errors
    counts = {name: int(count) for name, count in re.findall(r"\| (\w[\w ]*) \| (\d+) \|", out)}
    assert counts["Kills"] == 3
    assert counts["Candidates reported"] + counts["Replies reported"] >= 9  # the kills wait for 4, 3 and 2 of them
