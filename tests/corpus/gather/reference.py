import torch


def gather(table, index):
    return table[index.long()].masked_fill((index < 0)[:, None], 0)


def in_reverse(dims, dtype, device, rng):
    return {"index": torch.arange(dims["M"], dtype=torch.int32, device=device).flip(0)}
