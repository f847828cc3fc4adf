name: add_rms_norm_quantize
description: >
  The step between two layers of an FP8 model: add the residual, take the RMS norm of each row, and quantize it to
  FP8 with a scale for each row. It returns the FP8 rows, their scales, and the sum, which is the next residual.
reference: reference.py:add_rms_norm_quantize
inputs:
  x: {shape: [M, N], dtype: bfloat16, finite: true}
  residual: {shape: [M, N], dtype: bfloat16, finite: true}
  weight: {shape: [N], dtype: bfloat16, finite: true}
  eps: 1.0e-6
dtypes: [bfloat16, float16]
dims:
  M: {min: 0}
  N: {min: 16, max: 32768, multiple_of: 16}
workloads:
  - {M: [64, 16384], N: 8192}
flops: 8 * M * N
bytes: 7 * M * N + 2 * N + 4 * M
