"""A user's folder with a small task, and the command line run on it."""

import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
HAS_GPU = Path("/dev/nvidiactl").exists() and os.environ.get("CUDA_VISIBLE_DEVICES") != ""

TASK = """\
name: scale
reference: reference.py:scale
inputs:
  x: {shape: [N], dtype: float16}
  factor: 1.5
dims:
  N: {min: 1, max: 100000}
workloads:
  - {N: 4096}
seeds: [kernel.py]
"""
REFERENCE = """\
def scale(x, factor):
    return (x.float() * factor).to(x.dtype)
"""
KERNEL = """\
import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [1024, 2048, 3000]}


@triton.jit
def scale(x, out, factor, N, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, at < N).to(tl.float32) * factor, at < N)


def run(x, factor, *, BLOCK=1024):
    out = torch.empty_like(x)
    scale[(triton.cdiv(len(x), BLOCK),)](x, out, factor, len(x), BLOCK)
    return out
"""


def kernel_that(statements):
    """The good kernel, with something done first."""
    body = "".join(f"    {line}\n" for line in statements.splitlines())
    return KERNEL.replace("    out = torch.empty_like(x)\n", body + "    out = torch.empty_like(x)\n")


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.task, self.store = folder / "task.yaml", folder / ".autoforge" / "store.db"
        for name, text in {"task.yaml": TASK, "reference.py": REFERENCE, "kernel.py": KERNEL}.items():
            self.write(name, text)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        return self.write(name, text.replace(old, new))

    def start(self, *arguments, gpu=False, environ=(), **options):
        environ = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path]), **dict(environ)}
        environ |= {} if gpu else {"CUDA_VISIBLE_DEVICES": ""}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
        command = [sys.executable, "-m", "autoforge", *map(str, arguments)]
        return subprocess.Popen(command, cwd=self.folder, env=environ, **options)

    def run(self, *arguments, **options):
        with self.start(*arguments, **options) as process:
            try:
                out, err = process.communicate(timeout=600)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, out, err)

    def json(self, *arguments, status=0, **options):
        done = self.run(*arguments, "--json", **options)
        assert done.returncode == status, done.stdout + done.stderr
        return json.loads(done.stdout)
