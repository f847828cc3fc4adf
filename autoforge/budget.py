"""A run's allowance of wall time."""

import math
import re
import time

from autoforge.errors import UsageError

MAX_SECONDS = 366 * 86_400
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
_SPELLINGS = r"days?|d|hours?|hrs?|h|minutes?|mins?|m|seconds?|secs?|s"
_NUMBER = r"[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+"


def parse_duration(written: str | float, what: str = "budget") -> float:
    """Seconds, from `90`, `90s`, `5m` or `1h30m`."""
    text, seconds = str(written).strip().lower(), math.nan
    if isinstance(written, int | float):
        seconds = written
    elif re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif re.fullmatch(rf"(?:(?:{_NUMBER}) *(?:{_SPELLINGS}) *)+", text):
        parts = re.findall(rf"({_NUMBER}) *({_SPELLINGS})", text)
        seconds = sum(float(number) * _UNITS[unit[0]] for number, unit in parts)
    if not 0 < seconds <= MAX_SECONDS:
        raise UsageError(f"'{written}' is not a {what}. Give a positive time up to a year: 90, 90s, 5m or 1h30m.")
    return float(seconds)


class Budget:
    def __init__(self, seconds: float) -> None:
        self.seconds, self._began = seconds, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def left(self) -> float:
        return self.seconds - self.elapsed
