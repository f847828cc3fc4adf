name: attention
description: A small self-attention, causal or full.
reference: reference.py:attention
inputs:
  q: {shape: [H, S, D], dtype: float16}
  k: {shape: [H, S, D], dtype: float16}
  v: {shape: [H, S, D], dtype: float16}
  causal: true
dims:
  H: {min: 1, max: 4}
  S: {min: 1, max: 512}
  D: [32, 64]
workloads:
  - {H: 4, S: 512, D: 64, causal: true}
flops: 4 * H * S * S * D
