name: varlen_attention
description: >
  Causal or full self-attention within each of N packed sequences, with grouped query heads. cu_seqlens rises from 0
  to T, and a sequence may be empty.
reference: reference.py:varlen_attention
oracle: reference.py:rows
generator: inputs.py:log_uniform
inputs:
  # The layouts, side by side: contiguous; v still in a fused projection; all three in that projection.
  q:
    shape: [T, Hq, D]
    dtype: bfloat16
    finite: true
    strides: [contiguous, contiguous, &fused [(Hq + 2 * Hkv) * D, D, 1]]
  k: {shape: [T, Hkv, D], dtype: bfloat16, finite: true, strides: [contiguous, contiguous, *fused]}
  v: {shape: [T, Hkv, D], dtype: bfloat16, finite: true, strides: [contiguous, *fused, *fused]}
  cu_seqlens: {shape: [N + 1], dtype: int32}
  causal: true
dtypes: [bfloat16, float16]
dims:
  T: {min: 1, max: 1048576}
  N: {min: 1, max: 4096}
  Hq: {min: 1, max: 256}
  Hkv: {min: 1, max: 256}
  D: [64, 128]
where: ["Hq % Hkv == 0"]
workloads:
  - {T: 32768, N: 48, Hq: 32, Hkv: 8, D: 128, causal: true}
cases:
  empty sequences at both ends and between: {T: 300, N: 9, Hq: 2, Hkv: 1, D: 128, generator: inputs.py:with_empties}
  empty sequences with no causal mask: {T: 300, N: 9, Hq: 2, Hkv: 1, D: 128, causal: false, generator: inputs.py:with_empties}
  over 131,072 tokens at a row stride of 16,384: {T: 134000, N: 512, Hq: 128, Hkv: 128, D: 128}
baselines:
  fa2: {function: rivals.py:fa2, prepare: rivals.py:with_longest}
  flashinfer: {function: rivals.py:flashinfer, prepare: rivals.py:plan}
# The squares of these lengths sum to about 2.46 T^2 / N, where N is large.
flops: 4 * Hq * D * T * T * min(2.46 / N, 1) / (2 if causal else 1)
bytes: 4 * T * (Hq + Hkv) * D
