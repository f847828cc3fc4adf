"""The dispatch table, whatever the times are and wherever a config is wrong."""

import itertools
import random
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from autoforge.records import Verdict
from autoforge.search.dispatch import boundaries, boundary_trials, points
from tests.search.test_sweeps import TILES, rows
from tests.search.world import TASK, World, run


@given(st.sets(st.integers(1, 65536), min_size=1, max_size=5), st.integers(0, 2**32))
@settings(max_examples=30)
def test_each_point_has_a_verified_config_that_was_timed_there(counts, seed):
    def cost(config, workload):
        rng = random.Random(f"{seed} {config} {workload.key}")
        is_wrong = config != TILES.default and rng.random() < 0.05
        return Verdict("rejected", "timing", "off") if is_wrong else rng.choice([10, 15, 20])

    task = replace(TASK, workloads=tuple(map(rows, counts)))
    standings = run(World(10_000, TILES, cost), [], task)
    table = {point.size.dims["M"]: point for point in points(standings)}
    assert boundary_trials(standings) == []
    assert all(table[count].climb.variant == standings.winner(rows(count)).variant for count in counts)
    for count, point in table.items():
        assert min(counts) <= count <= max(counts)
        assert (point.climb.verdict.status, point.size.within(point.climb.region)) == ("passed", True)
        assert standings.archive.is_sound(point.climb.variant)
        assert point.timing.us == cost(point.climb.variant.config, rows(count))
    changes = [(a, b) for a, b in itertools.pairwise(sorted(table)) if table[a].climb.variant != table[b].climb.variant]
    assert [(each.low.size.dims["M"], each.high.size.dims["M"]) for each in boundaries(standings)] == changes
