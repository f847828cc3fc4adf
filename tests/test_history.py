from dataclasses import replace

from autoforge.api.history import hints, why_none_count
from autoforge.records import Environment, Gpu
from autoforge.store.reader import History, Stored
from tests.search.world import KERNEL, LARGE, SMALL, TASK, trial, variant

H100 = Environment(Gpu("H100", "sm90", 132, 232448, 2048, 80 << 30, 50 << 20), True, "2.11", "3.7")
OLDER = replace(H100, triton="3.6")
A100 = replace(H100, gpu=replace(H100.gpu, name="A100", target="sm80"))


def history(*entries):
    stored = [Stored(trial(variant(A=a), us, workload), TASK.key, where, 20) for where, workload, a, us in entries]
    return History({KERNEL.id: KERNEL}, stored)


def test_this_cards_old_leaders_come_before_other_cards_and_other_sizes():
    known = history(
        (OLDER, SMALL, 2, 11),
        (OLDER, SMALL, 4, 10),
        (A100, SMALL, 8, 5),
        (A100, SMALL, 1, 6),
        (H100, LARGE, 16, 99),
    )
    assert [config["A"] for config in hints(known, TASK, H100)[SMALL.key]] == [4, 2, 8, 16]


def test_a_miss_names_what_differs_from_the_nearest_stored_timing():
    known = history((OLDER, SMALL, 2, 11), (replace(A100, triton="3.5"), SMALL, 2, 11))
    assert why_none_count(known, TASK, H100, [KERNEL]).endswith("since they were taken with Triton 3.6.")
    assert "other kernel code" in why_none_count(known, TASK, OLDER, [])
    assert why_none_count(known, TASK, OLDER, [KERNEL]) is None
    assert why_none_count(History(), TASK, H100, [KERNEL]) is None
