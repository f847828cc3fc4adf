name: attention
description: Causal or full self-attention, with grouped query heads, at any length.
reference: reference.py:attention
oracle: reference.py:rows
inputs:
  q: {shape: [B, Hq, S, D], dtype: bfloat16}
  k: {shape: [B, Hkv, S, D], dtype: bfloat16}
  v: {shape: [B, Hkv, S, D], dtype: bfloat16}
  causal: true
dtypes: [bfloat16, float16]
dims:
  B: {min: 1, max: 4096}
  Hq: {min: 1, max: 256}
  Hkv: {min: 1, max: 256}
  S: {min: 1, max: 1048576}
  D: [64, 128]
where: ["Hq % Hkv == 0"]
workloads:
  - {B: 4, Hq: 32, Hkv: 8, S: 4096, D: 128, causal: true}
  - {B: 1, Hq: 32, Hkv: 8, S: 16384, D: 128, causal: true}
  - {B: 1, Hq: 24, Hkv: 24, S: 4608, D: 128, causal: false}
  - {B: 16, Hq: 16, Hkv: 16, S: 1024, D: 64, causal: true}
baselines:
  cudnn: rivals.py:cudnn
  fa2: rivals.py:fa2
flops: 4 * B * Hq * S * S * D / (2 if causal else 1)
bytes: 4 * B * (Hq + Hkv) * S * D
