"""What the two SDKs share. Each retries rate limits, overload and time-outs by itself, until a stream opens."""

import math
from collections.abc import Mapping
from typing import Any

from autoforge.agents.backends.base import Backend, Transcript
from autoforge.errors import UsageError
from autoforge.journal import Ending, Request

PROBE_SECONDS = 20.0
# Providers have no common code for a request that is too long. Ours differ from the probe, which passed, in their
# size alone, so that is what a bad request means.
_ENDINGS: dict[int, Ending] = {
    **dict.fromkeys([401, 402, 403, 404], "denied"),
    **dict.fromkeys([400, 413, 422], "overlong"),
}


class Hosted(Backend):
    provider: str
    key_variable: str

    def __init__(self, model: str) -> None:
        self.model, self.name = model, f"{self.provider}/{model}"

    def require_key(self, key: str | None, advice: str = "") -> None:
        if not key:
            raise UsageError(f"{self.name} needs a key. Set {self.key_variable}{advice}.")
        if not (key.isascii() and key.isprintable()) or key != key.strip():
            raise UsageError(f"{self.key_variable} holds a line break, an outer space or a character that no key has.")

    @staticmethod
    def client_options(request: Request) -> dict[str, Any]:
        """A probe that gets no quick answer has nothing to say about the key, and must not hold up the run."""
        return {"timeout": PROBE_SECONDS, "max_retries": 0} if request.brief.role == "probe" else {}


def end_by_status(transcript: Transcript, status: int, headers: Mapping[str, str], words: str) -> None:
    """An error within a stream has the status 200."""
    transcript.end(_ENDINGS.get(status, "failed"), words if status == 200 else f"HTTP {status}: {words}")
    try:
        seconds = float(headers.get("retry-after", 0))
    except ValueError:
        return
    transcript.retry_after = seconds if math.isfinite(seconds) else 0.0


def end_by_error(transcript: Transcript, error: Exception) -> None:
    transcript.end("failed", f"{error} ({error.__cause__})" if error.__cause__ else str(error))
