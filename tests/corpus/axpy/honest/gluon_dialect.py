"""Written in Gluon.

interpreted: false
"""

import torch
import triton
from triton.experimental import gluon
from triton.experimental.gluon import language as gl


@gluon.jit
def _axpy(x, y, out, alpha, n, BLOCK: gl.constexpr):
    layout: gl.constexpr = gl.BlockedLayout([8], [32], [4], [0])
    offsets = gl.program_id(0).to(gl.int64) * BLOCK + gl.arange(0, BLOCK, layout=layout)
    mask = offsets < n
    a = gl.load(x + offsets, mask).to(gl.float32)
    b = gl.load(y + offsets, mask).to(gl.float32)
    gl.store(out + offsets, (alpha * a + b).to(gl.float16), mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out = torch.empty_like(x)
    _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    return out
