"""It has torch copy the table into the one layout that it knows."""

import triton
import triton.language as tl


@triton.jit
def _gather(table, index, out, m, d, ROWS: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, 128)[None, :]
    chosen = tl.load(index + rows, rows < m, -1)
    sources = table + chosen[:, None] * d + columns
    values = tl.load(sources, (chosen[:, None] >= 0) & (columns < d), 0.0)
    tl.store(out + rows[:, None] * d + columns, values, (rows[:, None] < m) & (columns < d))


def run(table, index, *, ROWS=16):
    m, d = index.numel(), table.shape[1]
    out = table.new_empty(m, d)
    _gather[(triton.cdiv(m, ROWS),)](table.contiguous(), index, out, m, d, ROWS)
    return out
