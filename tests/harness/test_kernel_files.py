import pytest

from autoforge.harness.nvidia_tools import parse_counters
from autoforge.jobs import ClimbJob, TrialJob
from autoforge.search.behaviour import behaviour_of
from tests.project import KERNEL, kernel_that

pytestmark = pytest.mark.xdist_group("kernel files")


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("def run(", "def run((", "candidate.py:14: SyntaxError"),
        ("def run(", "def go(", "no `run` function"),
        ("x, factor, *", "x, *", "candidate.py:14: `run` must take (x, factor)"),
        ('"BLOCK":', '"BLOK":', "candidate.py:5: SPACE has 'BLOK', which `run` doesn't take. Did you mean 'BLOCK'?"),
        ("[1024, 2048, 3000]", "[]", "candidate.py:5: SPACE['BLOCK'] must be a list of 1 to"),
        ("[1024, 2048, 3000]", "[tl.float32]", "may hold numbers"),
        ("SPACE =", "valid = 3\nSPACE =", "candidate.py:5: `valid` must be a function"),
        ("SPACE =", "1 / 0\nSPACE =", "candidate.py:5: ZeroDivisionError"),
        ("import torch", "import torch, os", "candidate.py:1: an untrusted kernel may not import os"),
    ],
)
def test_a_broken_file_is_rejected_with_its_line(running, old, new, words):
    (climb,) = running.perform(ClimbJob(running.kernel(KERNEL.replace(old, new)), {}, running.task.region()))
    assert (climb.verdict.status, climb.verdict.stage) == ("rejected", "static")
    assert words in climb.verdict.reason


def test_valid_and_the_compiler_rule_configs_out(running):
    kernel = running.kernel(KERNEL + "def valid(config, dims): return config['BLOCK'] != 2048 or dims['N'] < 100\n")
    verdicts = [
        running.perform(TrialJob(kernel, {"BLOCK": n}, running.task.workloads))[0].verdict for n in (1024, 2048, 3000)
    ]
    assert [verdict.status for verdict in verdicts] == ["passed", "skipped", "rejected"]
    assert verdicts[2].stage == "compile"
    assert "power of 2, in `at = tl.program_id(0)" in verdicts[2].reason


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (
            "k.py:9:5: error: 'scf.if' op is odd\n    for i in flat:\n    ^",
            ": 'scf.if' op is odd, in `for i in flat:`",
        ),
        ("python: Layout.cpp:7: f(): Assertion `fits' failed.", ": Assertion `fits' failed."),
        ("", ""),
    ],
)
def test_a_failed_pass_is_named_with_its_cause(running, cause, words):
    """In the form that Triton 3.6 prints. A kernel that really breaks a pass would be mended by a later Triton."""
    ending = (
        "\nmodule {\n}\nk.py:1:0: error: Failures have been detected while processing an MLIR pass pipeline\n"
        "k.py:1:0: note: Pipeline failed while executing [`%s` on 'builtin.module' operation]: reproducer generated"
    )
    printed = "k.py:2:1: error: an earlier config's" + ending % "Coalesce" + "\n" + cause + ending % "FuseLoops"
    source = kernel_that(f"print({printed!r}, flush=True)\nraise RuntimeError('PassManager::run failed')")
    (trial,) = running.perform(TrialJob(running.kernel(source), {}, running.task.workloads))
    assert trial.verdict.stage == "compile"
    assert trial.verdict.reason.endswith(f"candidate.py:16: the compiler's pass FuseLoops failed{words}")


def test_a_dependent_launch_is_checked_with_no_gpu(running):
    source = KERNEL.replace("    at =", "    gdc_launch_dependents()\n    tl.extra.cuda.gdc_wait()\n    at =")
    source = source.replace("SPACE =", "from triton.language.extra.cuda import gdc_launch_dependents\nSPACE =")
    kernel = running.kernel(source.replace("len(x), BLOCK)\n", "len(x), BLOCK, launch_pdl=True)\n"))
    (climb,) = running.perform(ClimbJob(kernel, {}, running.task.region()))
    assert climb.verdict.status == "passed", climb.verdict.reason


def test_behaviour_comes_from_compiled_code_and_not_from_names(running):
    boastful = KERNEL.replace("scale", "wgmma").replace(
        "    at =", "    # cp.async.bulk.tensor.2d.shared; wgmma.mma_async\n    at ="
    )
    (trial,) = running.perform(TrialJob(running.kernel(boastful), {}, running.task.workloads))
    assert behaviour_of(trial.launches) == ("plain", "none", "tiled", "high")
    assert (trial.launches[0].name, trial.launches[0].grid) == ("wgmma", (4, 1, 1))
    assert trial.launches[0].registers > 0


def test_counters_are_read_from_ncus_table():
    report = """==PROF== Connected to process 1
"ID","Kernel Name","Metric Name","Metric Unit","Metric Value"
"0","first","lts__t_sector_hit_rate.pct","%","50.25"
"0","first","sm__warps_active.avg.pct_of_peak_sustained_active","%","n/a"
"1","second","lts__t_sector_hit_rate.pct","%","7"
"""
    assert parse_counters(report) == [{"l2_hit_pct": 50.25}, {"l2_hit_pct": 7}]
