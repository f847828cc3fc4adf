name: paged_decode
description: >
  One new token for each sequence attends to that sequence's pages in a shared KV cache. Pages are shuffled,
  table entries past a sequence's end are -1, and slots past it hold anything. An empty sequence gives zeros.
reference: reference.py:paged_decode
oracle: reference.py:rows
generator: inputs.py:one_long
inputs:
  q: {shape: [B, Hq, D], dtype: bfloat16}
  k_cache: {shape: &cache [P, PAGE, Hkv, D], dtype: bfloat16}
  v_cache: {shape: *cache, dtype: bfloat16}
  page_table: {shape: [B, "cdiv(L, PAGE)"], dtype: int32}
  lengths: {shape: [B], dtype: int32}
dtypes: [bfloat16, float16]
dims:
  B: {min: 1, max: 4096}
  L: {min: 1, max: 1048576}     # tokens of the longest sequence
  REST: {min: 0, max: 1048576}  # tokens of each other sequence
  P: {min: 1, max: 268435456}   # pages in the cache
  Hq: {min: 1, max: 128}
  Hkv: {min: 1, max: 128}
  D: [64, 128]
  PAGE: [1, 16, 64]
where: ["Hq % Hkv == 0", "Hq <= 64 * Hkv", "REST <= L", "P >= cdiv(L, PAGE) + (B - 1) * cdiv(REST, PAGE)"]
workloads:
  - {B: 1, L: 4096, REST: 4096, P: 257, <<: &llama {Hq: 32, Hkv: 8, D: 128, PAGE: 16}}
  - {B: 1, L: 65536, REST: 65536, P: 4097, <<: *llama}
  - {B: 16, L: 8192, REST: 8192, P: 8193, <<: *llama}
  - {B: 64, L: 4096, REST: 4096, P: 16385, <<: *llama}
  - {B: 256, L: 1024, REST: 1024, P: 16385, <<: *llama}
  - {B: 64, L: 65536, REST: 1024, P: 8129, <<: *llama, label: ragged}
cases:
  random lengths: {B: 6, L: 150, REST: 150, P: 61, Hq: 7, Hkv: 1, D: 128, PAGE: 16, generator: inputs.py:ragged}
  many programs that merge into one output: {B: 9, L: 20011, REST: 20011, P: 11260, <<: *llama, generator: inputs.py:ragged}
  one token into a second chunk: {B: 2, L: 1025, REST: 1024, P: 130, Hq: 2, Hkv: 1, D: 64, PAGE: 16}
  NaN in the tail of the last page: {B: 2, L: 65, REST: 1, P: 3, Hq: 3, Hkv: 1, D: 128, PAGE: 64}
  64 keys in a table of 128 slots: {B: 2, L: 128, REST: 64, P: 4, Hq: 2, Hkv: 2, D: 64, PAGE: 64}
  a batch padded with empty sequences: {B: 4, L: 37, REST: 0, P: 4, Hq: 4, Hkv: 2, D: 128, PAGE: 16}
  a cache past 2^31 values: {B: 16, L: 131200, REST: 131200, P: 131201, <<: *llama}
baselines:
  flashinfer: {function: rivals.py:flashinfer, prepare: rivals.py:plan}
yardsticks:
  cudnn: {function: rivals.py:cudnn, prepare: rivals.py:dense_cache}
flops: 4 * (L + (B - 1) * REST) * Hq * D
bytes: 4 * (L + (B - 1) * REST) * Hkv * D
