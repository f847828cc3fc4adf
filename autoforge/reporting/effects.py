"""Which parameters mattered to one kernel at one workload."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autoforge.records import Config

MIN_TRIALS, MAX_TRIALS = 8, 2000
MAX_VALUES = 24  # a parameter with more would only fit the noise
_RIDGE = 0.5  # a value that was tried once is believed less than one that was tried often


@dataclass(frozen=True)
class Effect:
    parameter: str
    ratio: float  # the time at its worst value over the time at its best
    best: Any
    worst: Any


def effects_of(timed: Sequence[tuple[Config, float]]) -> list[Effect]:
    """Fits log time as a sum of one term for each parameter, largest effect first.

    A tuner tries good values together, so each value's plain average would credit it with the others' gains.
    """
    if len(timed) < MIN_TRIALS:
        return []
    sample = timed[:: -(-len(timed) // MAX_TRIALS)]
    parameters: dict[str, tuple[list[Any], slice]] = {}
    columns, width = [], 0
    for name in dict.fromkeys(name for config, _ in sample for name in config):
        spelt = [repr(config.get(name)) for config, _ in sample]
        _, firsts, codes = np.unique(spelt, return_index=True, return_inverse=True)
        if 1 < len(firsts) <= MAX_VALUES:
            parameters[name] = [sample[at][0].get(name) for at in firsts], slice(width, width + len(firsts))
            columns.append(np.eye(len(firsts))[codes])
            width += len(firsts)
    if not columns:
        return []
    chosen = np.hstack(columns)
    chosen -= chosen.mean(axis=0)
    terms = np.linalg.solve(chosen.T @ chosen + _RIDGE * np.eye(width), chosen.T @ np.log([us for _, us in sample]))
    effects = [
        Effect(name, float(np.exp(np.ptp(terms[span]))), values[terms[span].argmin()], values[terms[span].argmax()])
        for name, (values, span) in parameters.items()
    ]
    return sorted(effects, key=lambda effect: -effect.ratio)
