import pytest

from autoforge.budget import parse_duration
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
