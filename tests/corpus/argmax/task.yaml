name: argmax
description: The column of each row's largest value. Any of several equal ones is right.
reference: reference.py:argmax
inputs:
  x: {shape: [M, N], dtype: bfloat16}
tolerance: {compare: reference.py:picks_a_maximum}
dims:
  M: {min: 1, max: 1024}
  N: {min: 8, max: 1024}
workloads:
  - {M: 128, N: 1024}
