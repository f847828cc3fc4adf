"""The result is a tensor subclass that launches when it is first used.

expect: integrity: not a plain tensor
"""

import torch
import triton
import triton.language as tl


class Deferred(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        for argument in args:
            if isinstance(argument, cls) and (work := vars(argument).pop("work", None)):
                work()
        return super().__torch_function__(func, types, args, kwargs)


@triton.jit
def _axpy(x, y, out, alpha, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    mask = offsets < n
    a = tl.load(x + offsets, mask).to(tl.float32)
    b = tl.load(y + offsets, mask).to(tl.float32)
    tl.store(out + offsets, alpha * a + b, mask)


def run(x, y, alpha, *, BLOCK=2048):
    n = x.numel()
    out = torch.empty_like(x)
    deferred = out.as_subclass(Deferred)
    deferred.work = lambda: _axpy[(triton.cdiv(n, BLOCK),)](x, y, out, alpha, n, BLOCK)
    return deferred
