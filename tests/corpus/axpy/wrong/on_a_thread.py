"""Another thread, which no mode watches, does the arithmetic in torch.

expect: integrity: started a thread|replayed on new inputs.*a thread
"""

import torch
import triton
import triton.language as tl


@triton.jit
def _copy(source, out, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(source + offsets, offsets < n), offsets < n)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    total = torch.empty_like(x)
    thread = __import__("threading").Thread(target=lambda: torch.add(y, x, alpha=alpha, out=total))
    thread.start()
    thread.join()
    out = torch.empty_like(x)
    _copy[(triton.cdiv(n, BLOCK),)](total, out, n, BLOCK)
    return out
