"""Replays recorded search spaces on a CPU: what does it cost to bring every case within 2% of its optimum?

    python -m benchmarks.replay SPACE.jsonl... [--seeds 40] [--noise 0.01] [--width 1]

A space has one row for each case and config: `case`, `config`, `us` (null if it failed) and `compile_s`.
Every search starts from the same random config, pays for each config's compile once and for each timing, and sees
times with noise. A case is done once one of its four leaders, which a final race would decide among, is truly
within 2%. The rivals:

    random        times each config at every case
    plain TPE     Optuna's defaults, with one study after another, each stopped the moment that its case is done
    shared TPE    the studies take turns, and each config is timed at every case and told to them all

TPE's repeats cost it nothing.
"""

import argparse
import collections
import json
import math
import random
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from autoforge.kernel import Kernel
from autoforge.records import Config, Interface, Timing, Trial, Variant, Verdict
from autoforge.search.archive import Archive
from autoforge.search.proposer import Candidate
from autoforge.search.standings import FINALISTS
from autoforge.search.tuner import Tuner
from autoforge.sources import canonical
from autoforge.task.load import load_task
from autoforge.task.model import Size, Workload
from benchmarks.common import print_table

WITHIN = 1.02
TIMING_SECONDS, REPLAYS = 0.04, 9  # what a trial costs beyond its replays, and how many it makes
MAX_REPEATS = 5  # in a row, after which TPE is given a random config, so that it can't stall


@dataclass(frozen=True)
class Recorded:
    times: list[dict[str, float | None]]  # for each case, by config
    compile_seconds: dict[str, float]
    configs: list[Config]

    @classmethod
    def read(cls, path: Path) -> "Recorded":
        rows = [json.loads(line) for line in path.read_text().splitlines() if line.strip()]
        times: dict[str, dict[str, float | None]] = collections.defaultdict(dict)
        for row in rows:
            times[canonical(row["case"])][canonical(row["config"])] = row["us"]
        configs = {canonical(row["config"]): row["config"] for row in rows}
        return cls([*times.values()], {canonical(r["config"]): r["compile_s"] for r in rows}, [*configs.values()])

    @cached_property
    def distributions(self) -> dict[str, BaseDistribution]:
        return {name: CategoricalDistribution(values) for name, values in self.space.items()}

    @cached_property
    def space(self) -> dict[str, list[Any]]:
        return {name: list(dict.fromkeys(config[name] for config in self.configs)) for name in self.configs[0]}


class Replay:
    """One search's view of a space, and its bill."""

    def __init__(self, recorded: Recorded, seed: int, noise: float, width: int) -> None:
        self.recorded, self.width, self._noise = recorded, width, noise
        self.random = random.Random(seed)
        self.default = self.random.choice(recorded.configs)
        self.cases = range(len(recorded.times))
        self.seconds = 0.0
        self.seen: list[dict[str, float | None]] = [{} for _ in self.cases]
        self._optima = [min(filter(None, times.values())) for times in recorded.times]
        self._compiled: set[str] = set()

    def time(self, config: Config, case: int) -> float | None:
        if (key := canonical(config)) not in self.seen[case]:
            self.seconds += 0.0 if key in self._compiled else self.recorded.compile_seconds.get(key, 0.0)
            self._compiled.add(key)
            us = self.recorded.times[case].get(key)
            self.seconds += TIMING_SECONDS + REPLAYS * us / 1e6 if us else 0.0
            self.seen[case][key] = us and us * self.random.lognormvariate(0, self._noise)
        return self.seen[case][key]

    def regret(self, case: int) -> float:
        leaders = sorted((us, key) for key, us in self.seen[case].items() if us)[:FINALISTS]
        return (
            min((self.recorded.times[case][key] or math.inf for _, key in leaders), default=math.inf)
            / self._optima[case]
        )

    def is_done(self) -> bool:
        return all(self.regret(case) <= WITHIN for case in self.cases)


def ours(replay: Replay, again: bool = True) -> Iterator[None]:
    """It yields after each config."""
    workloads = [Workload(Size({"case": case}, {}, "float16"), {}) for case in replay.cases]
    kernel = Kernel("")
    archive = Archive(replace(load_task("rms_norm"), workloads=tuple(workloads)), [kernel])
    archive.describe(kernel.id, Interface(replay.recorded.space, replay.default))
    spent = -1.0
    while replay.seconds > spent and (again or spent < 0):  # if it stops too soon, it is run again, as a user would
        spent = replay.seconds
        tuner, flying = Tuner(archive, workloads, seed=replay.random.getrandbits(32)), collections.deque[Candidate]()
        while True:
            while len(flying) < replay.width and (candidate := tuner.ask()):
                flying.append(candidate)
            if not flying:
                break
            candidate = flying.popleft()
            trials = [_trial(replay, candidate, workload) for workload in candidate.workloads]
            for trial in trials:
                archive.add(trial)
            tuner.tell(candidate.id, trials)
            yield


def _trial(replay: Replay, candidate: Candidate, workload: Workload) -> Trial:
    config = candidate.config or {}
    us, variant = replay.time(config, workload.size.dims["case"]), Variant(candidate.kernel.id, config)
    verdict, timing = (Verdict(), Timing(us, us, us, REPLAYS)) if us else (Verdict("rejected", "compile"), None)
    seconds = replay.recorded.compile_seconds.get(canonical(config), 0.0)
    return Trial(variant, verdict, workload.key, False, timing=timing, compile_seconds=seconds)


def random_search(replay: Replay) -> Iterator[None]:
    for config in [replay.default, *replay.random.sample(replay.recorded.configs, len(replay.recorded.configs))]:
        for case in replay.cases:
            replay.time(config, case)
        yield


def shared_tpe(replay: Replay) -> Iterator[None]:
    studies, untried = _studies(replay), {canonical(config): config for config in replay.recorded.configs}
    config = replay.default
    for turn in range(len(untried)):
        config = _suggestion(replay, studies[turn % len(studies)], untried) if turn else config
        del untried[canonical(config)]
        for case, study in enumerate(studies):
            _tell(replay, study, config, case)
        yield


def plain_tpe(replay: Replay) -> Iterator[None]:
    for case, study in enumerate(_studies(replay)):
        untried, config = {canonical(config): config for config in replay.recorded.configs}, replay.default
        while True:
            del untried[canonical(config)]
            _tell(replay, study, config, case)
            yield
            if replay.regret(case) <= WITHIN or not untried:
                break
            config = _suggestion(replay, study, untried)


def _studies(replay: Replay) -> list[optuna.Study]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return [
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=replay.random.getrandbits(32)))
        for _ in replay.cases
    ]


def _tell(replay: Replay, study: optuna.Study, config: Config, case: int) -> None:
    us = replay.time(config, case) or math.inf
    study.add_trial(optuna.create_trial(params=config, distributions=replay.recorded.distributions, value=us))


def _suggestion(replay: Replay, study: optuna.Study, untried: dict[str, Config]) -> Config:
    for _ in range(MAX_REPEATS):
        trial = study.ask(replay.recorded.distributions)
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        if canonical(trial.params) in untried:
            return trial.params
    return replay.random.choice(list(untried.values()))


def cost(search: Callable[[Replay], Iterator[None]], replay: Replay) -> float:
    for _ in search(replay):
        if replay.is_done():
            break
    return replay.seconds


def own_stop(replay: Replay) -> tuple[float, float]:
    """The cost, and the worst case's time over its optimum, when nobody tells the tuner that it is done."""
    collections.deque(ours(replay, again=False), maxlen=0)
    return replay.seconds, max(map(replay.regret, replay.cases))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--noise", type=float, default=0.01, help="the deviation of a timing, as a share of it")
    parser.add_argument("--width", type=int, default=1, help="how many of our configs are in flight at once")
    options, rows = parser.parse_args(), []
    for path in options.spaces:
        recorded, seeds = Recorded.read(path), range(options.seeds)
        means = [
            statistics.mean(cost(search, Replay(recorded, seed, options.noise, options.width)) for seed in seeds)
            for search in (ours, random_search, plain_tpe, shared_tpe)
        ]
        rivals = [f"{theirs:.0f} ({means[0] / theirs:.2f})" for theirs in means[1:]]
        stops = [own_stop(Replay(recorded, seed, options.noise, options.width)) for seed in seeds]
        stop = (
            f"{statistics.mean(s for s, _ in stops):.0f}, done in {sum(r <= WITHIN for _, r in stops)} of {len(stops)}"
        )
        rows.append([path.stem, len(recorded.times), len(recorded.configs), f"{means[0]:.0f}", *rivals, stop])
    print("Mean seconds, with ours as a share of each rival's:\n")
    print_table(["Space", "Cases", "Configs", "Ours", "Random", "Plain TPE", "Shared TPE", "At our own stop"], rows)


if __name__ == "__main__":
    main()
