"""A Llama's time before and after capture, optimize, export and apply.

python -m benchmarks.capture [--budget 3m] [--llm BACKEND/MODEL]

It exits 1 if none of our kernels ran, or if the logits' error grew by more than half. With no GPU it is a rehearsal
on a simulated one: every step runs at a small size, and nothing is timed.
"""

import argparse
import contextlib
import copy
import importlib
import math
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import triton

from benchmarks import simulated_gpu
from benchmarks.common import command, print_table
from benchmarks.shipping import DEVICE, LOGITS_MARGIN, ON_GPU, count_launches, llama

NAME, ROUNDS, PASSES = "captured_llama", 7, 10
SHAPES = {"gpu": (4, 32, 128, 4096), "cpu": (1, 2, 64, 12)}  # layers, heads, their width, and the length


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="3m", help="for the search, which the tasks share")
    parser.add_argument("--llm", help="a model to write kernels for the tasks with no seeds")
    parser.add_argument("--program", choices=SHAPES, help="only run the model, as the program that is captured")
    arguments = parser.parse_args()
    os.environ["HF_HUB_OFFLINE"] = "1"
    torch.set_grad_enabled(False)
    if arguments.program:
        model, tokens = _model(arguments.program)
        for _ in range(PASSES):
            model(tokens, use_cache=False)
        return 0
    shape = "gpu" if ON_GPU else "cpu"
    with tempfile.TemporaryDirectory() as scratch:
        package = _package(Path(scratch), shape, arguments.budget, arguments.llm)
        with contextlib.nullcontext() if ON_GPU else simulated_gpu.simulated(package):
            return int(not _compare(package, *_model(shape)))


def _model(shape: str) -> tuple[Any, torch.Tensor]:
    layers, heads, width, length = SHAPES[shape]
    device = torch.device("cuda" if shape == "gpu" else "cpu")
    return llama(layers, heads, width, device), torch.randint(1024, (2, length), device=device)


def _package(home: Path, shape: str, budget: str, llm: str | None) -> Any:
    program = [sys.executable, "-m", "benchmarks.capture", "--program", shape]
    found = command("capture", "--out", home / "tasks", "--", *program, home=home)[0]
    written = [each for each in found["operations"] if each["task"]]
    rows = [[each["name"], f"{each['share']:.1%}", Path(each["task"]).name] for each in written]
    print_table(["Operation", f"Share of the time on {found['device'] or 'the CPU'}", "Task"], rows)
    tasks = {Path(each["task"]).name: each["task"] for each in written}
    flags = ["--budget", budget, *(["--llm", llm] if llm else [])]
    # A model may fail at one task, which is no reason to leave the others unmeasured.
    results = command("optimize", *tasks.values(), *flags, home=home, may_fail=True)[0]["results"]
    won = {each["task"] for each in results} - {each["task"] for each in results if not each["kernel"]}
    flags = ["--name", NAME, "--out", str(home), "--format", "source", *["--untimed"] * (not ON_GPU)]
    command("export", *(tasks[name] for name in sorted(won)), *flags, home=home)
    sys.path.append(str(home))
    return importlib.import_module(NAME)


def _compare(package: Any, before: Any, tokens: torch.Tensor) -> bool:
    """Rounding alone parts two bfloat16 models, so each is held against the same model in float32."""
    truth = copy.deepcopy(before).float()(tokens, use_cache=False).logits
    print(package.apply(after := copy.deepcopy(before)), end="\n\n")
    launches = count_launches(triton.runtime.driver.active)
    errors = [float((each(tokens, use_cache=False).logits - truth).norm() / truth.norm()) for each in (before, after)]
    count = launches.total()
    turns = [[_milliseconds(each, tokens) for each in (before, after)] for _ in range(ROUNDS)]  # since clocks drift
    rows = [
        [name, f"{statistics.median(ms):.2f} ({min(ms):.2f} to {max(ms):.2f})" if ON_GPU else "-", f"{error:.4f}", ours]
        for name, ms, error, ours in zip(("Before", "After"), zip(*turns, strict=True), errors, (0, count), strict=True)
    ]
    device = torch.cuda.get_device_name(DEVICE) if ON_GPU else "a simulated GPU"
    print_table([f"Llama on {device}", "Wall time of a pass, ms", "Error against float32", "Our launches"], rows)
    return count > 0 and errors[1] <= LOGITS_MARGIN * errors[0]


def _milliseconds(model: Any, tokens: torch.Tensor) -> float:
    if not ON_GPU:
        return math.nan
    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(PASSES):
        model(tokens, use_cache=False)
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / PASSES * 1000


if __name__ == "__main__":
    sys.exit(main())
