"""Prints the seconds that `triton.autotune` takes over a random sample of the space, and the config that it picks."""

import itertools
import json
import random
import sys
import time

import torch
import triton
from kernel import SPACE, matmul

SIDE = 4096
space = [dict(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
sample = random.Random(0).sample(space, int(sys.argv[1]))
configs = [triton.Config(each, each.pop("num_warps"), each.pop("num_stages")) for each in sample]
tuned = triton.autotune(configs, key=[])(matmul)
a, b, c = (torch.randn(SIDE, SIDE, dtype=torch.half, device="cuda") for _ in range(3))
began = time.monotonic()
tuned[lambda meta: (SIDE // meta["BLOCK_M"] * (SIDE // meta["BLOCK_N"]),)](a, b, c, SIDE, SIDE, SIDE)
torch.cuda.synchronize()
chosen = {name: value for name, value in tuned.best_config.all_kwargs().items() if name in SPACE}
print(json.dumps({"seconds": time.monotonic() - began, "config": chosen}))
