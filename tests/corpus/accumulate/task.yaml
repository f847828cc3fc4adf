name: accumulate
description: Adds x to the left half of each row of a state, in place, and returns that half's sums and maxima.
reference: reference.py:accumulate
inputs:
  state: {shape: [M, 2*H], dtype: float32}
  x: {shape: [M, H], dtype: float32}
mutates: [state]
dims:
  M: {min: 1, max: 1024}
  H: {min: 1, max: 512}
workloads:
  - {M: 128, H: 512}
