name: gather
description: Rows of a table, which may be padded or transposed. An index of -1 gives zeros.
reference: reference.py:gather
inputs:
  table: {shape: [V, D], dtype: float16, strides: [contiguous, [D + 8, 1], [1, V]]}
  index: {shape: [M], dtype: int32, min: -1, max: V - 1}
dims:
  V: {min: 1, max: 4096}
  D: {min: 1, max: 128}
  M: {min: 0, max: 1024}
workloads:
  - {V: 4096, D: 128, M: 1024}
cases:
  rows in reverse: {V: 64, D: 24, M: 64, generator: reference.py:in_reverse}
