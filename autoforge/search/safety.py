"""Finds out which launch keys may be changed.

A launcher that was not written for tuning may size its grid or a buffer for the tile that it passes. A smaller
tile then leaves values unwritten, and a larger one may, so each key is first tried alone at both extremes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from autoforge.records import NO_BACKWARD, NOT_SERVED, Config, Interface, Variant, is_tile_key
from autoforge.search.archive import Archive


@dataclass(frozen=True)
class Safety:
    interface: Interface  # with each key that has not been cleared cut down to its listed values, or left out
    probes: list[Config]  # still to be tried


def safety_of(archive: Archive, kernel: str) -> Safety:
    interface, unsafe = archive.interfaces[kernel], archive.unsafe_keys(kernel)
    space, probes = dict(interface.space), []
    for key in filter(is_tile_key, interface.space):
        listed = [value for value in space[key] if any(config.get(key) == value for config in interface.listed)]
        unmet = [value for value in space[key] if interface.unlisted({key: value})]
        sides = [] if key in unsafe else _sides(unmet, [value for value in space[key] if value not in unmet])
        wanted = [probe for side in sides if (probe := _next_probe(archive, kernel, key, side))]
        if wanted or key in unsafe:
            space[key] = listed
        probes += wanted
    return Safety(replace(interface, space={key: values for key, values in space.items() if values}), probes)


def left_alone(archive: Archive) -> Iterator[str]:
    for kernel in archive.kernels:
        for key, (value, verdict) in archive.unsafe_keys(kernel).items():
            is_listed = any(key in config for config in archive.interfaces[kernel].listed)
            kept = "kept to its listed values" if is_listed else "left alone"
            yield f"{key} is {kept}, since it is unsafe to change. With {value}, {verdict.reason}."


def _sides(unmet: list[Any], met: list[Any]) -> list[list[Any]]:
    """For each probe, the value to try, and those that stand in for it if it doesn't compile."""
    if any(type(value) not in (int, float) for value in [*unmet, *met] if value is not None):
        return [[value] for value in unmet]
    rising, known = sorted(unmet), [value for value in met if value is not None]
    under = [value for value in rising if not known or value < min(known)]
    return [under, [value for value in reversed(rising) if not known or value > max(known)]]


def _next_probe(archive: Archive, kernel: str, key: str, side: list[Any]) -> Config | None:
    for value in side:
        variant = Variant(kernel, archive.interfaces[kernel].default | {key: value})
        verdicts = [trials[variant.key].verdict for trials in archive.trials.values() if variant.key in trials]
        statuses = [verdict.status for verdict in verdicts if verdict.reason not in (NOT_SERVED, NO_BACKWARD)]
        if not statuses:
            return variant.config
        if "passed" in statuses:
            break
    return None
