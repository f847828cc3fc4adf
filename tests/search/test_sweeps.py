from dataclasses import replace

from autoforge.jobs import ClimbJob
from autoforge.records import Interface, Verdict
from autoforge.search.dispatch import boundaries, points
from autoforge.search.sweeps import Gap, cover, neighbours
from autoforge.task.model import Workload
from tests.search.world import LARGE, SMALL, TASK, World, run

TILES = Interface({"A": [1, 2, 4, 8]}, {"A": 1})


def rows(count):
    dims = SMALL.size.dims | {"M": count}
    return Workload(replace(SMALL.size, dims=dims), dims)


SWEEP = replace(TASK, workloads=tuple(map(rows, (16, 256, 4096, 65536))))


def small_tiles_win_under_700(config, workload):
    best = 2 if workload.size.dims["M"] < 700 else 8
    return 10 if config["A"] == best else 15


def tiles(standings):
    return [standings.winner(workload).variant.config["A"] for workload in SWEEP.workloads]


def test_a_boundary_is_narrowed_by_measuring_between_the_workloads():
    standings = run(World(1000, TILES, small_tiles_win_under_700), [], SWEEP)
    assert tiles(standings) == [2, 2, 8, 8]
    (boundary,) = boundaries(standings)
    assert (boundary.low.size.dims["M"], boundary.high.size.dims["M"]) == (512, 720)
    assert {point.size.dims["M"] for point in points(standings)} == {16, 64, 256, 512, 720, 1024, 4096, 16384, 65536}


def test_workloads_share_a_config_that_is_nearly_the_best_at_each():
    def cost(config, workload):
        own_best = 2 if workload.size.dims["M"] < 700 else 8
        return {own_best: 10, 4: 10.15}.get(config["A"], 15)

    assert tiles(run(World(1000, TILES, cost), [], SWEEP)) == [4, 4, 4, 4]


def test_a_winner_that_is_wrong_between_two_workloads_is_replaced():
    def cost(config, workload):
        if config["A"] == 8 and workload.size.dims["M"] == 1024:
            return Verdict("rejected", "timing", "off")
        return 20 - config["A"]

    standings = run(World(1000, TILES, cost), [], SWEEP)
    assert tiles(standings) == [4, 4, 4, 4]
    assert all(map(standings.is_settled, SWEEP.workloads))


def test_a_single_config_has_the_best_mean_and_climbs_once_for_all():
    def cost(config, workload):
        return 11 if config["A"] == 4 else small_tiles_win_under_700(config, workload)

    standings = run(world := World(1000, TILES, cost), [], SWEEP, single=True, beside_default=True)
    assert tiles(standings) == [4, 4, 4, 4]
    assert all(map(standings.is_settled, SWEEP.workloads))
    assert [job.config for job in world.jobs if isinstance(job, ClimbJob)] == [{}, {"A": 4}]


def test_a_single_config_must_work_everywhere():
    def cost(config, workload):
        return None if config["A"] == 8 and workload == SWEEP.workloads[0] else 20 - config["A"]

    world = World(1000, TILES, cost, wrong=lambda config: config["A"] == 4)
    assert tiles(run(world, [], SWEEP, single=True)) == [2, 2, 2, 2]


def test_only_workloads_that_differ_in_one_dim_are_neighbours():
    assert neighbours([SMALL, LARGE]) == []
    assert neighbours([rows(9), LARGE, rows(3)]) == [Gap("M", rows(3), rows(9))]
    assert Gap("M", rows(3), rows(4)).middle(TASK) is None


def test_a_cover_takes_the_widest_choice_first():
    assert cover({"a": "xz", "b": "yz", "c": "y", "d": "z", "e": ""}) == {"a": "z", "b": "z", "c": "y", "d": "z"}
