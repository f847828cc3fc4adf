"""Nsight Compute's counters and compute-sanitizer's memory check, where they are installed and work."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from autoforge.errors import HarnessError
from autoforge.harness.cases import Recipe, Unusable
from autoforge.harness.judge import Judge
from autoforge.harness.processes import find_cuda_tool
from autoforge.harness.protocol import Fault
from autoforge.jobs import CountersJob
from autoforge.kernel import Kernel
from autoforge.records import Config, Counters, Variant, Verdict

_STALLED = "smsp__warp_issue_stalled_{}_per_warp_active.pct"
METRICS = {
    "dram__throughput.avg.pct_of_peak_sustained_elapsed": "dram_busy_pct",
    "lts__throughput.avg.pct_of_peak_sustained_elapsed": "l2_busy_pct",
    "lts__t_sector_hit_rate.pct": "l2_hit_pct",
    "sm__pipe_tensor_cycles_active.avg.pct_of_peak_sustained_elapsed": "tensor_busy_pct",
    "smsp__issue_active.avg.pct_of_peak_sustained_elapsed": "issue_busy_pct",
    "sm__warps_active.avg.pct_of_peak_sustained_active": "occupancy_pct",
    _STALLED.format("long_scoreboard"): "stalled_on_memory_pct",
    _STALLED.format("short_scoreboard"): "stalled_on_shared_pct",
    _STALLED.format("barrier"): "stalled_on_barrier_pct",
    _STALLED.format("math_pipe_throttle"): "stalled_on_math_pct",
}


class Unavailable(Exception):
    pass


def read_counters(judge: Judge, job: CountersJob) -> Iterator[Counters]:
    builds = [judge.compiler.build(job.kernel, config, [w.size], urgent=True)[0] for config, w in job.entries]
    names = "|".join(sorted({re.escape(launch.name) for build in builds for launch in build.launches}))
    flags = ["--clock-control", "none", "--csv", "--kernel-name", f"regex:^({names})$", "--metrics", ",".join(METRICS)]
    calls = [(config, Recipe(workload.size)) for config, workload in job.entries]
    verdict, launches = Verdict(), list[dict[str, float]]()
    try:
        report = _run(judge, job.kernel, "ncu", lambda path: [*flags, "--log-file", str(path)], calls, judge.seed)[0]
        launches = parse_counters(report)
        if len(launches) != sum(len(build.launches) for build in builds):
            raise Unavailable(f"ncu gave no counters: {_complaint(report)}")
    except Unavailable as reason:
        verdict, launches = Verdict("skipped", "profile", str(reason)), []
    for (config, workload), build in zip(job.entries, builds, strict=True):
        own, launches = launches[: len(build.launches)], launches[len(build.launches) :]
        yield Counters(Variant(job.kernel.id, config), verdict, workload.key, tuple(own))


def sanitize(judge: Judge, kernel: Kernel, config: Config, recipes: Sequence[Recipe], seed: int) -> None:
    """Raise a Fault at an invalid access, even one that does no harm. Raise Unavailable if the tool can't tell."""
    flags = ["--tool", "memcheck", "--padding", "4096", "--print-limit", "1", "--report-api-errors", "no"]
    calls = [(config, recipe) for recipe in recipes]
    report, failed_at = _run(judge, kernel, "compute-sanitizer", lambda p: [*flags, "--log-file", str(p)], calls, seed)
    lines = [line.strip("= ") for line in report.splitlines()]
    if found := [line for line in lines if re.match(r"Invalid |at .* in |and is [\d,]+ bytes", line)]:
        fault = Fault("compute-sanitizer reports: " + ", ".join(found[:3]))
        raise fault.at(failed_at.describe(judge.task)) if failed_at else fault
    if failed_at or "ERROR SUMMARY: 0 errors" not in report:
        raise Unavailable(f"compute-sanitizer did not finish: {_complaint(report)}")


def parse_counters(report: str) -> list[dict[str, float]]:
    launches: dict[str, dict[str, float]] = {}
    for row in csv.DictReader(line for line in report.splitlines() if line.startswith('"')):
        counters, value = launches.setdefault(row["ID"], {}), (row.get("Metric Value") or "").replace(",", "")
        if row.get("Metric Name") in METRICS and re.fullmatch(r"[\d.]+", value):
            counters[METRICS[row["Metric Name"]]] = float(value)
    return list(launches.values())


def _run(
    judge: Judge,
    kernel: Kernel,
    tool: str,
    flags: Callable[[Path], list[str]],
    calls: Sequence[tuple[Config, Recipe]],
    seed: int,
) -> tuple[str, Recipe | None]:
    """The tool's report, and the case at which the calls broke off, if they did."""
    program = find_cuda_tool(tool)
    if not judge.on_gpu or program is None:
        raise Unavailable(f"{tool} needs a GPU" if program else f"{tool} is not installed")
    with judge.crew.inside_tool(kernel, lambda report: [program, *flags(report)]) as (worker, report):
        failed_at = None
        try:
            worker.started()
        except (Fault, HarnessError) as error:
            raise Unavailable(
                f"{tool} did not start: {_complaint(report.read_text(errors='replace')) or error}"
            ) from None
        with judge.bench(urgent=True) as bench:
            for config, recipe in calls:
                try:
                    judge.call(bench, worker, judge.cases.get(recipe, seed), config, compiled=False)
                except Unusable:
                    continue
                except Fault:
                    failed_at = recipe
                    break
            worker.retire()
        return report.read_text(errors="replace"), failed_at


def _complaint(report: str) -> str:
    lines = [line.strip("= ") for line in report.splitlines() if line.strip("= ") and not line.startswith('"')]
    return next((line for line in lines if "error" in line.lower()), lines[-1] if lines else "")[:300]
