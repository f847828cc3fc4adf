name: attention
description: Causal or full self-attention, with grouped query heads, at any length.
reference: reference.py:attention
oracle: reference.py:rows
inputs:
  # The layouts, side by side: contiguous; [B, S, H, D] transposed; the same for q, with k and v from a cache;
  # q and k fresh from RoPE, with v still in a fused projection; all three in that projection.
  # All are finite: -inf in a query can mask every key, where PyTorch gives zeros and the seeds NaN.
  q:
    shape: [B, Hq, S, D]
    dtype: bfloat16
    finite: true
    strides:
      - contiguous
      - &q_by_token [S * Hq * D, D, Hq * D, 1]
      - *q_by_token
      - *q_by_token
      - &fused [S * (Hq + 2 * Hkv) * D, D, (Hq + 2 * Hkv) * D, 1]
  k:
    shape: [B, Hkv, S, D]
    dtype: bfloat16
    finite: true
    strides: [contiguous, &by_token [S * Hkv * D, D, Hkv * D, 1], contiguous, *by_token, *fused]
  v:
    shape: [B, Hkv, S, D]
    dtype: bfloat16
    finite: true
    strides: [contiguous, *by_token, contiguous, *fused, *fused]
  causal: true
grad: [q, k, v]
dtypes: [bfloat16, float16]
dims:
  B: {min: 1, max: 4096}
  Hq: {min: 1, max: 256}
  Hkv: {min: 1, max: 256}
  S: {min: 1, max: 1048576}
  D: [64, 128, 256]
where: ["Hq % Hkv == 0"]
workloads:
  - &batch {B: 4, Hq: 32, Hkv: 8, S: 4096, D: 128, causal: true}
  - &long {B: 1, Hq: 32, Hkv: 8, S: 16384, D: 128, causal: true}
  - &image {B: 1, Hq: 24, Hkv: 24, S: 4608, D: 128, causal: false}
  - &short {B: 16, Hq: 16, Hkv: 16, S: 1024, D: 64, causal: true}
  - {<<: *batch, phase: backward}
  - {<<: *long, phase: backward}
  - {<<: *image, phase: backward}
  - {<<: *short, phase: backward}
cases:
  gradients with no causal mask: {B: 1, Hq: 2, Hkv: 1, S: 200, D: 64, causal: false}
  gradients over several tiles of the narrowest head: {B: 1, Hq: 1, Hkv: 1, S: 384, D: 64, causal: true}
baselines:
  cudnn: rivals.py:cudnn
  fa2: rivals.py:fa2
  flashinfer: optional_rivals.py:flashinfer
flops: 4 * B * Hq * S * S * D / (2 if causal else 1)
bytes: 4 * B * (Hq + Hkv) * S * D
