name: softmax
description: The softmax of each row. Entries may be masked with -inf.
reference: reference.py:softmax
inputs:
  x: {shape: [M, N], dtype: float32}
dims:
  M: {min: 1, max: 1024}
  N: {min: 1, max: 4096}
workloads:
  - {M: 128, N: 4096}
