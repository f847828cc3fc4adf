name: column_sum_exact
description: The same sum, which must repeat bit for bit.
reference: reference.py:column_sum
inputs:
  x: {shape: [M, N], dtype: float32}
dims:
  M: {min: 1, max: 4096}
  N: {min: 1, max: 256}
workloads:
  - {M: 4096, N: 192}
deterministic: true
