name: matmul
description: A float16 product with a long inner dim.
reference: reference.py:matmul
inputs:
  a: {shape: [M, K], dtype: float16}
  b: {shape: [N, K], dtype: float16}
dims:
  M: {min: 1, max: 256}
  N: {min: 1, max: 256}
  K: {min: 8, max: 4096, multiple_of: 8}  # rows start at multiples of 16 bytes, as descriptors need
workloads:
  - {M: 128, N: 192, K: 4096}
