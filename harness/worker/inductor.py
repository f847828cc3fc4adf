"""Makes torch.compile's choice among its configs a fair one, since a bad choice would pass for our speed-up."""

import functools
from typing import Any

ROUNDS = 4


@functools.cache
def tune_in_rounds() -> None:
    """Inductor times each config once. A fast one then waits for a busy host, and may lose to a slow one."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner  # slow to import

    once: Any = CachingAutotuner.benchmark_all_configs

    def in_rounds(self: Any, *args: Any, **kwargs: Any) -> dict[Any, float]:
        rounds = [once(self, *args, **kwargs) for _ in range(ROUNDS)]
        return {launcher: min(times[launcher] for times in rounds) for launcher in rounds[0]}

    CachingAutotuner.benchmark_all_configs = in_rounds  # type: ignore[method-assign]
