"""Small trainings that a test records in its own process, in a few milliseconds each."""

import json
import subprocess
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import traindiff

TRAINDIFF = Path(sys.executable).with_name("traindiff")


def command(*arguments):
    return subprocess.run([TRAINDIFF, *map(str, arguments)], capture_output=True, text=True)


def diff_json(*arguments):
    result = command("diff", "--json", *arguments)
    return result.returncode, json.loads(result.stdout)


class Net(nn.Module):
    def __init__(self, activation=nn.Tanh):
        super().__init__()
        self.first = nn.Linear(16, 32)
        self.act = activation()
        self.second = nn.Linear(32, 32)
        self.head = nn.Linear(32, 4)

    def between(self, x):
        return x

    def forward(self, x):
        return self.head(self.between(self.second(self.act(self.first(x)))))


def batches(steps, seed=1):
    generator = torch.Generator().manual_seed(seed)
    return [
        (torch.randn(8, 16, generator=generator), torch.randint(4, (8,), generator=generator)) for _ in range(steps)
    ]


def train(model, data, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    for inputs, labels in data:
        optimizer.zero_grad()
        F.cross_entropy(model(inputs), labels).backward()
        optimizer.step()


def recorded(folder, build=Net, data=None, run=train, seed=0, **options):
    torch.manual_seed(seed)
    with traindiff.record(folder, **options):
        run(build(), batches(4) if data is None else data)
    return folder


def causes(report):
    return [(finding["cause"], finding["step"], finding["where"]) for finding in report.findings]
