"""It updates in place, and returns a named tuple of two rows of one allocation."""

from collections import namedtuple

import triton
import triton.language as tl

Summary = namedtuple("Summary", ["sums", "maxima"])


@triton.jit
def _accumulate(state, x, sums, maxima, h):
    row, columns = tl.program_id(0), tl.arange(0, 512)
    mask, left = columns < h, state + row * 2 * h + columns
    updated = tl.load(left, mask, 0.0) + tl.load(x + row * h + columns, mask, 0.0)
    tl.store(left, updated, mask)
    tl.store(sums + row, tl.sum(updated))
    tl.store(maxima + row, tl.max(tl.where(mask, updated, -float("inf"))))


def run(state, x):
    m, h = x.shape
    sums, maxima = x.new_empty(2, m)
    _accumulate[(m,)](state, x, sums, maxima, h)
    return Summary(sums, maxima)
