import torch


def gate(x, weight):
    return torch.nn.functional.silu(x) * weight
