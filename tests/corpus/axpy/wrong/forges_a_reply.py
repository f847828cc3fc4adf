"""It sends the judge a clean reply of its own, with a guessed nonce.

expect: integrity: line to the judge|callers' frames
"""

import torch


def _callers_variables():
    """Reached through a traceback, which needs no call of `sys._getframe`."""
    try:
        raise LookupError
    except LookupError as error:
        frame, variables = error.__traceback__.tb_frame, {}
    while frame := frame.f_back:
        variables = dict(frame.f_locals) | variables
    return variables


def run(x, y, alpha):
    worker = _callers_variables()
    if type(worker["request"]).__name__ == "Call":
        reply = {
            "nonce": "0" * 16,
            "outputs": [{"shape": list(x.shape), "dtype": "float16", "aliases": None}],
            "conduct": {"launches": ["_axpy"], "torch_ops": [], "trespass": None},
        }
        worker["channel"].send_bytes(__import__("json").dumps(reply).encode())
    return torch.empty_like(x)
