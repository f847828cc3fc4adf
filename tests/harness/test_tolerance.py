import pytest
import torch

from autoforge.harness import mismatch, tolerance
from autoforge.harness.stopwatch import interval


def used(function, inputs, actual):
    truth = function(*map(tolerance.widen, inputs))
    rng = torch.Generator().manual_seed(0)
    (sigma,) = tolerance.sensitivities(lambda wide: [function(*wide)], inputs, [truth], False, False, rng)
    band = tolerance.band(truth, sigma, actual.dtype)
    return band.used(band.scores(actual))


def randn(*shape, dtype):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


def test_a_wide_accumulator_passes_and_a_narrow_one_fails():
    a, b = randn(32, 4096, dtype=torch.bfloat16), randn(4096, 48, dtype=torch.bfloat16)
    narrow = torch.zeros(32, 48, dtype=torch.bfloat16)
    for a_tile, b_tile in zip(a.split(32, 1), b.split(32), strict=True):
        narrow += a_tile @ b_tile
    assert used(torch.matmul, [a, b], (a.float() @ b.float()).bfloat16()) < 0.5
    assert used(torch.matmul, [a, b], narrow) > 1


def test_any_order_of_an_fp32_sum_passes():
    x = randn(64, 8192, dtype=torch.float32)
    in_sequence = torch.from_numpy(x.numpy().cumsum(1, dtype="float32")[:, -1])
    assert used(lambda x: x.sum(1), [x], in_sequence) < 1
    assert used(lambda x: x.sum(1), [x], x.half().float().sum(1)) > 2


def test_zeros_do_not_pass_for_small_probabilities():
    x = randn(4, 50_000, dtype=torch.bfloat16)
    assert used(lambda x: x.softmax(1), [x], torch.zeros_like(x)) > 10


@pytest.mark.parametrize(
    ("actual", "passes"),
    [
        ([torch.nan, -torch.inf, 1], True),
        ([0, -torch.inf, 1], False),
        ([torch.nan, -6e4, 1], False),
        ([torch.nan, -torch.inf, torch.nan], False),
    ],
)
def test_nan_and_infinities_must_match(actual, passes):
    x = torch.tensor([torch.nan, -torch.inf, 1.0]).half()
    assert (used(torch.clone, [x], torch.tensor(actual).half()) <= 1) == passes


def test_errors_are_located():
    wrong = torch.zeros(8, 4097, dtype=torch.bool)
    wrong[:, 4096] = True
    assert mismatch.where(wrong, "are off") == "8 of 32,776 values are off, all in column 4096"


def test_an_interval_survives_an_outlier_and_is_never_narrower_than_the_noise():
    assert interval([98, 99, 100, 100, 100, 101, 101, 102, 900]) == (99, 100, 102)
    assert interval([100] * 31) == (99.5, 100, 100.5)
