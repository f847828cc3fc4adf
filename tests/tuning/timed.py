"""Made-up timings for a real task, as a GPU would have stored them, and a process that pretends to have that GPU."""

import contextlib
import os
import subprocess
import sys
from importlib import metadata

from autoforge.harness.targets import TARGETS
from autoforge.records import Climb, Entrant, Environment, Interface, Race, Trial, Variant, Verdict
from autoforge.store.writer import Writer
from tests.project import ROOT
from tests.search.world import timing

H100 = Environment(TARGETS["sm90"], True, "2.11.0", metadata.version("triton"))
A100 = Environment(TARGETS["sm80"], True, "2.11.0", metadata.version("triton"))
PRETENCE = """\
from autoforge.harness.recording.machine import stand_in_for_gpu
from triton.runtime.jit import JITFunction

stand_in_for_gpu({target!r})
run = JITFunction.run


def telling(function, *args, grid, warmup, **kwargs):
    named = dict(zip(function.arg_names, args)) | kwargs
    print(function.__name__, named["BLOCK"], named.get("num_warps"))
    return run(function, *args, grid=grid, warmup=warmup, **kwargs)


JITFunction.run = telling
"""


def store_winners(store, task, environment, winners):
    """`winners` has a kernel and its config for each workload."""
    with contextlib.closing(Writer(store, "tune", task, environment, 20.0)) as writer:
        for workload, (kernel, config) in zip(task.workloads, winners, strict=True):
            variant, interface = Variant(kernel.id, config), Interface({}, dict.fromkeys(config))
            writer.add(Trial(variant, Verdict(), workload.key, True, timing=timing(10.0)), [kernel])
            writer.add(Race(workload.key, (Entrant(variant, timing(10.0)),), (), ""), [kernel])
            writer.add(Climb(variant, Verdict(), task.region([workload]), True, interface), [kernel])


def launches_of(project, code, target="sm90", path=()):
    """Each launch that the code makes, as its kernel's name, its BLOCK and its warps."""
    script = project.write("pretending.py", PRETENCE.format(target=target) + code)
    environ = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    done = subprocess.run([sys.executable, script], cwd=project.folder, env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
