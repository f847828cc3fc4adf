name: matmul_tf32
description: A float32 product that allows TF32.
reference: reference.py:matmul
inputs:
  a: {shape: [M, K], dtype: float32}
  b: {shape: [N, K], dtype: float32}
dims:
  M: {min: 1, max: 256}
  N: {min: 1, max: 256}
  K: {min: 8, max: 512, multiple_of: 8}  # rows start at multiples of 16 bytes, as descriptors need
workloads:
  - {M: 128, N: 192, K: 512}
allow: [tf32]
