"""Adds to a kernel's space what its launches offer: their `@triton.autotune` lists, widened, and where a user's
kernel has no SPACE, its tile sizes and the compiler's options."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from autoforge.errors import suggest
from autoforge.harness.cases import Recipe
from autoforge.harness.judge import Judge
from autoforge.harness.protocol import Fault, Offer
from autoforge.kernel import Kernel
from autoforge.records import Config, Interface, is_launch_key

MAX_SURVEYED = 64
_TILE_NAME = re.compile(r"BLOCK|TILE|CHUNK|GROUP|^B[A-Z]$", re.IGNORECASE)
_WARPS, _STAGES, _LARGEST_TILE = (1, 2, 4, 8, 16, 32), (1, 2, 3, 4, 5), 1 << 16


def lifted(judge: Judge, kernel: Kernel, written: Interface) -> Interface:
    is_bare = kernel.trusted and not written.space
    autotunes = any("autotune" in text for text in (kernel.source, *kernel.imports.files.values()))
    if not (kernel.trusted or autotunes or any(map(is_launch_key, written.space))):
        return written
    offers = _offers(judge, kernel)
    _check_keys(kernel, written, offers)
    space: dict[str, list[Any]] = {}
    for offer in offers:
        for name, values in _choices(offer, is_bare):
            key = f"{offer.name}.{name}"
            space[key] = _distinct([*space.get(key, ()), *values])
    space = {key: values for key, values in space.items() if len(values) > 1} | written.space

    def keyed(offer: Offer, values: Config) -> Config:
        return {key: value for name, value in values.items() if (key := f"{offer.name}.{name}") in space}

    listed = {repr(each): each for offer in offers for config in offer.listed if (each := keyed(offer, config))}
    return replace(
        written,
        space=space,
        default=dict.fromkeys(space) | written.default,
        own={key: value for offer in reversed(offers) for key, value in keyed(offer, offer.own).items()},
        listed=tuple(listed.values()),
    )


def _offers(judge: Judge, kernel: Kernel) -> list[Offer]:
    workloads = [workload for workload in judge.task.workloads if workload.key not in judge.too_large]
    sizes = [workload.size for workload in workloads[:: -(-len(workloads) // MAX_SURVEYED) or 1]]
    builds = judge.compiler.survey(kernel, {}, sizes, urgent=True, with_offers=True) if sizes else []
    offers = [offer for build in builds for offer in build.offers]
    for size, build in zip(sizes, builds, strict=True):
        if build.verdict.status == "rejected" and build.verdict.stage not in (None, "compile"):
            raise Fault(build.verdict.reason or "", build.verdict.stage).at(judge.task.describe(size))
    if blind := [size for size, build in zip(sizes, builds, strict=True) if build.verdict.status == "unchecked"]:
        # Its launcher reads a tensor, so only a real call shows its launches. The climb reports any fault.
        size = blind[0] if judge.on_gpu else judge.sampler(judge.task.region(), judge.seed).small()[0]
        with contextlib.suppress(Fault), judge.crew.runner(kernel, urgent=True) as worker:
            worker.started()
            with judge.bench(urgent=True) as bench:
                case = judge.cases.get(Recipe(size), judge.seed)
                offers += judge.call(bench, worker, case, {}, compiled=False, with_offers=True).offers
    return offers


def _check_keys(kernel: Kernel, written: Interface, offers: Sequence[Offer]) -> None:
    """A key that no launch takes would be searched in vain."""
    known = [f"{offer.name}.{name}" for offer in offers for name in offer.parameters]
    for key in filter(is_launch_key, written.space if offers else ()):
        if key not in known:
            cause = f"SPACE has '{key}', which no launch at the task's workloads takes, or which a heuristic sets"
            raise Fault(f"{kernel.name}: {cause}. {suggest(key, known)}", "static")


def _choices(offer: Offer, is_bare: bool) -> Iterator[tuple[str, list[Any]]]:
    for name in offer.parameters:
        if listed := [config[name] for config in offer.listed if name in config]:
            yield name, _widened(name, listed, 2, offer)
        elif is_bare and not offer.listed and name in offer.own:
            yield name, _widened(name, [offer.own[name]], 4, offer)


def _widened(name: str, known: list[Any], reach: int, offer: Offer) -> list[Any]:
    """The known values, and others up to `reach` times beyond them."""
    if any(type(value) is not int for value in known):
        return known
    low, high = min(known) / reach, max(known) * reach
    if name == "num_warps":
        return known + [warps for warps in _WARPS if low <= warps <= high]
    if name == "num_stages":
        return known + list(_STAGES if offer.is_looped else ())
    if _TILE_NAME.search(name) and all(value > 0 and value.bit_count() == 1 for value in known):
        return known + [1 << n for n in range(_LARGEST_TILE.bit_length()) if low <= 1 << n <= high]
    return known


def _distinct(values: list[Any]) -> list[Any]:
    return list({repr(value): value for value in values}.values())
