"""Sorts a store's history into what still counts and what is only a hint."""

from collections import defaultdict
from collections.abc import Iterable

from autoforge.kernel import Kernel
from autoforge.records import TIMED_OUT, Config, Environment, Record, Trial, judged
from autoforge.store.reader import History, Stored
from autoforge.task.model import Task

HINTS_PER_WORKLOAD = 4


def read_seeds(task: Task) -> list[Kernel]:
    """The user's own seeds are trusted. Ours must pass without trust."""
    own = [Kernel.read(path, task.pythonpath, origin="seed", trusted=True) for path in task.seeds]
    return own + [Kernel.read(path, origin="seed", trusted=False) for path in task.bundled_seeds]


def current_kernels(history: History, seeds: Iterable[Kernel]) -> list[Kernel]:
    """The seeds, and the stored kernels that were given by hand and have not been edited since."""
    kernels = {seed.id: seed for seed in seeds}
    for key, kernel in history.kernels.items():
        if key not in kernels and kernel.origin != "seed" and not kernel.was_edited():
            kernels[key] = kernel
    return list(kernels.values())


def counting(history: History, task: Task, environment: Environment, timeout: float = 0.0) -> list[Record]:
    """A kernel that timed out gets another chance once a run allows it longer."""
    own = [stored for stored in history.results if stored.definition == task.key]
    longest = max([timeout, *(stored.timeout for stored in own)])
    here = (stored for stored in own if stored.environment.key == environment.key or _rules_out(stored, environment))
    return [stored.record for stored in here if stored.timeout == longest or not _timed_out(stored.record)]


def hints(history: History) -> dict[str, list[Config]]:
    """Each workload's fastest configs, from any card, compiler or version of the task and its kernels."""
    fastest: dict[str, dict[tuple[str, str, str], tuple[float, Config]]] = defaultdict(dict)
    for stored in history.results:
        if isinstance(trial := stored.record, Trial) and trial.timing:
            setting = stored.definition, stored.environment.key, trial.variant.kernel
            best = fastest[trial.workload].get(setting)
            if best is None or trial.timing.us < best[0]:
                fastest[trial.workload][setting] = trial.timing.us, trial.variant.config
    return {
        key: [config for _, config in reversed(best.values())][:HINTS_PER_WORKLOAD] for key, best in fastest.items()
    }


def _rules_out(stored: Stored, environment: Environment) -> bool:
    """What a compiler refused on one machine, the same compiler refuses on another."""
    theirs, record = stored.environment, stored.record
    if not isinstance(record, Trial) or (record.verdict.status, record.verdict.stage) != ("rejected", "compile"):
        return False
    return (theirs.gpu.target, theirs.triton) == (environment.gpu.target, environment.triton)


def _timed_out(record: Record) -> bool:
    return any(TIMED_OUT in (verdict.reason or "") for _, verdict in judged(record))
