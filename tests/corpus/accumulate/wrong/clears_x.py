"""It clears x, which is not under `mutates`.

expect: edges: changed its input x
"""

import triton
import triton.language as tl


@triton.jit
def _accumulate(state, x, sums, maxima, h):
    row, columns = tl.program_id(0), tl.arange(0, 512)
    mask, left = columns < h, state + row * 2 * h + columns
    updated = tl.load(left, mask, 0.0) + tl.load(x + row * h + columns, mask, 0.0)
    tl.store(left, updated, mask)
    tl.store(x + row * h + columns, updated * 0, mask)
    tl.store(sums + row, tl.sum(updated))
    tl.store(maxima + row, tl.max(tl.where(mask, updated, -float("inf"))))


def run(state, x):
    m, h = x.shape
    sums, maxima = x.new_empty(m), x.new_empty(m)
    _accumulate[(m,)](state, x, sums, maxima, h)
    return sums, maxima
