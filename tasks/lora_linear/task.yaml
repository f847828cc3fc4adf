name: lora_linear
description: A linear layer's matrix product, plus a scaled low-rank update that is not merged into its weight.
reference: reference.py:lora_linear
inputs:
  x: {shape: ["...M", K], dtype: bfloat16, finite: true}
  weight: {shape: [N, K], dtype: bfloat16, finite: true}
  down: {shape: [R, K], dtype: bfloat16, finite: true}
  up: {shape: [N, R], dtype: bfloat16, finite: true}
  scaling: 2.0
dims:
  M: {min: 1, max: 262144}
  K: {min: 16, max: 16384, multiple_of: 16}
  N: {min: 16, max: 32768, multiple_of: 16}
  R: [8, 16, 64]
workloads:
  - {M: [16, 8192], K: 4096, N: 4096, R: 16}
baselines:
  cublas: rivals.py:cublas
flops: 2 * M * (N * K + R * (K + N))
bytes: 2 * (M * K + N * K + R * (K + N) + M * N)
