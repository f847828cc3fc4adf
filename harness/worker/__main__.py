"""A worker that is not forked, because it runs inside a profiler or a sanitizer."""

import torch

from autoforge.harness.processes import inherited
from autoforge.harness.worker.serve import serve

torch.zeros(1, device="cuda")  # the tool attaches now, while the sandbox is still open
serve(inherited())
