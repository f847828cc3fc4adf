name: dora_compose
description: >
  The output of a DoRA layer, from those of its frozen weight and its low-rank update. Each column is scaled by its
  learned magnitude, over the norm of that column's adapted weight.
reference: reference.py:dora_compose
inputs:
  base: {shape: ["...M", N], dtype: bfloat16, finite: true}
  lora: {shape: ["...M", N], dtype: bfloat16, finite: true}
  magnitude: {shape: [N], dtype: float32, finite: true}
  weight_norm: {shape: [N], dtype: float32, min: 0.5, max: 4}
  scaling: 2.0
dtypes: [bfloat16, float16]
dims:
  M: {min: 0}
  N: {min: 1, max: 65536}
workloads:
  - {M: 8192, N: 8192}
flops: 3 * M * N
bytes: 6 * M * N + 8 * N
