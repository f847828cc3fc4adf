"""KernelBench's own verdict on exported solutions, and their speed-ups over eager PyTorch and torch.compile.

SOLUTIONS is the folder that `autoforge export --format kernelbench` wrote. KernelBench's dependencies must be
installed. With no GPU, only its static check and its loader are run. The exit status is 1 if a solution fails.

python -m benchmarks.solutions PATH_OF_A_CHECKOUT SOLUTIONS [--precision fp32] [--timeout 900] [--jobs 1]
"""

import argparse
import contextlib
import functools
import importlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.common import print_table
from benchmarks.quiet_card import QuietCard

CHECKS, TIMINGS = 5, 100  # as KernelBench's batch script has them
THRESHOLDS = (0, 0.5, 0.8, 1, 1.5, 2)
BASELINES = ("eager", "torch.compile")
_NAME = re.compile(r"level_(\d+)_problem_(\d+)_sample_\d+_kernel\.py")
_CAUSES = ("compilation_error", "runtime_error", "correctness_issue", "max_difference", "error_during_performance")
Outcome = dict[str, Any]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("solutions", type=Path)
    parser.add_argument("--precision", choices=["fp32", "fp16", "bf16"], default="fp32")
    parser.add_argument("--timeout", type=float, default=900, help="seconds for each solution")
    parser.add_argument("--jobs", type=int, default=1, help="solutions at once. Each is timed while the others wait")
    parser.add_argument("--report", type=Path, help=argparse.SUPPRESS)  # in the process for one solution
    arguments = parser.parse_args()
    checkout, solutions = arguments.checkout.resolve(), arguments.solutions.resolve()
    if arguments.report:
        outcome: Outcome = {}
        with contextlib.closing(QuietCard(arguments.report.parent)) as card:
            for found in _evaluate(_problem(checkout, solutions), solutions, arguments.precision, card):
                arguments.report.write_text(json.dumps(outcome := outcome | found))  # a later step may crash
        return
    if not (checkout / "src" / "kernelbench" / "eval.py").is_file():
        parser.error(f"{checkout} has no src/kernelbench/eval.py.")
    files = sorted(path for path in solutions.glob("*.py") if _NAME.fullmatch(path.name))
    if not files:
        parser.error(f"{solutions} has no level_L_problem_N_sample_0_kernel.py.")
    problems = [_problem(checkout, file) for file in files]
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(max(arguments.jobs, 1)) as pool:
        evaluate = functools.partial(_in_a_new_process, checkout, Path(scratch), arguments.precision, arguments.timeout)
        outcomes = list(pool.map(evaluate, files))
    _print(problems, outcomes)
    sys.exit(not all(map(_passed, outcomes)))


def _problem(checkout: Path, solution: Path) -> Path:
    level, number = _NAME.findall(solution.name)[0]
    found = next(checkout.glob(f"KernelBench/level{level}/{number}_*.py"), None)
    return found or sys.exit(f"{checkout} has no problem {number} of level {level}, which {solution.name} solves.")


def _in_a_new_process(checkout: Path, scratch: Path, precision: str, timeout: float, solution: Path) -> Outcome:
    """A CUDA fault spoils the process that it happens in."""
    environ = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HF_HUB_OFFLINE": "1"}
    environ["PYTHONPATH"] = os.pathsep.join([str(checkout / "src"), *sys.path])
    print(solution.name, file=sys.stderr)
    report = scratch / f"{solution.stem}.json"
    command = [sys.executable, "-m", "benchmarks.solutions", str(checkout), str(solution)]
    command += ["--precision", precision, "--report", str(report)]
    try:
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=timeout)
        last_words = done.stderr.strip().rpartition("\n")[2] or f"its process ended with {done.returncode}"
        crash = last_words if done.returncode else None
    except subprocess.TimeoutExpired:
        crash = f"stopped after {timeout:g} s"
    return {"crash": crash, **(json.loads(report.read_text()) if report.exists() else {})}


def _evaluate(problem: Path, solution: Path, precision: str, card: QuietCard) -> Iterator[Outcome]:
    import torch

    evaluator, timing, checker = (
        importlib.import_module(f"kernelbench.{name}") for name in ("eval", "timing", "kernel_static_checker")
    )
    original, custom = problem.read_text(), solution.read_text()
    _, errors, _ = checker.validate_kernel_static(custom, backend="triton", precision=precision)
    yield {"static": errors}
    if not torch.cuda.is_available():
        _, file = evaluator.load_custom_model_with_tempfile(custom)
        Path(file.name).unlink()
        yield {"verdict": "loads"}
        return
    device = torch.device("cuda", 0)
    _time_alone(timing, card)
    result = evaluator.eval_kernel_against_ref(
        original,
        custom,
        num_correct_trials=CHECKS,
        num_perf_trials=TIMINGS,
        measure_performance=True,
        device=device,
        backend="triton",
        precision=evaluator.get_torch_dtype_from_string(precision),
        check_for_excessive_speedup=False,  # it only times the reference, which is done below
    )
    if result is None:
        sys.exit("the evaluator asked for another try")
    yield {
        "verdict": "correct" if result.correctness else "wrong",
        "device": torch.cuda.get_device_name(device),
        "causes": [f"{key}: {result.metadata[key]}" for key in _CAUSES if key in result.metadata],
        "ms": result.runtime if result.runtime > 0 else None,
    }
    for name in BASELINES if result.runtime > 0 else ():
        options = {"num_trials": TIMINGS, "use_torch_compile": name != "eager", "precision": precision}
        stats = timing.measure_ref_program_time(problem.name, original, device=device, **options)
        yield {name: stats["mean"] / result.runtime if stats else None}


def _time_alone(timing: Any, card: QuietCard) -> None:
    """The evaluator and the baselines both ask KernelBench's `timing` for their timer."""
    timer_named = timing.get_timing_function

    def timer(method: str, model: Callable[..., Any], inputs: list[Any], **options: Any) -> Any:
        model(*inputs)  # torch.compile works at the first call, for which nobody need wait
        with card.alone():
            return timer_named(method)(model, inputs, **options)

    timing.get_timing_function = lambda method: functools.partial(timer, method)


def _passed(outcome: Outcome) -> bool:
    return outcome.get("verdict") in ("correct", "loads") and not outcome["static"]


def _print(problems: list[Path], outcomes: list[Outcome]) -> None:
    rows = []
    for problem, outcome in zip(problems, outcomes, strict=True):
        static = "-" if "static" not in outcome else "rejected" if outcome["static"] else "passed"
        figures = [f"{outcome[key]:.3g}" if outcome.get(key) else "-" for key in ("ms", *BASELINES)]
        remarks = [*outcome.get("static", []), *outcome.get("causes", []), outcome["crash"]]
        why = " ".join("; ".join(filter(None, remarks)).replace("|", "/").split())[:300]
        rows.append([f"{problem.parent.name}/{problem.stem}", static, outcome.get("verdict", "failed"), *figures, why])
    print_table(["Problem", "Static check", "Verdict", "ms", *(f"Over {name}" for name in BASELINES), "Why"], rows)
    if not (device := next((outcome["device"] for outcome in outcomes if "device" in outcome), None)):
        print("No solution was judged on a GPU, so this says nothing of correctness or speed.")
        return
    passed = [outcome for outcome in outcomes if _passed(outcome)]
    shares = [
        [name, *(f"{sum((each.get(name) or 0) > p for each in passed) / len(outcomes):.0%}" for p in THRESHOLDS)]
        for name in BASELINES
    ]
    print_table(["Baseline", *(f"fast_{p}" for p in THRESHOLDS)], shares)
    print(f"{len(passed)} of {len(outcomes)} solutions passed on {device}.")


if __name__ == "__main__":
    main()
