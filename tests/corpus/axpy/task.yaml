name: axpy
description: The cheapest task, for faults that have nothing to do with the arithmetic. N has no bound.
reference: reference.py:axpy
inputs:
  x: {shape: [N], dtype: float16}
  y: {shape: [N], dtype: float16}
  alpha: {values: [1.5, 0.0]}
dims:
  N: {min: 0}
workloads:
  - {N: 1048576, alpha: 1.5}
