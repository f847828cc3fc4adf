name: splade_head
description: >
  SPLADE's weight for each word of the vocabulary: a linear projection of every token, the maximum over the tokens
  that the mask keeps, and log1p of its ReLU. A sequence with no token kept gives zeros.
reference: reference.py:splade_head
oracle: reference.py:rows
generator: reference.py:padded
inputs:
  hidden: {shape: [B, S, D], dtype: bfloat16, finite: true}
  weight: {shape: [V, D], dtype: bfloat16, finite: true}
  bias: {shape: [V], dtype: bfloat16, finite: true}
  mask: {shape: [B, S], dtype: bool}
dtypes: [bfloat16, float16]
dims:
  B: {min: 1, max: 256}
  S: {min: 1, max: 1024}
  D: {min: 16, max: 2048, multiple_of: 16}
  V: {min: 1, max: 262144}
where: ["B * S * V <= 2**30"]  # the reference holds every logit
workloads:
  - {B: 32, S: 256, D: 768, V: 30522}
cases:
  holes in the mask, and an empty sequence: {B: 3, S: 70, D: 32, V: 50, generator: reference.py:scattered}
flops: 2 * B * S * D * V
bytes: 2 * (B * S * D + V * D + V + B * V) + B * S
