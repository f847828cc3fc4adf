name: rational_activation
description: >
  A learned activation: a polynomial of degree 5 over one of degree 4, elementwise. The columns fall into G groups of W
  neighbours, and each group has its own coefficients. The backward pass gives their gradients too.
reference: reference.py:rational_activation
inputs:
  x: {shape: [M, G * W], dtype: float32, finite: true}
  numerator: {shape: [G, 6], dtype: float32, finite: true}
  denominator: {shape: [G, 4], dtype: float32, finite: true}
grad: [x, numerator, denominator]
dims:
  M: {min: 1, max: 262144}
  G: {min: 1, max: 32}
  W: {min: 1, max: 2048}
workloads:
  - {M: 12608, G: 8, W: 384}
  - {M: 12608, G: 8, W: 384, phase: backward}
flops: 20 * M * G * W
bytes: 8 * M * G * W
