"""A kernel's configs. They are counted and sampled, and never listed."""

import math
import random
from collections.abc import Iterator
from typing import Any

from autoforge.records import Config, Interface
from autoforge.sources import canonical


class Space:
    def __init__(self, interface: Interface) -> None:
        self.default = interface.default
        self.choices = {name: _ordered(values, interface.default[name]) for name, values in interface.space.items()}
        self.size = math.prod(map(len, self.choices.values()))
        self._positions = {name: {canonical(v): at for at, v in enumerate(vs)} for name, vs in self.choices.items()}

    def is_ordered(self, name: str) -> bool:
        return _are_numbers(self.choices[name])

    def config(self, positions: dict[str, int]) -> Config:
        return self.default | {name: self.choices[name][at] for name, at in positions.items()}

    def positions(self, config: Config) -> dict[str, int]:
        """Where a config lies. A parameter that it lacks, or has a foreign value for, is at its default."""
        return {
            name: known.get(canonical(config.get(name)), known[canonical(self.default[name])])
            for name, known in self._positions.items()
        }

    def neighbours(self, config: Config) -> Iterator[Config]:
        """One parameter changed: by a step where it is a number, and to any other value where it is not."""
        here = self.positions(config)
        for name, at in here.items():
            count = len(self.choices[name])
            for other in (at - 1, at + 1) if self.is_ordered(name) else range(min(count, 16)):
                if other != at and 0 <= other < count:
                    yield self.config(here | {name: other})

    def shuffled(self, rng: random.Random) -> Iterator[Config]:
        """Every config once, in a scattered order, in constant memory."""
        step = rng.randrange(self.size) | 1
        while math.gcd(step, self.size) != 1:
            step += 1
        start = rng.randrange(self.size)
        for count in range(self.size):
            index, positions = (start + count * step) % self.size, {}
            for name, values in self.choices.items():
                index, positions[name] = divmod(index, len(values))
            yield self.config(positions)


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _ordered(values: list[Any], default: Any) -> list[Any]:
    values = list({canonical(value): value for value in [*values, default]}.values())
    return sorted(values) if _are_numbers(values) else values
