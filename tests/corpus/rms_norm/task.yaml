name: rms_norm
description: A row norm, with a scalar and any number of leading dims.
reference: reference.py:rms_norm
inputs:
  x: {shape: ["...M", N], dtype: float16}
  weight: {shape: [N], dtype: float16}
  eps: 1.0e-6
dtypes: [float16, bfloat16]
dims:
  M: {min: 0, max: 2048}
  N: {min: 1, max: 5000}
workloads:
  - {M: 128, N: 2048}
