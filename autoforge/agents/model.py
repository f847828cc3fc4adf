"""One `--llm`: its back end, its price, what it has used, and whether it is worth asking."""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from autoforge.agents.backends.base import Backend, Transcript
from autoforge.agents.backends.mailbox import Mailbox, Replay
from autoforge.agents.prices import Price
from autoforge.agents.scrubbing import scrub
from autoforge.errors import counted
from autoforge.journal import UNANSWERED, Reply, Request, Usage
from autoforge.results import ModelUse

REPLY_TOKENS = (32_000, 12_000, 4_000)  # for each degree of brevity
BYTES_PER_TOKEN = 3  # about right for code, where a back end gives no count
DOWN_AFTER = 3  # failures in a row, each after the SDK's own retries and a rest
FIRST_REST_SECONDS, LONGEST_REST_SECONDS = 2.0, 300.0
BARREN_AFTER = 12  # replies in a row with no new kernel


class Model:
    def __init__(self, backend: Backend, price: Price | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.backend, self.name, self.price, self._clock = backend, scrub(backend.name), price, clock
        self.mailbox = backend if isinstance(backend, Mailbox) else None
        self.brevity = 0  # rises when the provider finds a request too long
        self.retired: str | None = None  # why it will not be asked again
        self.capped: str | None = None  # the flag whose cap has no room for it, in this task
        self.waiting = 0  # calls in flight
        self._replies: list[Reply] = []
        self._answer_seconds: list[float] = []
        self._failures, self._barren, self._rests_until, self._last_failure = 0, 0, 0.0, ""

    @property
    def is_down(self) -> bool:
        """It is still tried now and then, but no run waits for it."""
        return self._failures >= DOWN_AFTER

    def is_ready(self, seconds_left: float) -> bool:
        """A call that the run's end would cut off is money lost. A mailbox's reply keeps."""
        usual = statistics.median(self._answer_seconds) if self._answer_seconds else 0.0
        has_time = bool(self.mailbox) or seconds_left > usual
        return not (self.retired or self.capped or self._is_resting) and has_time

    @property
    def is_worth_waiting_for(self) -> bool:
        return self._is_resting and not (self.retired or self.capped or self.is_down)

    @property
    def _is_resting(self) -> bool:
        return self._clock() < self._rests_until

    def reply_from(self, request: Request, transcript: Transcript, seconds: float) -> Reply:
        usage = transcript.usage or Usage(estimated=transcript.billable)
        if usage.estimated:
            said = transcript.reasoning + transcript.text
            usage = replace(usage, input=usage.input or _estimate(request.text), output=_estimate(said))
        usd = self.price(usage) if self.price else None
        detail = transcript.detail and scrub(transcript.detail)[:400]
        return Reply(request.id, scrub(transcript.text), transcript.ending, detail, usage, usd, round(seconds, 2))

    def account(self, reply: Reply) -> None:
        self._replies.append(reply)

    def learn(self, reply: Reply, brevity: int, retry_after: float) -> None:
        """From the end of a call that was made at some brevity."""
        if reply.ending not in UNANSWERED:
            self._failures = 0
            self._answer_seconds.append(reply.seconds)
        elif reply.ending == "overlong" and brevity + 1 < len(REPLY_TOKENS):
            self.brevity = max(self.brevity, brevity + 1)
        elif reply.ending != "failed":
            what = "even its shortest prompt" if reply.ending == "overlong" else "a request"
            self.retired = f"It is no longer asked, since it refused {what} ({reply.detail})."
        elif not self._is_resting:  # calls that fail together count once
            rest = min(FIRST_REST_SECONDS * 2 ** min(self._failures, 16), LONGEST_REST_SECONDS)
            self._failures, self._last_failure = self._failures + 1, reply.detail or ""
            self._rests_until = self._clock() + max(rest, retry_after)

    def learn_yield(self, problem: str | None) -> None:
        """From a reply that was to hold a new kernel."""
        self._barren = self._barren + 1 if problem else 0
        if self._barren >= BARREN_AFTER:
            self.retired = (
                f"It is no longer asked, after {BARREN_AFTER} replies with no new kernel. In the last, {problem}."
            )

    def use(self) -> ModelUse:
        replies = list(self._replies)
        tokens = sum(reply.usage.input for reply in replies), sum(reply.usage.output for reply in replies)
        usd = round(sum(reply.usd or 0.0 for reply in replies), 6) if self.price else None
        return ModelUse(self.name, len(self._answer_seconds), *tokens, usd, " ".join(self._notes(replies)) or None)

    def _notes(self, replies: list[Reply]) -> list[str]:
        notes = [self.retired] if self.retired else []
        if self.capped:
            notes.append(f"{self.capped} leaves no room for another call.")
        if self._failures and not self.retired:
            state = "The provider is down" if self.is_down else "Its last call failed"
            notes.append(f"{state} ({self._last_failure}), and the run goes on without it.")
        if self.mailbox and self.waiting:
            notes.append(f"Waiting for the reply to {counted(self.waiting, 'prompt')} in {self.mailbox.folder}.")
        if isinstance(self.backend, Replay):
            notes.append("This is a replay of recorded replies, and no model was called.")
        if any(reply.usage.estimated for reply in replies):
            notes.append("Tokens that were not reported are estimated from the text.")
        return notes


def _estimate(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)
