"""The caps on a run's model calls. A call holds the most that it could cost until it is known what it did."""

import math
from dataclasses import dataclass

from autoforge.agents.options import ModelOptions
from autoforge.agents.prices import Price
from autoforge.errors import UsageError
from autoforge.journal import Usage

FRAMING_TOKENS = 64  # that a provider puts around the messages


@dataclass(frozen=True)
class Charge:
    usd: float = 0.0  # of the models with a price. The others are held by the cap on tokens.
    tokens: int = 0
    calls: int = 0

    @classmethod
    def of(cls, usage: Usage, price: Price | None, calls: int) -> "Charge":
        return cls(price(usage) if price else 0.0, usage.input + usage.output, calls)


def most_usage(prompt: str, output: int) -> Usage:
    """A token is at least one byte, and the dearest way to read one is to write it to the cache."""
    tokens = len(prompt.encode()) + FRAMING_TOKENS
    return Usage(tokens, output, cache_write=tokens)


class Ledger:
    def __init__(self, options: ModelOptions) -> None:
        caps = {"--max-cost": options.max_cost, "--max-tokens": options.max_tokens, "--max-calls": options.max_calls}
        for flag, cap in caps.items():
            if cap is not None and not 0 <= cap < math.inf:
                raise UsageError(f"{flag} must be a number that is not negative, and {cap} is not that.")
        self._caps = {flag: math.inf if cap is None else cap for flag, cap in caps.items()}
        self._charges: dict[str, Charge] = {}
        self.share = 1.0  # of each cap that may be used so far, when later tasks are to have theirs

    @property
    def calls_left(self) -> float:
        return self._caps["--max-calls"] * self.share - sum(charge.calls for charge in self._charges.values())

    def set(self, request: str, charge: Charge) -> None:
        self._charges[request] = charge

    def exceeded_by(self, charge: Charge) -> str | None:
        """The flag whose cap has no room for one more charge."""
        charges = [*self._charges.values(), charge]
        totals = sum(c.usd for c in charges), sum(c.tokens for c in charges), sum(c.calls for c in charges)
        caps = zip(self._caps.items(), totals, strict=True)
        return next((flag for (flag, cap), total in caps if total > cap * self.share), None)
