from types import SimpleNamespace

from torch._inductor.runtime.triton_heuristics import CachingAutotuner

from autoforge.harness.worker.inductor import tune_in_rounds


def test_a_config_that_was_unlucky_once_still_wins(monkeypatch):
    unlucky = iter([{"good": 0.14, "bad": 0.13}])

    def time_all(self, tensor, *, size):
        return next(unlucky, {"good": 0.09, "bad": 0.13})

    monkeypatch.setattr(CachingAutotuner, "benchmark_all_configs", time_all)
    tune_in_rounds.__wrapped__()
    assert CachingAutotuner.benchmark_all_configs(SimpleNamespace(), None, size=1) == {"good": 0.09, "bad": 0.13}
