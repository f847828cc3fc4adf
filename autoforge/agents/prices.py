"""What a call costs. An unknown price is None, and never zero."""

import math
from collections.abc import Callable

from autoforge.agents.backends.base import Backend
from autoforge.agents.backends.hosted import Hosted
from autoforge.agents.backends.mailbox import Replay
from autoforge.errors import UsageError
from autoforge.journal import Usage

Price = Callable[[Usage], float]  # in US dollars

CACHE_READ, CACHE_WRITE = 0.1, 1.25  # of the input price, at Anthropic


def price_of(backend: Backend, given: tuple[float, float] | None) -> Price | None:
    """`given` is for a million tokens in, and a million out."""
    if given is not None:
        return _given(backend, *given)
    if isinstance(backend, Replay):
        return lambda _: 0.0
    return _listed(backend) if isinstance(backend, Hosted) else None


def _given(backend: Backend, per_input: float, per_output: float) -> Price:
    if not all(math.isfinite(rate) and rate >= 0 for rate in (per_input, per_output)):
        raise UsageError(f"the price of {backend.name} must be two numbers that are not negative.")
    # Other providers' discounts vary, and a cap is safer for leaving them out.
    read = CACHE_READ if isinstance(backend, Hosted) and backend.provider == "anthropic" else 1.0

    def price(usage: Usage) -> float:
        inputs = usage.input + (read - 1) * usage.cache_read + (CACHE_WRITE - 1) * usage.cache_write
        return (inputs * per_input + usage.output * per_output) / 1e6

    return price


def _listed(backend: Hosted) -> Price | None:
    import genai_prices  # slow to import. It reads only the data that it ships with.

    def price(usage: Usage) -> float:
        counts = genai_prices.Usage(
            input_tokens=max(usage.input, usage.cache_read + usage.cache_write),
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
        )
        return float(genai_prices.calc_price(counts, backend.model, provider_id=backend.provider).total_price)

    try:
        return price if price(Usage(1000, 1000)) else None
    except LookupError:
        return None
