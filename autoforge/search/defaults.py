"""What a user has without us, which is what a gain is measured against."""

from collections.abc import Sequence

from autoforge.records import Config, Variant
from autoforge.search.archive import Archive
from autoforge.task.model import Workload


def own_variant(archive: Archive, kernel: str, workload: Workload) -> Variant:
    """The default config, with each `@triton.autotune` list at the fastest of its configs that has been timed."""
    interface, trials = archive.interfaces[kernel], archive.trials[workload.key]
    config = dict(interface.default)
    for listed in _lists(interface.listed):
        tried = (trials.get(Variant(kernel, interface.default | each).key) for each in listed)
        timed = [(trial.us, each) for trial, each in zip(tried, listed, strict=True) if trial and trial.us]
        config |= min(timed, key=lambda pair: pair[0])[1] if timed else {}
    return Variant(kernel, config)


def _lists(listed: Sequence[Config]) -> list[list[Config]]:
    by_kernel: dict[str, list[Config]] = {}
    for config in listed:
        by_kernel.setdefault(next(iter(config)).rpartition(".")[0], []).append(config)
    return list(by_kernel.values())
