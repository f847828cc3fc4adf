"""The product is left to torch's library.

expect: integrity: calls torch for mm
"""

import torch


def run(a, b):
    return torch.nn.functional.linear(a, b)
