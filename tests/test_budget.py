import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autoforge.budget import MAX_SECONDS, parse_duration
from autoforge.errors import UsageError


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("5m", 300),
        ("1h30m", 5400),
        (" 1H 30 min ", 5400),
        ("0.5m", 30),
        ("1_000", 1000),
        (2.5, 2.5),
    ],
)
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize("written", ["", "soon", "-5", "0", "0s", "nan", "inf", "5ms", "1h30", "9" * 400, float("nan")])
def test_what_is_no_duration(written):
    with pytest.raises(UsageError, match="is not a budget"):
        parse_duration(written)


UNITS = {"d": 86_400, " days": 86_400, "h": 3600, "HR": 3600, "m": 60, " min": 60, "s": 1, " seconds": 1}


@given(st.lists(st.tuples(st.integers(1, 360), st.sampled_from(list(UNITS))), min_size=1, max_size=4), st.booleans())
def test_a_duration_is_the_sum_of_its_parts(parts, is_spaced):
    written = (" " * is_spaced).join(f"{quarters / 4}{unit}" for quarters, unit in parts)
    assert parse_duration(written) == sum(quarters / 4 * UNITS[unit] for quarters, unit in parts)


@given(st.text("0159._ -+ehmsdin٣", max_size=12) | st.text() | st.floats() | st.integers())
def test_anything_gives_a_usable_time_or_a_usage_error(written):
    with contextlib.suppress(UsageError):
        assert 0 < parse_duration(written) <= MAX_SECONDS
