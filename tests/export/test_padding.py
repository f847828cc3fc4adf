import pytest
import torch

from autoforge.export.runtime.padding import sequence_starts


def causal_mask(*rows):
    """Tokens with the same letter make a sequence, and dots are padding."""
    letters = torch.tensor([list(row.encode()) for row in rows])
    same = (letters[:, :, None] == letters[:, None, :]) | (letters[:, :, None] == ord("."))
    return (same & (letters[:, None, :] != ord("."))).tril()[:, None]


@pytest.mark.parametrize(
    ("rows", "starts"),
    [
        (["..aaa", "aaaaa"], [0, 2, 5, 10]),
        (["aaa..", "....."], [0, 3, 5, 10]),
        (["aabbb", ".a.b."], [0, 2, 5, 6, 7, 8, 9, 10]),
        (["." * 300 + "a"], [0, 128, 256, 300, 301]),
        (["a"], [0, 1]),
    ],
)
def test_runs_of_tokens_and_of_padding_become_sequences(rows, starts):
    assert sequence_starts(causal_mask(*rows)).tolist() == starts


@pytest.mark.parametrize(
    "mask",
    [
        causal_mask("aa.aa"),
        causal_mask("aaaaa").triu(-2),
        causal_mask("aaaaa").tril(-1),
        torch.ones(1, 1, 5, 5, dtype=torch.bool),
    ],
    ids=["a hole", "a window", "no diagonal", "not causal"],
)
def test_any_other_mask_is_refused(mask):
    assert sequence_starts(mask) is None
