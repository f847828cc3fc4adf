"""A run's models, with the caps and templates that they share. It lasts across the run's tasks."""

import secrets
import time
from collections.abc import Sequence

from autoforge.agents.backends import open_backend
from autoforge.agents.backends.base import Transcript
from autoforge.agents.backends.hosted import Hosted
from autoforge.agents.backends.mailbox import Replay
from autoforge.agents.ledger import Charge, Ledger, most_usage
from autoforge.agents.model import Model
from autoforge.agents.options import Ablation, Mechanisms, ModelOptions
from autoforge.agents.prices import price_of
from autoforge.agents.templating import Templates
from autoforge.errors import UsageError, suggest
from autoforge.journal import Brief, Entry, Request
from autoforge.results import ModelUse

PROBE_TOKENS = 16


class Team:
    def __init__(self, models: Sequence[Model], options: ModelOptions) -> None:
        self.models, self.ledger, self.templates = models, Ledger(options), Templates(options.prompts)
        self.mechanisms = options.mechanisms if isinstance(options, Ablation) else Mechanisms()
        self.unstored: list[Entry] = []  # the probes, which come before any store is open

    @classmethod
    def assemble(cls, llm: Sequence[str], options: ModelOptions) -> "Team":
        """Raises for any mistake that would keep a model from working, a refused key and an unknown model included."""
        for name in options.prices.keys() - set(llm):
            raise UsageError(f"a price is given for '{name}', which is no --llm of this run. {suggest(name, llm)}")
        backends = {written: open_backend(written) for written in llm}
        if len(backends) > 1 and any(isinstance(backend, Replay) for backend in backends.values()):
            raise UsageError("a replay follows its recording, so it takes no other --llm beside it.")
        models = [Model(backend, price_of(backend, options.prices.get(key))) for key, backend in backends.items()]
        for model in models:
            if model.price is None and options.max_cost is not None and options.max_tokens is None:
                raise UsageError(
                    f"--max-cost can't be kept, because the price of {model.name} is unknown. Give it with --price "
                    "IN,OUT, in dollars for a million tokens, or cap the tokens with --max-tokens."
                )
        team = cls(models, options)
        for model in models:
            if isinstance(model.backend, Hosted):
                team._probe(model, model.backend)
        return team

    @property
    def replay(self) -> Replay | None:
        return next((model.backend for model in self.models if isinstance(model.backend, Replay)), None)

    def allow(self, share: float) -> None:
        """Open this much of each cap, as a task begins."""
        self.ledger.share = share
        for model in self.models:
            model.capped = None

    def uses(self) -> list[ModelUse]:
        return [model.use() for model in self.models]

    def _probe(self, model: Model, backend: Hosted) -> None:
        """A call of a few tokens, since a compatible server may have no other endpoint. An outage is no mistake."""
        request = Request(f"probe-{secrets.token_hex(4)}", model.name, Brief("probe"), prompt="Reply with: OK")
        most = Charge.of(most_usage(request.text, PROBE_TOKENS), model.price, calls=0)
        if self.ledger.exceeded_by(most):
            return
        transcript, began = Transcript(), time.monotonic()
        backend.complete(request, PROBE_TOKENS, transcript)
        reply = model.reply_from(request, transcript, time.monotonic() - began)
        if reply.ending in ("denied", "overlong"):
            raise UsageError(
                f"{model.name} was refused ({reply.detail}). Check the model's name and {backend.key_variable}."
            )
        model.account(reply)
        self.ledger.set(request.id, most if reply.usage.estimated else Charge.of(reply.usage, model.price, calls=0))
        self.unstored += [request, reply]
