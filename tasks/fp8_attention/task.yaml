name: fp8_attention
description: >
  Self-attention with 16-bit inputs and results, to a relative RMS error of 5%, which leaves room for 8-bit products.
  Any quantization is inside the call. A few channels of q and k hold large offsets that a head's tokens share.
reference: ../attention/reference.py:attention
oracle: ../attention/reference.py:rows
generator: inputs.py:channel_outliers
inputs:
  q: {shape: [B, Hq, S, D], dtype: bfloat16}
  k: {shape: [B, Hkv, S, D], dtype: bfloat16}
  v: {shape: [B, Hkv, S, D], dtype: bfloat16, finite: true}
  causal: false
tolerance: {rel_rms: 0.05}
dtypes: [bfloat16, float16]
dims:
  B: {min: 1, max: 4096}
  Hq: {min: 1, max: 256}
  Hkv: {min: 1, max: 256}
  S: {min: 1, max: 1048576}
  D: [64, 128]
where: ["Hq % Hkv == 0"]
workloads:
  - {B: 1, Hq: 24, Hkv: 24, S: 16384, D: 128, causal: false}
cases:
  outliers in v too: {B: 1, Hq: 2, Hkv: 1, S: 300, D: 128, generator: inputs.py:outliers_in_all}
  a context too long for an FP8 accumulator: {B: 1, Hq: 1, Hkv: 1, S: 131072, D: 128, generator: inputs.py:even_weights}
baselines:
  cudnn: ../attention/rivals.py:cudnn
  flashinfer: ../attention/optional_rivals.py:flashinfer
flops: 4 * B * Hq * S * S * D / (2 if causal else 1)
bytes: 4 * B * (Hq + Hkv) * S * D
