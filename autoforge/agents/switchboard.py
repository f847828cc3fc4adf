"""Model calls in flight, each on a thread of its own. A reply is stored by the thread that receives it."""

import queue
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from autoforge.agents.backends.base import Transcript
from autoforge.agents.ledger import Charge, Ledger, most_usage
from autoforge.agents.model import REPLY_TOKENS, Model
from autoforge.journal import UNANSWERED, Entry, Reply, Request
from autoforge.kernel import Kernel

FEWEST_REPLY_TOKENS = 2000  # fewer would cut most kernels short
CLOSING_SECONDS = 1.0


class Note(Protocol):
    """Adds to the store."""

    def __call__(self, entries: Sequence[Entry], kernels: Iterable[Kernel] = ()) -> None: ...


@dataclass
class _Call:
    model: Model
    request: Request
    max_tokens: int
    brevity: int
    calls: int  # toward the cap, which a prompt from an earlier run is not
    transcript: Transcript = field(default_factory=Transcript)
    began: float = field(default_factory=time.monotonic)
    ended: threading.Event = field(default_factory=threading.Event)

    def most(self, output: int) -> Charge:
        return Charge.of(most_usage(self.request.text, output), self.model.price, self.calls)


class Switchboard:
    def __init__(self, task: str, ledger: Ledger, store: Note) -> None:
        self._task, self._ledger, self._store = task, ledger, store
        self._calls: dict[str, _Call] = {}
        self._arrivals: queue.SimpleQueue[Reply | BaseException] = queue.SimpleQueue()
        self._lock = threading.RLock()

    def place(self, model: Model, request: Request, parents: Sequence[Kernel], brevity: int) -> bool:
        """False if a cap has no room for the call. With nothing in flight that could make some, the model is done."""
        call = _Call(model, request, REPLY_TOKENS[brevity], brevity, calls=1)
        with self._lock:
            while flag := self._ledger.exceeded_by(call.most(call.max_tokens)):
                if self._calls:
                    return False
                if call.max_tokens == FEWEST_REPLY_TOKENS:
                    model.capped = flag
                    return False
                call.max_tokens = max(call.max_tokens * 3 // 4, FEWEST_REPLY_TOKENS)
            self._ledger.set(request.id, call.most(call.max_tokens))
        self._store([request], parents)
        if model.mailbox:
            model.mailbox.post(request, self._task)
        self._begin(call)
        return True

    def resume(self, prompts: Sequence[tuple[Model, Request]]) -> None:
        """Watch prompts that an earlier run left in mailboxes, and take in the replies that are there already."""
        calls = [_Call(model, request, 0, 0, calls=0) for model, request in prompts]
        answered = [call for call in calls if call.model.mailbox and call.model.mailbox.is_answered(call.request)]
        for call in calls:
            self._begin(call)
        for call in answered:
            call.ended.wait(10 * CLOSING_SECONDS)

    def arrivals(self) -> list[Reply]:
        replies = []
        while not self._arrivals.empty():
            if isinstance(arrival := self._arrivals.get(), BaseException):
                raise arrival
            replies.append(arrival)
        return replies

    def close(self) -> None:
        """End the calls in flight, and store what they had said and cost. A mailbox keeps its prompts."""
        with self._lock:
            calls = list(self._calls.values())
            for call in calls:
                call.transcript.stop.set()
        deadline = time.monotonic() + CLOSING_SECONDS
        for call in calls:
            call.ended.wait(max(deadline - time.monotonic(), 0))
            self._settle(call)

    def _begin(self, call: _Call) -> None:
        with self._lock:
            self._calls[call.request.id] = call
            call.model.waiting += 1
        threading.Thread(target=self._work, args=[call], daemon=True).start()

    def _work(self, call: _Call) -> None:
        try:
            call.model.backend.complete(call.request, call.max_tokens, call.transcript)
            self._settle(call)
        except BaseException as error:  # our own bug, or a store that can't be written
            self._arrivals.put(error)
        finally:
            call.ended.set()

    def _settle(self, call: _Call) -> None:
        model, transcript = call.model, call.transcript
        with self._lock:
            is_cut_off = transcript.stop.is_set() and transcript.ending == "failed"
            if self._calls.pop(call.request.id, None) is None or (is_cut_off and model.mailbox):
                return
            model.waiting -= 1
            if is_cut_off:
                transcript.end("failed", "the run ended first")
            reply = model.reply_from(call.request, transcript, time.monotonic() - call.began)
            self._store([reply])
            self._ledger.set(reply.request, _charge(call, reply))
            model.account(reply)
            if not is_cut_off:
                model.learn(reply, call.brevity, transcript.retry_after)
            self._arrivals.put(reply)


def _charge(call: _Call, reply: Reply) -> Charge:
    """A cap can't rest on an estimate, so a call without a count is charged the most that it could have used."""
    calls = 0 if reply.ending in UNANSWERED else call.calls
    if not reply.usage.estimated:
        return Charge.of(reply.usage, call.model.price, calls)
    said = len((call.transcript.reasoning + call.transcript.text).encode(errors="replace"))
    output = said if reply.ending == "complete" else max(said, call.max_tokens)
    return Charge.of(most_usage(call.request.text, output), call.model.price, calls)
