name: mla_decode
description: >
  DeepSeek's multi-head latent attention, for the T new tokens of each sequence. All heads share one paged cache of
  512 latent and 64 RoPE channels, whose latent part is also the values. Pages are shuffled, table entries past a
  sequence's end are -1, and slots past it hold anything. A token that sees no key gives zeros.
reference: reference.py:mla_decode
oracle: reference.py:rows
generator: inputs.py:one_long
pythonpath: [../paged_decode]
inputs:
  q: {shape: [B, T, H, 576], dtype: bfloat16, finite: true}
  cache: {shape: [P, 64, 1, 576], dtype: bfloat16}
  page_table: {shape: [B, "cdiv(L, 64)"], dtype: int32}
  lengths: {shape: [B], dtype: int32}
  scale: 0.0721687836487  # 1 / sqrt(128 + 64), from the heads' width before absorption
dtypes: [bfloat16, float16]
dims:
  B: {min: 1, max: 4096}
  L: {min: 1, max: 1048576}     # tokens of the longest sequence
  REST: {min: 0, max: 1048576}  # tokens of each other sequence
  P: {min: 1, max: 4194304}     # pages in the cache
  T: {min: 1, max: 4}
  H: {min: 1, max: 128}
where: ["REST <= L", "P >= cdiv(L, 64) + (B - 1) * cdiv(REST, 64)"]
workloads:
  - {B: 64, L: 4096, REST: 4096, P: 4097, T: 1, H: 16}
  - {B: 4, L: 32768, REST: 32768, P: 2049, T: 1, H: 16}
  - {B: 64, L: 4096, REST: 4096, P: 4097, T: 1, H: 128, label: wide}
  - {B: 4, L: 45118, REST: 4641, P: 925, T: 4, H: 16, label: ragged}  # lengths of 4641, 45118, 1730 and 1696
cases:
  a batch of 3 padded to 4 with a zero length: {B: 4, L: 70, REST: 64, P: 5, T: 1, H: 16, generator: inputs.py:ragged}
  fewer tokens than are new: {B: 2, L: 3, REST: 1, P: 2, T: 4, H: 3}
  a last piece that only the newest token sees: {B: 1, L: 1025, REST: 0, P: 17, T: 3, H: 2}
  many programs that merge into one output: {B: 5, L: 20011, REST: 20011, P: 1566, T: 2, H: 128, generator: inputs.py:ragged}
  page offsets past 2^31: {B: 4, L: 4096, REST: 4096, P: 66000, T: 1, H: 16}
baselines:
  flashinfer: {function: rivals.py:flashinfer, prepare: rivals.py:plan}
# 53,185 is the sum of the ragged workload's lengths.
flops: 2 * (53185 if (B == 4 and L == 45118) else L + (B - 1) * REST) * T * H * (576 + 512)
bytes: 2 * (53185 if (B == 4 and L == 45118) else L + (B - 1) * REST) * 576
