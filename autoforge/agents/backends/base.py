"""What every back end offers."""

import abc
import threading
from dataclasses import dataclass, field

from autoforge.journal import Ending, Request, Usage

MAX_REPLY_BYTES = 1 << 20


@dataclass
class Transcript:
    """One call as it goes on. Until a back end ends it in some other way, it has failed."""

    text: str = ""
    reasoning: str = ""  # billed, and no part of the reply
    usage: Usage | None = None
    billable: bool = False  # the model has begun its work
    ending: Ending = "failed"
    detail: str | None = "the reply broke off before its end"
    retry_after: float = 0.0
    stop: threading.Event = field(default_factory=threading.Event)  # set when the reply is no longer wanted

    def end(self, ending: Ending, detail: str | None = None) -> None:
        self.ending, self.detail = ending, detail


class Backend(abc.ABC):
    name: str

    @abc.abstractmethod
    def complete(self, request: Request, max_tokens: int, transcript: Transcript) -> None:
        """Runs on a thread of its own. A provider's fault ends the transcript, and is never raised."""
