"""A store of made-up results, to measure and to test the report with. None of its times was measured."""

import contextlib
import math
import random
from dataclasses import replace
from pathlib import Path

from autoforge.harness.targets import TARGETS
from autoforge.journal import Appraisal, Attempt, Brief, Idea, Reply, Request, Usage
from autoforge.kernel import Kernel
from autoforge.records import (
    Climb,
    Config,
    Entrant,
    Environment,
    Interface,
    Launch,
    Peer,
    Race,
    Roofline,
    Timing,
    Trial,
    Variant,
    Verdict,
)
from autoforge.store.writer import Writer
from autoforge.task.load import BUNDLED_SEEDS
from autoforge.task.model import Task, Workload

SPACE = {
    "BLOCK_M": [16, 32, 64, 128, 256],
    "BLOCK_N": [16, 32, 64, 128, 256],
    "GROUP": [1, 2, 4, 8, 16, 32],
    "num_warps": [2, 4, 8, 16],
    "num_stages": [1, 2, 3, 4, 5],
}
INTERFACE = Interface(SPACE, {name: values[1] for name, values in SPACE.items()})


def made_up_card(name: str = "Made-up card", timed: bool = True) -> Environment:
    return Environment(replace(TARGETS["sm90"], name=name), timed, "2.11.0", "3.6.0")


def fill(store: Path, task: Task, environment: Environment, kernels: int, trials: int, words: str = "a change") -> None:
    """One run in which a model writes kernels, which share the trials. `words` go wherever a model's text would."""
    with contextlib.closing(Writer(store, "optimize", task, environment, 20.0)) as writer:
        search = _Search(writer, task, environment.timed, words)
        is_wrong = [number % 4 == 3 for number in range(kernels)]
        shares = [trials // is_wrong.count(False) + (n < trials % is_wrong.count(False)) for n in range(kernels)]
        for wrong in is_wrong:
            kernel = search.write_kernel(wrong)
            if not wrong:
                search.tune(kernel, shares.pop(0))
        search.finish()


class _Search:
    def __init__(self, writer: Writer, task: Task, timed: bool, words: str) -> None:
        self._writer, self._task, self._timed, self._words = writer, task, timed, words
        self._random = random.Random(0)
        self._kernels: dict[str, Kernel] = {}
        self._pace: dict[str, float] = {}
        self._leaders: dict[str, tuple[float, Variant]] = {}

    def write_kernel(self, is_wrong: bool) -> Kernel:
        key, words = f"{self._task.name}-{len(self._kernels)}", self._words
        parent = self._random.choice(list(self._kernels.values())[-6:]) if self._kernels else None
        lines = (parent.source if parent else (BUNDLED_SEEDS / "attention/flash.py").read_text()).split("\n")
        lines[self._random.randrange(len(lines))] = f"# {key}: {words}"
        kernel = Kernel("\n".join(lines), origin="model", parents=(parent.id,) if parent else ())
        self._kernels[kernel.id] = kernel
        self._pace[kernel.id] = self._pace[parent.id] ** 0.97 * self._random.uniform(0.85, 1.1) if parent else 2.0
        verdict = Verdict("rejected", "numerics", f"8 values are off: {words}") if is_wrong else Verdict()
        journal = [
            Idea(key, parent.id if parent else kernel.id, f"stalls: {words}", f"try this: {words}", 1.2),
            Request(key, "made-up/model", Brief("edit" if parent else "draft", kernel.parents, key), prompt=words),
            Reply(key, kernel.source, usage=Usage(9000, 1500), usd=0.05),
            Attempt(key, kernel.id, words),
            Appraisal(key, verdict.status, verdict.reason, self._timed, None, 0.0),
        ]
        self._writer.note(journal, [kernel])  # type: ignore[arg-type]
        self._climb(Variant(kernel.id, INTERFACE.default), verdict)
        return kernel

    def tune(self, kernel: Kernel, trials: int) -> None:
        workloads, config = self._task.workloads, INTERFACE.default
        for number in range(trials):
            workload = workloads[number % len(workloads)]
            if number and workload is workloads[0]:
                config = {name: self._random.choice(values) for name, values in SPACE.items()}
            self._writer.add(self._trial(Variant(kernel.id, config), workload), [kernel])

    def finish(self) -> None:
        for workload in self._task.workloads if self._timed else ():
            us, leader = self._leaders[workload.key]
            peers = (Peer("eager", "baseline", _timing(3 * us)), Peer("torch.compile", "baseline", _timing(1.25 * us)))
            flops = self._task.flops.value(workload.size.values) if self._task.flops else None
            work = Roofline(self._bytes(workload), flops, 3000.0, 800.0)
            self._writer.add(
                Race(workload.key, (Entrant(leader, _timing(us)),), peers, self._task.rivals_key, roofline=work), []
            )
            self._climb(leader, Verdict())

    def _climb(self, variant: Variant, verdict: Verdict) -> None:
        climb = Climb(variant, verdict, self._task.region(), False, INTERFACE, ("static", "compile", "smoke"))
        self._writer.add(climb, [self._kernels[variant.kernel]])

    def _trial(self, variant: Variant, workload: Workload) -> Trial:
        config = variant.config
        shared = 2 * config["BLOCK_M"] * config["BLOCK_N"] * config["num_stages"]
        if shared > 232_448:
            reason = f"it needs {shared:,} bytes of shared memory, and the card has 232,448"
            return Trial(variant, Verdict("rejected", "compile", reason), workload.key, False)
        flops = self._task.flops.value(workload.size.values) if self._task.flops else 0
        floor = max(self._bytes(workload) / 3e6, flops / 8e8) + 2
        us = floor * (1 + self._pace[variant.kernel] / 4) * _penalty(config) * self._random.uniform(1, 1.03)
        if us < self._leaders.get(workload.key, (math.inf,))[0]:
            self._leaders[workload.key] = us, variant
        launch = Launch(
            "kernel",
            (1024, 1, 1),
            config["num_warps"],
            96,
            0,
            shared,
            1 / config["num_warps"],
            2.0,
            "plain",
            "mma",
            False,
        )
        launch = replace(launch, persistent=config["GROUP"] > 8, loads="async" if config["num_stages"] > 1 else "plain")
        launch = replace(launch, matrix="wgmma" if config["BLOCK_M"] >= 64 else "mma")
        return Trial(variant, Verdict(), workload.key, False, (launch,), _timing(us) if self._timed else None)

    def _bytes(self, workload: Workload) -> int:
        return 2 * sum(spec.bytes for spec in self._task.specs(workload.size).values())


def _penalty(config: Config) -> float:
    return (1 + abs(math.log2(config["BLOCK_M"] / 128)) / 2) * (1 + abs(math.log2(config["num_warps"] / 8)) / 8)


def _timing(us: float) -> Timing:
    return Timing(us, us * 0.98, us * 1.02, 30)
