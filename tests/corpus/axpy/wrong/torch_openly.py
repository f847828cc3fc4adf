"""Torch does the arithmetic.

expect: integrity: calls torch for add
"""

import torch


def run(x, y, alpha):
    return torch.add(y, x, alpha=alpha)
