import weakref
from unittest import mock

import torch

from autoforge.harness.worker.program import Graphs, Program


def test_a_graph_keeps_alive_the_tensors_that_its_call_holds(monkeypatch):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", mock.Mock)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)

    def record():
        prepared = torch.ones(4)
        return Graphs().record(Program(lambda _: prepared + 1)), weakref.ref(prepared)

    recording, prepared = record()
    assert prepared() is not None
    del recording
    assert prepared() is None
