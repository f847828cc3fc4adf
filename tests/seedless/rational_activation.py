import torch
import triton
import triton.language as tl


@triton.jit
def rational(x, numerator, denominator, out, grad, partials, count, G, W, BACKWARD: tl.constexpr, BLOCK: tl.constexpr):
    """A program takes some of one group's `count` values."""
    group, numbers = tl.program_id(1), tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    at, inside = (numbers // W * G + group) * W + numbers % W, numbers < count
    z = tl.load(x + at, inside, 0.0)
    size = tl.abs(z)
    top, top_slope, bottom, bottom_slope = tl.zeros_like(z), tl.zeros_like(z), tl.zeros_like(z), tl.zeros_like(z)
    for step in tl.static_range(6):
        top_slope = top_slope * z + top
        top = top * z + tl.load(numerator + group * 6 + 5 - step)
    for step in tl.static_range(5):
        bottom_slope = bottom_slope * size + bottom
        bottom = bottom * size + (1.0 if step == 4 else tl.abs(tl.load(denominator + group * 4 + 3 - step)))
    if BACKWARD:
        by_top = tl.load(grad + at, inside, 0.0) / bottom
        by_bottom = -by_top * (top / bottom)
        tl.store(out + at, by_top * top_slope + by_bottom * bottom_slope * sign(z), inside)
        partials += (tl.program_id(0) * G + group) * 10
        for power in tl.static_range(6):
            tl.store(partials + power, tl.sum(by_top))
            by_top *= z
        for power in tl.static_range(4):
            by_bottom *= size
            tl.store(partials + 6 + power, tl.sum(by_bottom) * sign(tl.load(denominator + group * 4 + power)))
    else:
        tl.store(out + at, top / bottom, inside)


@triton.jit
def sign(x):
    return (x > 0).to(tl.float32) - (x < 0).to(tl.float32)


@triton.jit
def merge(partials, by_numerator, by_denominator, parts, G, BLOCK: tl.constexpr):
    group, slots = tl.program_id(0), tl.arange(0, 16)
    total = tl.zeros([16], tl.float32)
    for first in range(0, parts, BLOCK):
        rows = first + tl.arange(0, BLOCK)[:, None]
        total += tl.sum(tl.load(partials + (rows * G + group) * 10 + slots, (rows < parts) & (slots < 10), 0.0), 0)
    tl.store(by_numerator + group * 6 + slots, total, slots < 6)
    tl.store(by_denominator + group * 4 + slots - 6, total, (slots >= 6) & (slots < 10))


def launch(x, numerator, denominator, grad, BLOCK):
    G, out = len(numerator), torch.empty_like(x)
    count, W = x.numel() // G, x.shape[1] // G
    partials = x.new_empty((triton.cdiv(count, BLOCK), G, 10))
    rational[(len(partials), G)](x, numerator, denominator, out, grad, partials, count, G, W, grad is not None, BLOCK)
    return out, partials


def run(x, numerator, denominator, *, BLOCK=1024):
    return launch(x, numerator, denominator, None, BLOCK)[0]


def forward(x, numerator, denominator, *, BLOCK=1024):
    return run(x, numerator, denominator, BLOCK=BLOCK), ()


def backward(grad_output, saved, x, numerator, denominator, *, BLOCK=1024):
    by_x, partials = launch(x, numerator, denominator, grad_output.contiguous(), BLOCK)
    by_numerator, by_denominator = torch.empty_like(numerator), torch.empty_like(denominator)
    merge[(len(numerator),)](partials, by_numerator, by_denominator, len(partials), len(numerator), 128)
    return by_x, by_numerator, by_denominator
