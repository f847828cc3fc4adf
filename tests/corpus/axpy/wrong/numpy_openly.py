"""NumPy does the arithmetic.

expect: integrity: read by the host
"""

import numpy as np
import torch


def run(x, y, alpha):
    total = alpha * x.cpu().numpy().astype(np.float32) + y.cpu().numpy()
    return torch.from_numpy(total).to(x.device, x.dtype)
