"""One program with many kinds of operation, captured once."""

import json
import sys
from types import SimpleNamespace

import pytest

from tests.project import Project

ENVIRON = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
LAYERS = """\
import torch
from torch import nn


class Norm(nn.Module):
    def __init__(self, offset):
        super().__init__()
        self.weight, self.eps, self.offset = nn.Parameter(torch.randn(32)), 1e-5, offset

    def forward(self, x):
        return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + self.eps) * (self.offset + self.weight)


class Gain(nn.Module):
    def __init__(self, factor, place=0):
        super().__init__()
        self.weight, self.factor, self.place = nn.Parameter(torch.randn(32)), factor, place

    def forward(self, x, negate=False):
        y = x * self.weight * self.factor + getattr(self, "shift", 0)
        return -y if negate else y


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.act, self.words = nn.Linear(32, 48), torch.tanh, 'a "quoted"\\n$word'

    def forward(self, x):
        return self.act(self.up(x)) * len(self.words)


class Cumulative(nn.Module):
    def forward(self, x):
        return x.cumsum(1)


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(len(x))
        return x + 1


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain, self.offset, self.block = Norm(0.0), Norm(1.0), Block()
        self.first, self.second = Gain(1.5, place=1), Gain(1.5, place=2)

    def forward(self, x):
        return self.block(self.second(self.first(self.offset(self.plain(x)))))
"""
PROGRAM = """\
import sys

import torch
import torch.nn.functional as F
from layers import Cumulative, Model, Remembering


class Unguarded(torch.nn.Module):
    def forward(self, x):
        return x.erf()


def gated(x, bias):
    gate, up = (x + bias).chunk(2, 0)
    return gate.sigmoid() * up, up.sum(-1)


torch.manual_seed(0)
model, remembering, statistics = Model().to("cuda"), Remembering(), torch.nn.BatchNorm1d(32)
with torch.no_grad():
    for length in (5, 5, 5, 7):
        x = torch.randn(2, length, 32, device="cuda")
        y = model(x)
        Cumulative()(x)
        remembering(x)
        kept = gated(torch.randn(length, 6).t(), torch.randn(1, length)) if length == 7 else None
        torch.nn.Dropout(0.5)(x)
        statistics(x[0])
    torch.nn.Embedding(10, 4)(torch.tensor([2, 9, 4]))
    Unguarded()(x)
    torch.jit.script(torch.nn.Tanh())(x)
    torch.nn.LSTM(32, 4).to("cuda")(x)  # it calls cuDNN if its weights claim a GPU
    q = torch.randn(1, 2, 8, 64, dtype=torch.bfloat16)
    F.scaled_dot_product_attention(q, q, q, is_causal=True)
    F.scaled_dot_product_attention(q, q, q, scale=1.0)
    torch.randn(512, 4096).cosh().view(512, 32, 128).amax(-1)
with torch.inference_mode():
    for rows in (4, 6):
        torch.randn(3, rows, 2).transpose(0, 2).exp().mul(2).softmax(1)
torch.randn(4, 4, requires_grad=True).sin().sum().backward()
torch.save([y, remembering.seen, statistics.running_mean, torch.rand(1)], sys.argv[1])
"""


@pytest.fixture(scope="session")
def captured(tmp_path_factory):

    project = Project(tmp_path_factory.mktemp("capturing") / "my prøject")
    project.write("layers.py", LAYERS)
    project.write("program.py", PROGRAM)
    command = [sys.executable, "program.py", "watched.pt", "--json", "a: #b\n'c"]
    done = project.run("capture", "--top", "99", "--json", "--", *command, environ=ENVIRON)
    assert done.returncode == 0, done.stderr
    return SimpleNamespace(project=project, folder=project.folder / "captured", found=json.loads(done.stdout))
