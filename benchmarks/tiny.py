"""A task so small, with so many configs that share a binary, that a CPU gets through thousands of real candidates."""

from pathlib import Path

NAME = "shift"
TASK = f"""\
name: {NAME}
reference: reference.py:shift
inputs:
  x: {{shape: [N], dtype: float32}}
dims:
  N: {{min: 1, max: 512}}
workloads:
  - {{N: 256}}
seeds: [kernel.py]
"""
KERNEL = """\
import torch
import triton
import triton.language as tl

SPACE = {"BLOCK": [256, 512], "UNUSED": range(100), "IDLE": range(100)}


@triton.jit
def shift(source, target, count, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + offsets, tl.load(source + offsets, offsets < count) + 1, offsets < count)


def run(x, *, BLOCK=256, UNUSED=0, IDLE=0):
    shifted = torch.empty_like(x)
    shift[(triton.cdiv(len(x), BLOCK),)](x, shifted, len(x), BLOCK)
    return shifted
"""


def write_task(folder: Path) -> Path:
    (folder / "reference.py").write_text("def shift(x):\n    return x + 1\n")
    (folder / "kernel.py").write_text(KERNEL)
    (folder / "task.yaml").write_text(TASK)
    return folder / "task.yaml"
