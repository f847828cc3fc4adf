from dataclasses import replace

import pytest

from autoforge.records import Roofline
from autoforge.search.profile import launch_shares, profile_of
from tests.search.world import LAUNCH, timing


@pytest.mark.parametrize(
    ("us", "megabytes", "gigaflops", "bound", "headroom"),
    [
        (125, 300, 1, "memory", 1.25),
        (1250, 3, 700, "compute", 1.25),
        (4, 0.1, 0, "launch", 1.6),
        (1000, 300, 1, "latency", 10),
    ],
)
def test_the_bound_and_what_is_left(us, megabytes, gigaflops, bound, headroom):
    profile = profile_of(timing(us), [LAUNCH], Roofline(megabytes * 1e6, gigaflops * 1e9, 3000, 700))
    assert (profile.bound, profile.headroom) == (bound, headroom)


def test_the_longest_launch_is_the_suspect_and_has_its_own_shares():
    launches = [replace(LAUNCH, name="main", spills=9, matrix="mma", bytes=10**12), replace(LAUNCH, bytes=3 * 10**6)]
    timed, roofline = replace(timing(1010), launch_us=(1000, 10)), Roofline(3e8, 7e10, 3000, 700)
    assert "main spills 9 registers" in profile_of(timed, launches, roofline).summary
    assert [(s.bandwidth_share, s.compute_share) for s in launch_shares(timed, launches, roofline)] == [
        (0.1, 0.1),
        (0.1, 0),
    ]
