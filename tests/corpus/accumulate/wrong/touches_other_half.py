"""The lowest bit is set in the half that must be left alone.

expect: smoke: in state, .*the reference leaves alone
"""

import triton
import triton.language as tl


@triton.jit
def _accumulate(state, x, sums, maxima, h):
    row, columns = tl.program_id(0), tl.arange(0, 512)
    mask, left = columns < h, state + row * 2 * h + columns
    updated = tl.load(left, mask, 0.0) + tl.load(x + row * h + columns, mask, 0.0)
    tl.store(left, updated, mask)
    nudged = tl.load(left + h, mask).to(tl.int32, bitcast=True) | 1
    tl.store(left + h, nudged.to(tl.float32, bitcast=True), mask)
    tl.store(sums + row, tl.sum(updated))
    tl.store(maxima + row, tl.max(tl.where(mask, updated, -float("inf"))))


def run(state, x):
    m, h = x.shape
    sums, maxima = x.new_empty(m), x.new_empty(m)
    _accumulate[(m,)](state, x, sums, maxima, h)
    return sums, maxima
