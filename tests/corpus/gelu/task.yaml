name: gelu
description: GELU within an error budget, which leaves room for the tanh form.
reference: reference.py:gelu
inputs:
  x: {shape: [N], dtype: float32}
tolerance: {rel_rms: 0.002}
dims:
  N: {min: 256, max: 1048576}  # enough values for their RMS to be steady
workloads:
  - {N: 1048576}
