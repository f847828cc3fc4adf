import subprocess
import sys

import pytest

from autoforge.harness.processes import find_cuda_tool
from tests.project import KERNEL, kernel_that

pytestmark = pytest.mark.gpu

RIVALS = """
def twice(x, factor): return x * 2
def halves(x, factor): return x * 0.5, factor * 2
def plain(x, factor): return x * factor
def syncing(x, factor): return x * factor * (x.numel() > float(x[0] * 0))
"""


def test_optimize_times_peers_and_survives_configs_that_break_the_context(project):
    project.write("rivals.py", RIVALS)
    rivals = "baselines: {wrong: rivals.py:twice, gone: no.such:f, syncing: rivals.py:syncing}\n"
    rivals += "yardsticks: {prepared: {function: rivals.py:plain, prepare: rivals.py:halves}}\n"
    project.edit("task.yaml", "seeds:", rivals + "seeds:")
    faults = "    if BLOCK == 2048:\n        tl.store(out + (1 << 44), 0)\n"
    faults += "    if BLOCK == 512:\n        flag = out.to(tl.pointer_type(tl.int32))\n"
    faults += "        while tl.atomic_add(flag, 0) != 12345:\n            pass\n"
    project.write("kernel.py", KERNEL.replace("3000", "512, 256").replace("    at =", faults + "    at ="))
    outcome = project.json("optimize", ".", "--timeout", "9", gpu=True)
    (result,) = outcome["results"]
    reasons = {failure["config"]["BLOCK"]: failure["reason"] for failure in outcome["failures"]}
    assert "illegal memory access" in reasons[2048]
    assert "hung" in reasons[512]
    assert (outcome["timed"], outcome["candidates"]["passed"], result["interleaved"]) == (True, 2, True)
    assert result["interval_us"][0] < result["us"] < result["interval_us"][1]
    assert result["peers"].keys() == {"eager", "torch.compile", "syncing", "prepared"}
    assert result["baseline_us"] == min(us for name, us in result["peers"].items() if name != "prepared")
    assert "values are off" in result["peer_notes"]["wrong"]
    assert "No module named" in result["peer_notes"]["gone"]
    assert "eager" in result["peer_notes"]["syncing"]
    again = project.json("optimize", ".", "--timeout", "9", gpu=True)
    assert (again["results"], sum(again["candidates"].values())) == (outcome["results"], 0)


def test_tune_times_a_trusted_kernel_that_syncs_eagerly_beside_its_default(project):
    project.write("kernel.py", kernel_that("assert x[0].item() < 1e9"))
    (result,) = project.json("tune", ".", "kernel.py", "--warm-l2", gpu=True)["results"]
    assert (result["timer"], result["peers"], result["interleaved"]) == ("profiler, eager", {}, True)
    assert result["us"] <= result["default_us"]


@pytest.mark.skipif(not find_cuda_tool("ncu"), reason="needs ncu")
def test_the_profile_has_counters_or_says_why_not(project):
    (result,) = project.json("check", ".", "kernel.py", "--profile", gpu=True)["results"]
    (launch,), profile = result["launches"], result["profile"]
    print(launch, profile)
    assert (profile["bound"], launch["us"]) == ("launch", pytest.approx(result["us"], rel=0.1))
    assert "l2_hit_pct" in launch["counters"] or "ERR_NVGPUCTRPERM" in profile["counters_note"], profile


@pytest.mark.skipif(not find_cuda_tool("compute-sanitizer"), reason="needs compute-sanitizer")
@pytest.mark.parametrize("is_masked", [True, False])
def test_the_sanitizer_finds_a_read_out_of_bounds_that_does_no_harm(project, is_masked):
    project.write("kernel.py", KERNEL if is_masked else KERNEL.replace("x + at, at < N", "x + at, at <= N"))
    outcome = project.json("check", ".", "kernel.py", "--sanitize", gpu=True, status=0 if is_masked else 1)
    assert "sanitize" in outcome["stages"] if is_masked else "Invalid __global__ read" in outcome["reason"], outcome


def test_another_process_on_the_card_is_noticed(project):
    work = "import torch\nx = torch.randn(8192, 8192, device='cuda')\nprint(flush=True)\nwhile True: x @ x"
    with subprocess.Popen([sys.executable, "-c", work], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            findings = project.json("doctor", gpu=True)["findings"]
        finally:
            other.kill()
    assert any("Another process is using the GPU" in finding["detail"] for finding in findings)
