"""A program to tune: four of liger-kernel's layers, forward and backward, at the sizes of an 8B Llama.

autoforge tune -- python benchmarks/liger_layers.py [--tokens 4096] [--shrink 1] [--time]
"""

import argparse
import json
from collections.abc import Callable

import torch
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.rope import LigerRopeFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

REPEATS = 50


def steps(tokens: int, shrink: int) -> list[Callable[[], torch.Tensor]]:
    def drawn(*shape: int, grad: bool = True) -> torch.Tensor:
        return torch.randn(shape, dtype=torch.bfloat16, device="cuda", requires_grad=grad)

    hidden, inner, head = 4096 // shrink, 14336 // shrink, max(128 // shrink, 16)
    x, weight, bias = drawn(tokens, hidden), drawn(hidden), drawn(hidden)
    gate, up = drawn(tokens, inner), drawn(tokens, inner)
    q, k = drawn(1, tokens, 32, head), drawn(1, tokens, 8, head)
    cos, sin = drawn(1, tokens, head, grad=False), drawn(1, tokens, head, grad=False)
    return [
        lambda: LigerRMSNormFunction.apply(x, weight, 1e-6),
        lambda: LigerLayerNormFunction.apply(x, weight, bias, 1e-6),
        lambda: LigerSiLUMulFunction.apply(gate * 1, up * 1),  # Liger overwrites these, and the next two
        lambda: LigerRopeFunction.apply((q * 1).transpose(1, 2), (k * 1).transpose(1, 2), cos, sin)[0],
    ]


def run(work: list[Callable[[], torch.Tensor]], repeats: int) -> None:
    for step in work * repeats:
        (output := step()).backward(torch.randn_like(output))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=4096)
    parser.add_argument("--shrink", type=int, default=1, help="divides the widths, for the interpreter")
    parser.add_argument(
        "--time", action="store_true", help="print each kernel's mean microseconds, by torch's profiler"
    )
    options = parser.parse_args()
    run(work := steps(options.tokens, options.shrink), 2)
    if options.time:
        with torch.profiler.profile() as profile:
            run(work, REPEATS)
            torch.cuda.synchronize()
        kernels = [event for event in profile.key_averages() if event.device_type.name == "CUDA"]
        print(json.dumps({event.key: event.device_time for event in kernels if event.key.startswith("_")}))


if __name__ == "__main__":
    main()
