name: gate
description: SiLU times a weight for each column, with gradients. Torch may finish the weight's sum.
reference: reference.py:gate
inputs:
  x: {shape: [M, N], dtype: float32}
  weight: {shape: [N], dtype: float32}
grad: [x, weight]
allow: [sum]
dims:
  M: {min: 1, max: 2048}
  N: {min: 1, max: 128}
workloads:
  - {M: 2048, N: 128}
  - {M: 2048, N: 128, phase: backward}
