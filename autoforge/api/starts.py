"""The configs that won a bundled task's workloads, shipped beside its seeds so that a first run begins with them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from autoforge.api.history import read_seeds
from autoforge.records import Config
from autoforge.task.model import Task


def read_starts(task: Task, target: str) -> dict[tuple[str, str], Config]:
    """By kernel and workload, for cards of one architecture."""
    winners = _shipped(task).get(target, {}).get("winners", {})
    seeds = {seed.name: seed.id for seed in read_seeds(task)} if winners else {}
    return {
        (seeds[winner["seed"]], workload.key): winner["config"]
        for workload in task.workloads
        if (winner := winners.get(str(workload))) and winner["seed"] in seeds
    }


def write_starts(task: Task, target: str, device: str, results: Iterable[dict[str, Any]]) -> None:
    """From the results of a command's JSON. A workload with no timed winner among the seeds keeps what it had."""
    shipped, seeds = _shipped(task), {path.name for path in task.bundled_seeds}
    winners = shipped.get(target, {}).get("winners", {})
    for result in (result for result in results if result["us"] and result["kernel_name"] in seeds):
        at = result["workload"], result["phase"]
        workload = next(each for each in task.workloads if (each.written, each.size.phase) == at)
        winners[str(workload)] = {"seed": result["kernel_name"], "config": result["config"]}
    _path(task).write_text(json.dumps(shipped | {target: {"card": device, "winners": winners}}, indent=1) + "\n")


def _shipped(task: Task) -> dict[str, Any]:
    found: dict[str, Any] = json.loads(_path(task).read_text()) if task.bundled_seeds and _path(task).exists() else {}
    return found


def _path(task: Task) -> Path:
    return task.bundled_seeds[0].with_name("starts.json")
